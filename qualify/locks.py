"""Locks on files, which end with the last process that holds the file open."""

import fcntl
from typing import TextIO


def try_lock(file: TextIO) -> bool:
    """Take it alone, without waiting. False if another has it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
