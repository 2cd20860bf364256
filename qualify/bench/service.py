"""A `gate serve` of our own, on loopback, and the CPU time of what a benchmark has started."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qualify.bench.postgres import free_port
from qualify.child import environment, qualify_command
from qualify.model.errors import UnreachableError
from qualify.sysfs import read_file
from qualify.watch.patrol import family_of


def own_environment() -> dict[str, str]:
    """Without this machine's gate, scheduler or webhook."""
    return {name: value for name, value in environment().items() if not name.startswith("QUALIFY_")}


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def served(where: str, workers: int = 0) -> Iterator[int]:
    """Gives its port. By default it has a worker for each core."""
    port, workers = free_port(), workers or min(8, len(os.sched_getaffinity(0)))
    command = qualify_command("gate", "serve", f"--listen=:{port}", f"--workers={workers}")
    with subprocess.Popen(
        command, env=own_environment() | {"QUALIFY_GATE": where}, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while not is_listening(port):
                if server.poll() is not None:
                    raise UnreachableError("`qualify gate serve` did not start")
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def cpu_s(pid: int) -> float:
    """What a process and all under it have used."""
    ticks = 0
    for each in family_of(pid):
        with suppress(ValueError):
            ticks += sum(map(int, read_file(Path(f"/proc/{each}/stat")).rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
