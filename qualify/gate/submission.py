"""What a batch of records holds and whom it touches, as is known without a store."""

from collections.abc import Iterable, Sequence

from qualify.model.errors import InputError
from qualify.model.record import RunRecord

LONGEST_NAME = 253


def unpack(records: Sequence[RunRecord]) -> list[RunRecord]:
    """With the records of runs cut short that they carry, in the order that they started."""
    members = [*records, *(host for record in records for host in record.hosts)]
    carried = [earlier for record in members for earlier in record.cut_short]
    unpacked = sorted([*carried, *records], key=lambda record: record.started_at)
    for each in (each for record in unpacked for each in (record, *record.hosts)):
        names = (each.run_id, each.host, *(tray.host for tray in each.trays), *(g.uuid for g in each.gpus if g.uuid))
        require_names(names)
    return unpacked


def hosts_in(records: Iterable[RunRecord]) -> list[str]:
    return list(dict.fromkeys(host for each in records for host in (each.host, *(tray.host for tray in each.trays))))


def require_names(names: Iterable[str]) -> None:
    for name in names:
        if not (name and name.isprintable() and len(name) <= LONGEST_NAME):
            raise InputError(f"{name[:80]!r} cannot be a name: one has 1 to {LONGEST_NAME} characters that print")


def name_some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
