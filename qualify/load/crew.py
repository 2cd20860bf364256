"""The workers of a live host: one process for each GPU, and one for each of the host's own parts under load."""

import os
import signal
from collections.abc import Iterable, Mapping
from multiprocessing.connection import wait
from pathlib import Path

from qualify.child import Child, end_all
from qualify.load.messages import Briefing, Job, Message, Trouble
from qualify.load.orders import Board, Orders

_LONGEST_WAIT_S = 0.1  # so that the supervisor sees an interrupt at once
_CRASHES = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT}


class ProcessCrew:
    """A worker starts with its first job, and keeps its CUDA context for the next."""

    def __init__(self, uuids: Mapping[str, str], root: Path) -> None:
        self._uuids, self._root = uuids, root
        self._workers: dict[str, Child] = {}
        self._boards: dict[str, Board] = {}

    def start(self, part: str, job: Job) -> None:
        if part not in self._workers:
            variables = {
                "CUDA_VISIBLE_DEVICES": self._uuids.get(part, ""),  # CUDA's ordinals are not NVML's indices
                "CUDA_MPS_PIPE_DIRECTORY": os.devnull,  # an MPS server would share, and outlive, our work
                "CUDA_LAUNCH_BLOCKING": "0",  # left over from debugging, it would make every GPU slow
                "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "0",  # work must go to the stream that its events are on
                "OPENBLAS_NUM_THREADS": "1",  # NumPy's threads would only slow the start
            }
            board = self._boards[part] = Board()
            self._workers[part] = Child("qualify.load.worker", variables, [board.descriptor])
            self._workers[part].send(Briefing(board.descriptor, None if part in self._uuids else self._root))
        self._workers[part].send(job)

    def steer(self, part: str, orders: Orders) -> None:
        self._boards[part].post(orders)

    def wait(self, timeout_s: float) -> list[tuple[str, Message]]:
        wait([worker.connection for worker in self._workers.values()], min(timeout_s, _LONGEST_WAIT_S))
        messages: list[tuple[str, Message]] = []
        for part, worker in list(self._workers.items()):
            try:
                while worker.connection.poll():
                    messages.append((part, worker.connection.recv()))
            except (EOFError, OSError):
                messages.append((part, _death(worker)))
                self.stop([part])
        return messages

    def stop(self, parts: Iterable[str]) -> None:
        running = [part for part in parts if part in self._workers]
        for board in map(self._boards.pop, running):
            board.post(Orders(until_s=0))  # for a worker that cannot be killed
            board.close()
        end_all([self._workers.pop(part) for part in running])


def _death(worker: Child) -> Trouble:
    """A kill from outside, by systemd or for lack of host memory, says nothing about the hardware."""
    status, ending = worker.last_words()
    if status is not None and -status in _CRASHES:
        return Trouble("load-crashed", f"its worker crashed ({ending})", failed=True)
    return Trouble("load-unavailable", f"its worker ended ({ending})")
