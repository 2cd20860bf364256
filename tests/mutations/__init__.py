"""Breaks the product in one place at a time, to show that a test then fails. `make mutations` runs them all."""

from pathlib import Path
from typing import NamedTuple

import yaml


class Mutation(NamedTuple):
    """`old` stands once in `file`, and becomes `new`. `tests` are arguments for pytest."""

    name: str
    file: str
    tests: str
    old: str
    new: str


MUTATIONS = [
    Mutation(f"{table.stem}: {name}", group["file"], group["tests"], *change)
    for table in sorted(Path(__file__).parent.glob("*.yaml"))
    for group in yaml.safe_load(table.read_text())
    for name, change in group["changes"].items()
]
