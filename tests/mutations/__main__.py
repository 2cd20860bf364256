"""python -m tests.mutations [WORD]...: those whose names have any of the words. It works on a copy of the tree."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.mutations import MUTATIONS
from tests.support.commands import ROOT, execute


def run_tests(tree, tests):
    command = (sys.executable, "-m", "pytest", "--exitfirst", "--quiet", "--tb=no", *shlex.split(tests))
    return execute(*command, cwd=tree, env={**os.environ, "PYTHONPATH": str(tree)})


def rewrite(path, text):
    """Python would take an edit of the same length, within the same second, for no edit."""
    path.write_text(text)
    for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"):
        compiled.unlink()


def failing_test(tree, mutation):
    """None if it survives. An error in a fixture or at collection does not count: the mutation may not even compile."""
    path = tree / mutation.file
    text = path.read_text()
    rewrite(path, text.replace(mutation.old, mutation.new))
    lines = run_tests(tree, mutation.tests).stdout.splitlines()
    rewrite(path, text)
    return next((line.split()[1] for line in lines if line.startswith("FAILED ")), None)


def main(words):
    chosen = [mutation for mutation in MUTATIONS if not words or any(word in mutation.name for word in words)]
    survivors = 0
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder, "tree")
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "__pycache__", "out"))
        for tests in dict.fromkeys(mutation.tests for mutation in chosen):
            if (result := run_tests(tree, tests)).status != pytest.ExitCode.OK:
                sys.exit(f"These fail with nothing broken: {tests}\n{result.stdout}")
        for mutation in chosen:
            test = failing_test(tree, mutation)
            survivors += test is None
            print(f"{mutation.name}: {f'caught by {test}' if test else 'SURVIVED'}", flush=True)
    print(f"{len(chosen) - survivors} of {len(chosen)} caught")
    return survivors or not chosen


sys.exit(bool(main(sys.argv[1:])))
