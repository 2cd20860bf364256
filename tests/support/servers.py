"""Servers on loopback, stopped by their process ids."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

from tests.support.standin import children_of


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def descendants(pid):
    return [each for child in children_of(pid) for each in (child, *descendants(child))]


@contextmanager
def running(*command, **settings):
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **settings
    )
    try:
        yield process
    finally:
        for pid in (*descendants(process.pid), process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, 9)
        process.wait()
