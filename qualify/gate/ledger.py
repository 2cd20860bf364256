"""The store within one transaction: every query that the gate makes of its hosts and records."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from qualify.gate.answers import Fault, Seat
from qualify.gate.events import Event, Notice, Placement
from qualify.gate.schema import events, hosts, notices, outbox, parts, records, run_tokens, settings
from qualify.gate.standing import Standing
from qualify.model.findings import Action
from qualify.model.record import RunRecord

T = TypeVar("T")

LOCK_SPACE = 0x67717561  # the first key of all our advisory locks
_BREAKER_LOCK = sa.text(f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, -2)")
_SETTINGS = sa.select(settings)
_STANDINGS = sa.select(hosts.c.host, hosts.c.standing).where(hosts.c.host.in_(sa.bindparam("names", expanding=True)))
_KNOWN_RUNS = sa.select(records.c.run_id).where(records.c.run_id.in_(sa.bindparam("ids", expanding=True)))
_ADD_EVENT = events.insert()


def stamp(moment: datetime) -> str:
    """Text that sorts as the times do."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def batches(items: Iterable[T], size: int = 2000) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def column_text(text: str) -> str:
    """PostgreSQL holds no NUL in a column. JSON, which escapes it, keeps the text as it came."""
    return text.replace("\0", "\\0")


@cache
def _insert(dialect: str, table: sa.Table, replace: bool) -> sa.Insert:
    insert = (sqlite.insert if dialect == "sqlite" else postgresql.insert)(table)
    if not replace:
        return insert.on_conflict_do_nothing()
    others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=others)


class Ledger:
    def __init__(self, connection: sa.Connection, now: datetime) -> None:
        self.connection, self.now = connection, now

    def upsert(self, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        for batch in batches(rows):
            self.connection.execute(_insert(self.connection.dialect.name, table, True), batch)

    def settings(self) -> dict[str, str]:
        return {row.name: row.value for row in self.connection.execute(_SETTINGS)}

    def set(self, name: str, value: str) -> None:
        self.upsert(settings, [{"name": name, "value": value}])

    def lock_breaker(self) -> None:
        """Writers that work side by side still drain one at a time. This lock is always the last one taken."""
        if self.connection.dialect.name != "sqlite":
            self.connection.execute(_BREAKER_LOCK)

    def standings(self, names: Iterable[str]) -> dict[str, Standing]:
        """Of those that the gate knows."""
        rows = (row for batch in batches(names) for row in self.connection.execute(_STANDINGS, {"names": batch}))
        return {host: Standing.model_validate_json(text) for host, text in rows}

    def seats(self, placement: Placement | None = None) -> list[Seat]:
        query = sa.select(hosts.c.host, hosts.c.placement, hosts.c.reason)
        rows = self.connection.execute(query.where(hosts.c.placement == placement) if placement else query)
        return [Seat(host, Placement(placed), reason) for host, placed, reason in rows]

    def save(self, new: Sequence[Event], standings: Mapping[str, Standing]) -> None:
        for batch in batches(new):
            rows = [
                {
                    "host": e.host,
                    "at": stamp(e.at),
                    "kind": e.kind.value,
                    "body": e.model_dump_json(exclude_defaults=True),
                }
                for e in batch
            ]
            self.connection.execute(_ADD_EVENT, rows)
        self.upsert(
            hosts,
            [
                {
                    "host": host,
                    "state": standing.state.value,
                    "placement": standing.placement.value,
                    "reason": column_text(standing.reason),
                    "drained_at": standing.drained_at and stamp(standing.drained_at),
                    "standing": standing.model_dump_json(),
                }
                for host, standing in standings.items()
            ],
        )

    def census(self) -> dict[tuple[str, str], int]:
        """How many hosts have each state and placement."""
        query = sa.select(hosts.c.state, hosts.c.placement, sa.func.count()).group_by(hosts.c.placement, hosts.c.state)
        return {(state, placement): count for state, placement, count in self.connection.execute(query)}

    def count_drained(self, since: datetime) -> int:
        """The hosts that the gate has drained by itself since then, and that are still out."""
        return self.connection.execute(sa.select(sa.func.count()).where(hosts.c.drained_at > stamp(since))).scalar_one()

    def count_serving(self, up_to: int) -> int:
        some = sa.select(hosts.c.placement).where(hosts.c.placement == Placement.SERVING).limit(up_to).subquery()
        return self.connection.execute(sa.select(sa.func.count()).select_from(some)).scalar_one()

    def history(self, host: str) -> list[Event]:
        query = sa.select(events.c.body).where(events.c.host == host).order_by(events.c.id)
        return [Event.model_validate_json(body) for body in self.connection.scalars(query)]

    def event_page(self, after: int, size: int) -> Sequence[tuple[int, str]]:
        query = sa.select(events.c.id, events.c.body).where(events.c.id > after).order_by(events.c.id).limit(size)
        return [(row.id, row.body) for row in self.connection.execute(query)]

    def add_records(self, new: Iterable[tuple[RunRecord, str | None]]) -> None:
        """Each with its JSON, if that is at hand. One that is there already stays as it is."""
        for batch in batches(new, 50):
            rows = [
                {
                    "run_id": record.run_id,
                    "host": record.host,
                    "body": text or record.model_dump_json(),
                    "plan": column_text(record.plan),
                    "started_at": stamp(record.started_at),
                }
                for record, text in batch
            ]
            self.connection.execute(_insert(self.connection.dialect.name, records, False), rows)

    def known_runs(self, run_ids: Iterable[str]) -> list[str]:
        return [run for ids in batches(run_ids) for run in self.connection.scalars(_KNOWN_RUNS, {"ids": ids})]

    def run_ids(self, *, latest: bool, plans: Collection[str]) -> list[str]:
        """In the order that they started."""
        query = sa.select(records.c.host, records.c.run_id).order_by(records.c.started_at, records.c.run_id)
        rows = self.connection.execute(query.where(records.c.plan.in_(plans)) if plans else query)
        if not latest:
            return [run_id for _, run_id in rows]
        newest = {host: (number, run_id) for number, (host, run_id) in enumerate(rows)}
        return [run_id for _, run_id in sorted(newest.values())]

    def record_texts(self, run_ids: Sequence[str]) -> list[str]:
        query = sa.select(records.c.run_id, records.c.body).where(records.c.run_id.in_(run_ids))
        found = {row.run_id: row.body for row in self.connection.execute(query)}
        return [found[run_id] for run_id in run_ids if run_id in found]

    def add_run_token(self, token: str, names: Iterable[str], issued_at: datetime) -> None:
        self.upsert(run_tokens, [{"token": token, "host": host, "issued_at": stamp(issued_at)} for host in names])

    def run_token_at(self, token: str, host: str) -> datetime | None:
        query = sa.select(run_tokens.c.issued_at).where(run_tokens.c.token == column_text(token))
        found = self.connection.scalar(query.where(run_tokens.c.host == host))
        return datetime.fromisoformat(found) if found else None

    def add_notice(self, notice: Notice) -> None:
        for table in (notices, outbox) if notice.kind == "alert" else (notices,):
            self.connection.execute(table.insert(), {"body": notice.model_dump_json()})

    def notices(self, last: int) -> list[Notice]:
        bodies = self.connection.scalars(sa.select(notices.c.body).order_by(notices.c.id.desc()).limit(last))
        return [Notice.model_validate_json(body) for body in bodies][::-1]

    def unsent_alerts(self, most: int) -> dict[int, Notice]:
        rows = self.connection.execute(sa.select(outbox).order_by(outbox.c.id).limit(most))
        return {number: Notice.model_validate_json(body) for number, body in rows}

    def forget_alerts(self, numbers: Collection[int]) -> None:
        self.connection.execute(outbox.delete().where(outbox.c.id.in_(numbers)))

    def refold(self) -> None:
        """After a migration: works every host's standing out again from its history, and notes where its GPUs are."""
        for names in batches(self.connection.scalars(sa.select(events.c.host).distinct()).all()):
            standings = {host: Standing.after(self.history(host)) for host in names}
            self.save((), standings)
            for row in (row for host, standing in standings.items() for row in _gpus_of(host, standing, self.now)):
                self.connection.execute(_insert(self.connection.dialect.name, parts, False), row)


def _gpus_of(host: str, standing: Standing, now: datetime) -> Iterator[dict[str, str | None]]:
    fault = Fault(host=host, at=now, code="an earlier failure", action=Action.REPLACE).model_dump_json()
    places = dict.fromkeys(standing.condemned, "unknown") | {u: p for p, u in standing.identity.gpus.items()}
    for uuid, place in places.items():
        yield {"uuid": uuid, "host": host, "place": place, "fault": fault if uuid in standing.condemned else None}
