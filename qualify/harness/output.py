"""The folder that receives a run's files."""

import os
import re
import shutil
import tempfile
from datetime import datetime
from pathlib import Path

from qualify.files import write_text
from qualify.model.errors import InputError
from qualify.model.findings import Verdict
from qualify.model.record import RunRecord, Source
from qualify.report.summary import print_error, print_run

RECORD, JUNIT, REPORT = "record.json", "junit.xml", "report.html"
KEPT_RUNS = 100
ROOM_BYTES = 8 * 2**20  # a host's files, with the copy that replacing one takes
_RUN_FOLDER = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[a-z-]+")


class Output:
    """Without --out, runs go to the user's state folder, which keeps the latest."""

    def __init__(self, out: Path | None, plan: str, started_at: datetime) -> None:
        self._chosen = out is not None
        if out is None:
            state = _state_folder() or Path(tempfile.mkdtemp(prefix="gpu-qualify-"))
            out = state / "runs" / f"{started_at:%Y%m%dT%H%M%S.%fZ}-{plan}"
        self.folder = out.absolute()
        self.problem: str | None = None

    def open(self) -> None:
        """Finds a full disk now, and not after the burn. Clears an earlier run's files, which could pass for ours."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.folder) as trial:
                # Taking the room, and not asking for it, also finds a quota that is used up.
                os.posix_fallocate(trial.fileno(), 0, ROOM_BYTES)
                for name in (RECORD, JUNIT, REPORT):
                    (self.folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}") from error
        if not self._chosen:
            runs = sorted(path for path in self.folder.parent.iterdir() if _RUN_FOLDER.fullmatch(path.name))
            for old in runs[:-KEPT_RUNS]:
                shutil.rmtree(old, ignore_errors=True)

    def marker_places(self, source: Source) -> list[Path]:
        """Where a run leaves word for the next, which may have another --out, or a container's fresh state folder."""
        state = _state_folder() if source is Source.LIVE else None
        return [*([state] if state else []), *([self.folder] if self._chosen else [])]

    def save(self, record: RunRecord, *, durable: bool) -> str:
        self._write(RECORD, text := record.as_json(), durable)
        return text

    def save_cut_short(self, record: RunRecord) -> None:
        self._write(f"cut-short-{record.run_id}.json", record.as_json(), True)

    def save_report(self, record: RunRecord) -> None:
        from qualify.report.html import render_report  # here, so that prejob never loads Jinja

        try:
            if self.problem is None:
                self._write(REPORT, render_report([record]), False)
        except Exception as error:  # a fault in the page must not hide the verdict of hours of load
            print_error(f"the report could not be made, and the record is whole: {error!r}")

    def save_junit(self, written: Path) -> None:
        if self.problem is None and written.is_file():
            self._write(JUNIT, written.read_text(encoding="utf-8"), False)

    def conclude(self, record: RunRecord, *, as_json: bool) -> int:
        """Prints the summary, and returns the exit code. A pass that could not be saved is incomplete."""
        print_run(record, self.folder, as_json=as_json)
        if self.problem:
            print_error(self.problem)
        return record.verdict.exit_code or (Verdict.INCOMPLETE.exit_code if self.problem else 0)

    def _write(self, name: str, text: str, durable: bool) -> None:
        """A full disk must not stop the checks, nor hide their verdict."""
        try:
            write_text(self.folder / name, text, durable=durable)
            self.problem = None
        except OSError as error:
            self.problem = f"cannot write {self.folder / name}: {error.strerror}"


def _state_folder() -> Path | None:
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))  # noqa: PTH111
    nearest = next((path for path in (state, *state.parents) if os.path.exists(path)), None)  # noqa: PTH110
    return state / "gpu-qualify" if state.is_absolute() and nearest and os.access(nearest, os.W_OK) else None
