"""Keeps the load inside a power budget, by lowering that of all GPUs alike."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

WINDOW_S = 7.0
THRESHOLD = 0.97
_AIM, _RECOVER_BELOW = 0.95, 0.90
_RECOVERY_PER_S = 0.01
_LEAST_SHARE = 0.05
_RESTING_SHARE = 0.25  # between two batches of work a GPU keeps its clocks up, and draws more than when idle


class Budget(NamedTuple):
    """A limit on `hosts` times the sum of this host's GPUs, plus what the rest of the equipment draws."""

    name: str
    watts: float
    hosts: int = 1
    rest_w: float = 0

    def for_gpus_w(self, share: float) -> float:
        """What this host's GPUs may draw within a share of the budget."""
        return (share * self.watts - self.rest_w) / self.hosts


class Governor:
    """`share` is the part of the time for which workers may work.

    It starts where GPUs at their limits would just meet the budget, since a mean is too slow for the first seconds.
    """

    def __init__(self, budgets: Sequence[Budget], idle_w: float, limits_w: float) -> None:
        self.budget = min(budgets, key=lambda budget: budget.for_gpus_w(THRESHOLD))
        self._idle_w = idle_w
        resting_w = max(idle_w, _RESTING_SHARE * limits_w)
        fitting = (self.budget.for_gpus_w(1) - resting_w) / max(1, limits_w - resting_w)
        self.share = self.least_share = self._ceiling = min(1, max(_LEAST_SHARE, fitting))
        self.peak_mean_w = 0.0
        self._window: deque[tuple[float, float, float]] = deque()
        self._shares_s = self._seconds = 0.0

    @property
    def mean_share(self) -> float:
        return self._shares_s / self._seconds if self._seconds else self.share

    def update(self, now_s: float, gpus_w: float) -> bool:
        """Takes a reading of the GPUs' sum. False if even the least load is too much."""
        window, budget = self._window, self.budget
        elapsed_s = min(WINDOW_S, now_s - window[-1][0]) if window else 0
        self._shares_s, self._seconds = self._shares_s + self.share * elapsed_s, self._seconds + elapsed_s
        window.append((now_s, gpus_w, self.share))
        while window[0][0] <= now_s - WINDOW_S:
            window.popleft()
        mean_w, mean_share = fmean(entry[1] for entry in window), fmean(entry[2] for entry in window)
        self.peak_mean_w = max(self.peak_mean_w, budget.hosts * mean_w + budget.rest_w)
        if mean_w > budget.for_gpus_w(THRESHOLD):
            if max(entry[2] for entry in window) <= _LEAST_SHARE:
                return False
            # From the share that gave this mean, and not from the present one, which may be lower already.
            fitting = mean_share * (budget.for_gpus_w(_AIM) - self._idle_w) / max(1, mean_w - self._idle_w)
            self.share = max(_LEAST_SHARE, min(self.share, fitting))
        elif mean_w < budget.for_gpus_w(_RECOVER_BELOW):
            self.share = min(self._ceiling, self.share + _RECOVERY_PER_S * elapsed_s)
        self.least_share = min(self.least_share, self.share)
        return True
