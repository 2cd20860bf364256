"""Finding and reading the records that a report is made from."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ConfigDict, Field, ValidationError

from qualify.files import read_record, read_text
from qualify.model.errors import InputError
from qualify.model.record import CheckResult, LinkReport, Measurement, RunRecord, Telemetry

_UNREAD = "not read"  # an alias that no record has, so that a field keeps its default


class _CheckOutline(CheckResult):
    measurements: tuple[Measurement, ...] = Field(default=(), validation_alias=_UNREAD)


class _Outline(RunRecord):
    model_config = ConfigDict(extra="ignore")

    checks: tuple[_CheckOutline, ...]
    telemetry: Telemetry | None = Field(default=None, validation_alias=_UNREAD)
    links: tuple[LinkReport, ...] = Field(default=(), validation_alias=_UNREAD)
    hosts: tuple["_Outline", ...] = ()


def read_outline(path: Path) -> RunRecord:
    """Without its measurements, telemetry and links, which are nearly all of its size."""
    try:
        return _Outline.model_validate_json(read_text(path))
    except ValidationError:
        return read_record(path)  # which says what is wrong


def record_paths(paths: Iterable[Path]) -> Iterator[Path]:
    """A folder stands for its record.json; without one, for all of that name below it, or else its JSON files."""
    for path in paths:
        if not path.is_dir():
            yield path
        elif found := [*path.glob("record.json")] or [*path.rglob("record.json")] or [*path.glob("*.json")]:
            yield from sorted(found)
        else:
            raise InputError(f"{path}: the folder holds no record")
