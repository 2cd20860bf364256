"""The drill's statistics, on data whose truth is known."""

import random
from statistics import NormalDist

import pytest

from qualify.drill.estimates import SIZES, median_of, next_size, share_of, size_caught


def test_a_share_has_the_exact_interval():
    assert share_of([True] * 368).low == pytest.approx(0.025 ** (1 / 368)) and share_of([True] * 367).low < 0.99
    assert (share_of([False] * 9 + [True]).value, share_of([])) == (0.1, None)


def test_a_medians_interval_is_between_the_order_statistics_of_the_tables():
    hundred, few = median_of(range(1, 101)), median_of([3, 1, 2])
    assert [(each.value, each.low, each.high) for each in (hundred, few)] == [(50.5, 40, 61), (2, 1, 3)]


def search(chance_at, seed, most=16):
    noise, trials = random.Random(seed), [(1, True)] * 2
    while len(trials) < most and (size := next_size(trials)):
        trials.append((size, noise.random() < chance_at(size)))
    return trials


@pytest.mark.parametrize(
    ("chance_at", "truth"),
    [(NormalDist(0.25, 0.045).cdf, 0.355), (lambda size: 1 - 0.01 ** ((size / 0.01) ** 2), 0.01)],
    ids=["a-limit-under-noise", "rare-errors"],
)
def test_the_search_finds_the_size_that_is_caught_99_times_in_100(chance_at, truth):
    found = [size_caught(0.99, search(chance_at, seed)) for seed in range(5)]
    assert sum(each.low <= truth <= each.high for each in found) >= 4
    assert all(truth / 4 < each.value < 4 * truth for each in found)


def test_the_search_ends_early_where_size_makes_no_difference():
    assert search(lambda size: 1, 0)[2:] == [(SIZES[-1], True)] * 2
    assert next_size([(1, False)] * 2) is None
