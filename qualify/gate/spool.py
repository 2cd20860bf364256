"""Records that wait on a host's disk until the gate has them."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from qualify.files import read_record, write_text
from qualify.gate.answers import Answer
from qualify.gate.wire import RefusedError
from qualify.model.errors import InputError
from qualify.model.findings import Verdict
from qualify.model.record import RunRecord

if TYPE_CHECKING:
    from qualify.gate import AnyGate

MOST_KEPT = 200


class Spool:
    """Any number of processes may use one at once: a record that is sent twice changes nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rejections: list[str] = []

    def waiting(self) -> list[Path]:
        """Failures first, and then the oldest."""
        return sorted(self.folder.glob("fail-*.json")) + sorted(self.folder.glob("other-*.json"))

    def put(self, record: RunRecord) -> Path:
        """No failure is ever dropped, and no long run. Of the short ones that passed, the latest are kept."""
        failing = record.worst_verdict is Verdict.FAIL or record.cut_short
        digest = hashlib.sha256(record.run_id.encode()).hexdigest()[:16]
        short = "-short" * (not failing and record.duration_s < 120)
        path = self.folder / f"{'fail' if failing else 'other'}-{record.started_at:%Y%m%dT%H%M%S}-{digest}{short}.json"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_text(path, record.model_dump_json(), durable=True)
            for old in sorted(self.folder.glob("other-*-short.json"))[:-MOST_KEPT]:
                old.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"cannot write to the spool {self.folder}: {error.strerror}") from error
        return path

    def send(self, gate: "AnyGate") -> Iterator[Answer]:
        """One that the gate will never take goes to rejected/, so that it holds up no other."""
        for path in self.waiting():
            try:
                record = read_record(path)
                answers = gate.submit([record])
            except RefusedError as error:
                if not error.for_its_role:
                    raise
                self._reject(path, str(error))
            except InputError as error:
                self._reject(path, str(error))
            else:
                if refusals := [answer.message for answer in answers if answer.refused]:
                    self._reject(path, refusals[0])
                path.unlink(missing_ok=True)
                yield from answers

    def _reject(self, path: Path, why: str) -> None:
        with suppress(FileNotFoundError):  # another process has sent it
            (self.folder / "rejected").mkdir(exist_ok=True)
            moved = path.replace(self.folder / "rejected" / path.name)
            self.rejections.append(f"{moved} was not taken: {why}")
