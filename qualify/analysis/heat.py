"""How well heat leaves a GPU: a first-order model, fitted to its power and temperature."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from statistics import median
from typing import NamedTuple

import numpy as np

from qualify.analysis.siblings import NO_SIBLINGS
from qualify.model.readings import GpuReading, Missing, Reading, Sample, known

_KEPT = 3600  # the last hour, in which thermal cycling has done what it can
_EVERY_S = 0.9  # a reading of power is the mean of a second, so more of them say nothing new
_LEAST_SAMPLES = 30
_LEAST_POWER_RANGE = 0.3
_MOST_DOUBT, _LITTLE_DOUBT = 0.5, 0.12
_TIME_CONSTANTS_S = np.geomspace(1, 300, 96)


class Fit(NamedTuple):
    """`inlet_c` is the temperature that the GPU would settle at with no power.

    `least_k_per_w` is the lowest resistance that the readings allow. It is what is judged, so doubt fails no GPU.
    """

    k_per_w: float
    time_constant_s: float
    inlet_c: float
    least_k_per_w: float

    @property
    def precise(self) -> bool:
        return self.least_k_per_w > (1 - _LITTLE_DOUBT / 2) * self.k_per_w


class History:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, float, int, bool]] = deque(maxlen=_KEPT)
        self._lacking = Missing("absent", "the load was too short, or too even, for a fit")

    def add(self, at_s: float, sample: Sample, *, in_the_core: bool) -> None:
        """Power that goes to the memory and not `in_the_core` warms the core less, so those readings are not fitted."""
        power_w, core_c = sample.power_w, sample.thermal.core_c
        if isinstance(power_w, Missing):
            self._lacking = power_w
        elif isinstance(core_c, Missing):
            self._lacking = core_c
        elif not self._samples or at_s - self._samples[-1][0] >= _EVERY_S:
            self._samples.append((at_s, power_w, core_c, in_the_core))

    @cached_property
    def fit(self) -> Reading[Fit]:
        """Least squares for T = inlet + R * lowpass(P) + c * exp(-t / tau), at each tau of a grid.

        The last term takes up whatever heat the GPU began with.
        """
        if sum(sample[3] for sample in self._samples) < _LEAST_SAMPLES:
            return self._lacking
        at_s, power_w, core_c, fitted = np.array(self._samples).T
        used, power_kw = fitted > 0, power_w / 1000
        if np.ptp(power_kw[used]) <= _LEAST_POWER_RANGE * power_kw.max():
            return self._lacking
        gains = -np.expm1(-np.diff(at_s, prepend=at_s[0])[:, None] / _TIME_CONSTANTS_S)
        smoothed, level = np.empty_like(gains), np.zeros(len(_TIME_CONSTANTS_S))
        for number, gain in enumerate(gains):
            smoothed[number] = level = level + gain * (power_kw[number] - level)
        lowpass, fading = smoothed[used].T, np.exp((at_s[0] - at_s[used]) / _TIME_CONSTANTS_S[:, None])
        terms = np.stack([np.ones_like(lowpass), lowpass, fading], axis=1)  # by tau, term and reading
        weights = np.linalg.pinv(terms @ terms.mT, rcond=1e-12) @ (terms @ core_c[used])[..., None]
        misfits = np.square((weights.mT @ terms)[:, 0] - core_c[used]).sum(axis=1)
        answers = list(zip(misfits, weights[:, 1, 0] / 1000, _TIME_CONSTANTS_S, weights[:, 0, 0], strict=True))
        misfit, *best = min(answers)
        # The resistances that explain the readings about as well as the best one does.
        plausible = [answer[1] for answer in answers if answer[0] <= misfit * (1 + 9 / used.sum())]
        if best[0] <= 1e-6 or np.ptp(plausible) > _MOST_DOUBT * best[0]:
            return self._lacking
        return Fit(*map(float, (*best, min(plausible))))


def above_siblings(own: float, others: Sequence[float], *, air_cooled: bool) -> Reading[float]:
    """The share by which a GPU's thermal resistance is above its siblings'.

    In air, those at the back are worse by design, so the mark is the second worst sibling and not the median.
    """
    if not others:
        return NO_SIBLINGS
    return own / (sorted(others)[-2 if len(others) > 3 else -1] if air_cooled else median(others)) - 1


def over_rated(fit: Fit, gpu: GpuReading, inlet_c: float) -> float | None:
    """The resistance, in multiples of the one that leaves no margin at the power limit and this inlet."""
    core_c, margin_c, limit_w = known(gpu.thermal.core_c), known(gpu.thermal.margin_c), known(gpu.power.limit_w)
    if core_c is None or margin_c is None or not limit_w:
        return None
    return fit.least_k_per_w * limit_w / max(1, core_c + margin_c - inlet_c)
