"""The tensor-core burn: cuBLAS GEMMs, each one verified on the device."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qualify.load import floats
from qualify.load.buffers import Arena, ErrorLog, WrongWord, evidence_of
from qualify.load.device import Buffer, Device, Gemm, GemmShape, Launch, Operation, Timing
from qualify.load.floats import TRAITS, Format
from qualify.load.patterns import NOTHING, ONES, Kind, Pattern, random_pattern
from qualify.model.readings import ABSENT, Missing, Reading, known

_SECONDS_PER_INPUT = 15
_MOST_INPUTS = 64
_CYCLE_S = 120

# The known product's inputs repeat with these periods. None divides a tile of cuBLAS's, so that a tile in the wrong
# place is wrong. Rows must be whole 16-byte vectors: 31 of an input, and 60 floats of the result.
_LEFT_ROWS, _RIGHT_ROWS, _ROW_BYTES = 61, 60, 31 * 16


@dataclass(frozen=True)
class BurnResult:
    """`digests` has a fingerprint for each format and seed; GPUs with the same `setup` must agree on them.

    `work` is the verified TFLOP and the seconds in each format, the main one first; or why there is none.
    """

    setup: str
    work: dict[Format, Reading[tuple[float, float]]] = field(default_factory=dict)
    digests: dict[tuple[Format, int], int] = field(default_factory=dict)
    wrong_known_words: int = 0
    wrong_words: int = 0
    errors: tuple[WrongWord, ...] = ()

    @property
    def verified_tflop(self) -> float:
        return sum(work[0] for work in self.work.values() if not isinstance(work, Missing))

    @property
    def speeds(self) -> dict[Format, Reading[float]]:
        """In TFLOP/s, with the time of verification counted in."""
        return {name: work if isinstance(work, Missing) else work[0] / work[1] for name, work in self.work.items()}

    @property
    def speed(self) -> float:
        """In the main format."""
        return known(next(iter(self.speeds.values()))) or 0

    @property
    def first_errors(self) -> dict[str, object]:
        return evidence_of(self.errors, format=list(self.digests)[-1][0])

    @property
    def faulty(self) -> bool:
        return bool(self.errors)


class Matrices:
    """The buffers of a burn, and the work that can be done on them."""

    def __init__(self, arena: Arena, shape: GemmShape | None = None) -> None:
        self._device = arena.device
        self.shape = shape = shape or self._device.gemm_shape
        self.log = ErrorLog(arena)
        self._sum, self._table = arena.take(8), arena.take(_LEFT_ROWS * _ROW_BYTES)
        left, right = arena.take(shape.input_bytes), arena.take(shape.input_bytes)
        self._expected = arena.take(shape.result_bytes)
        self.gemm = Gemm(shape, left, right, arena.take(shape.result_bytes))
        self.verified: tuple[Operation, ...] = (
            self.gemm,
            Launch("compare", self.gemm.result, (self._expected, self.log.buffer)),
        )
        poison = Pattern(Kind.SOLID, flip=ONES)
        self._device.run([Launch("sweep", self.gemm.result, (0, False, *NOTHING, *poison, self.log.buffer))])

    def set_known_inputs(self, seed: int) -> None:
        shape = self.shape
        left, right, product = _known_tables(shape, seed)
        self._repeat(self.gemm.left, shape.input_bytes // shape.size, left)
        self._repeat(self.gemm.right, shape.input_bytes // shape.size, right)
        self._repeat(self._expected, shape.size * 4, product)

    def set_random_inputs(self, seed: int) -> int:
        """Random data, which draws more power than any regular kind. Returns the digest of the first product."""
        traits = TRAITS[self.shape.format]
        keep, fixed = traits.across_a_word(traits.keep), traits.across_a_word(traits.fixed)
        self._device.upload(self._sum, np.zeros(1, np.uint64))
        self._device.run(
            [
                Launch("fill_random", self.gemm.left, (random_pattern(seed, 0).seed, keep, fixed)),
                Launch("fill_random", self.gemm.right, (random_pattern(seed, 1).seed, keep, fixed)),
                replace(self.gemm, result=self._expected),
                Launch("digest", self._expected, (self._sum,)),
            ]
        )
        return int(self._device.download(self._sum)[0])

    def multiply_and_verify(self, at_least_s: float = 0) -> Timing:
        return self._device.run(self.verified, at_least_s)

    def _repeat(self, matrix: Buffer, row_bytes: int, table: NDArray[Any]) -> None:
        self._device.upload(self._table, table)
        rows, width = len(table), table[0].nbytes // 16
        self._device.run([Launch("repeat_table", matrix, (row_bytes // 16, self._table, rows, width))])


@lru_cache(maxsize=8)
def _known_tables(shape: GemmShape, seed: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.float32]]:
    """Small odd integers, in few enough columns for every partial sum to be exact, in any order.

    Their number is odd too, so that no product is zero, which could rightly come out with either sign.
    """
    traits, generator = TRAITS[shape.format], np.random.default_rng(seed)
    columns = _ROW_BYTES * 8 // traits.bits
    uses = np.bincount(np.arange(shape.depth) % columns, minlength=columns)
    taken = min(columns - 1, shape.depth // 2, traits.exact_below // traits.largest**2 // uses.max())
    while not uses[chosen := generator.permutation(columns) < taken].sum() % 2:
        pass
    odd = np.arange(-traits.largest, traits.largest + 1, 2)
    left, right = generator.choice(odd, (_LEFT_ROWS, columns)) * chosen, generator.choice(odd, (_RIGHT_ROWS, columns))
    product = (left * uses) @ right.T
    return floats.encode(left, shape.format), floats.encode(right, shape.format), product.astype(np.float32)


def burn(device: Device, *, duration_s: float, seed: int = 0, every_format: bool = False) -> Iterator[BurnResult]:
    """Yields the total so far after each pair of inputs, and stops at a wrong result.

    With `every_format`, the device's main one has half of the time, and the others share the rest.
    """
    main = device.gemm_shape
    others = [main.in_format(format) for format in TRAITS if every_format and format != main.format]
    lacking = {shape.format: why for shape in others if (why := device.lacks(shape)) is not None}
    offered = [shape for shape in others if shape.format not in lacking]
    result = BurnResult(_setup(device))
    for shape in (main, *offered):
        seconds = duration_s / (2 if offered else 1) / (1 if shape is main else len(offered))
        inputs = max(1, min(int(_MOST_INPUTS * seconds / duration_s), round(seconds / _SECONDS_PER_INPUT)))
        with Arena(device) as arena:
            matrices = Matrices(arena, shape)
            for number in range(seed, seed + inputs):
                result = _burn_one_pair(matrices, result, number, seconds / inputs)
                yield replace(result, work=result.work | lacking)
                if result.faulty:
                    return


def cycle(device: Device, *, duration_s: float) -> Iterator[BurnResult]:
    """A minute of rest and a minute of burn, again and again: joints and paste that heat has loosened give way."""
    cycles, result = max(1, round(duration_s / _CYCLE_S)), BurnResult(_setup(device))
    with Arena(device) as arena:
        matrices = Matrices(arena)
        for number in range(cycles):
            device.idle(duration_s / cycles / 2)
            result = _burn_one_pair(matrices, result, _MOST_INPUTS + number, duration_s / cycles / 2)
            yield result
            if result.faulty:
                return


def _setup(device: Device) -> str:
    shape = device.gemm_shape
    return f"{device.model}, {shape.format} {shape.size}x{shape.size}x{shape.depth}"


def _burn_one_pair(matrices: Matrices, so_far: BurnResult, seed: int, seconds: float) -> BurnResult:
    """Comparing passes misses a GPU that is always wrong in the same way, so each pair starts with a known product."""
    shape = matrices.shape
    matrices.set_known_inputs(seed)
    matrices.multiply_and_verify()
    wrong_known_words, known_errors = matrices.log.drain()
    digest = matrices.set_random_inputs(seed)
    timing = matrices.multiply_and_verify(seconds)
    wrong_words, errors = matrices.log.drain()
    tflop, spent_s = known(so_far.work.get(shape.format, ABSENT)) or (0.0, 0.0)
    return BurnResult(
        setup=so_far.setup,
        work=so_far.work | {shape.format: (tflop + timing.repeats * shape.tflop, spent_s + timing.seconds)},
        digests=so_far.digests | {(shape.format, seed): digest},
        wrong_known_words=wrong_known_words,
        wrong_words=wrong_words,
        errors=known_errors or errors,
    )
