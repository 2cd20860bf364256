"""The mutations themselves are too slow for every run. This keeps them from rotting."""

from tests.mutations import MUTATIONS
from tests.support.commands import ROOT


def test_each_mutation_still_changes_one_place_and_names_tests_that_exist():
    stale = [
        mutation.name
        for mutation in MUTATIONS
        if (ROOT / mutation.file).read_text().count(mutation.old) != 1
        or mutation.old == mutation.new
        or not all((ROOT / word).exists() for word in mutation.tests.split() if word.startswith("tests/"))
    ]
    assert (stale, len({mutation.name for mutation in MUTATIONS})) == ([], len(MUTATIONS))
