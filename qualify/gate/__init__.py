"""The quarantine-and-release gate. It reads records, and never touches hardware."""

import getpass
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qualify.gate.keeper import Gate
    from qualify.gate.remote import RemoteGate

    AnyGate = Gate | RemoteGate


@contextmanager
def connect(where: str, *, settings: Mapping[str, str] = os.environ, wait_s: float = 60) -> Iterator["AnyGate"]:
    """The gate in a SQLite file, at a PostgreSQL URL or behind `gate serve`, with the same methods for each.

    `drill`, `status()`, `events()` and `records()` read the whole fleet. `settings` has a service's token and CA.
    """
    if is_service(where):
        from qualify.gate.remote import RemoteGate

        with closing(RemoteGate(where, settings, wait_s)) as remote:
            yield remote
    else:
        from qualify.gate.keeper import Gate
        from qualify.gate.store import Store

        with closing(Store(where, wait_s=wait_s)) as store:
            yield Gate(store, this_user())


def is_service(where: str) -> bool:
    return where.lower().startswith(("http://", "https://"))


def this_user() -> str:
    """The user, or the one behind sudo, and the machine."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
