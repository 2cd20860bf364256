"""Device memory for the length of a routine, and the log and the tally that kernels report to."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from qualify.load.device import MAX_ERRORS, ROW_WORDS, Buffer, Device, SetupError, Words


class Arena:
    """Frees its buffers when a routine ends well. After an error the worker exits, which frees them too."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._buffers: list[Buffer] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        while error_type is None and self._buffers:
            self.device.free(self._buffers.pop())

    def attempt(self, nbytes: int) -> Buffer | None:
        if buffer := self.device.allocate(nbytes):
            self._buffers.append(buffer)
        return buffer

    def take(self, nbytes: int) -> Buffer:
        if buffer := self.attempt(nbytes):
            return buffer
        raise SetupError(f"{nbytes} bytes of GPU memory are not free")

    def open(self, handle: bytes, nbytes: int) -> Buffer | None:
        if buffer := self.device.open(handle, nbytes):
            self._buffers.append(buffer)
        return buffer

    def pin(self, nbytes: int, cpus: Sequence[int]) -> Buffer:
        self._buffers.append(self.device.pin(nbytes, cpus))
        return self._buffers[-1]


class WrongWord(NamedTuple):
    """A right `reread` points at the path from L2 to the SM; a wrong one, at the memory or L2."""

    offset: int
    expected: int
    read: int
    reread: int

    def as_evidence(self) -> dict[str, str]:
        return {name: f"0x{value:016x}" for name, value in self._asdict().items()}


def evidence_of(errors: Sequence[WrongWord], **context: object) -> dict[str, object]:
    return {**context, "first_errors": [error.as_evidence() for error in errors]} if errors else {}


class ErrorLog:
    """The host's side of `ErrorLog` in kernels/common.cuh."""

    def __init__(self, arena: Arena) -> None:
        self._device = arena.device
        self._empty = np.zeros(1 + 4 * MAX_ERRORS, np.uint64)
        self.buffer = arena.take(self._empty.nbytes)
        self._device.upload(self.buffer, self._empty)

    def drain(self) -> tuple[int, tuple[WrongWord, ...]]:
        """How many words were wrong since the last call, and the first few of them."""
        words = self._device.download(self.buffer)
        if not (count := int(words[0])):
            return 0, ()
        self._device.upload(self.buffer, self._empty)
        return count, tuple(WrongWord(*row) for row in words[1:].reshape(-1, 4)[: min(count, MAX_ERRORS)].tolist())


class Tally:
    """The host's side of the rows in kernels/sm.cuh. %smid has gaps, so there are more rows than SMs."""

    def __init__(self, arena: Arena) -> None:
        self._device = arena.device
        self._empty = np.zeros((max(256, 2 * self._device.sms.number), ROW_WORDS), np.uint64)
        self.buffer = arena.take(self._empty.nbytes)
        self._device.upload(self.buffer, self._empty)

    def drain(self) -> tuple[Words, Words, Words]:
        """Since the last call: the SMs that ran a block, how many each ran, and a row of sums for each."""
        rows = self._device.download(self.buffer).reshape(-1, ROW_WORDS)
        self._device.upload(self.buffer, self._empty)
        seen = np.flatnonzero(rows[:, 0])
        return seen.astype(np.uint64), rows[seen, 0], rows[seen, 1:]
