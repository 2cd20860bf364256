"""One simulated host or rack through the real checks."""

import contextlib
import gc
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from qualify.drill.cases import Trial
from qualify.files import bundled, read_record
from qualify.harness.fixtures import RUN
from qualify.harness.plugin import QUIET
from qualify.harness.runner import pytest_arguments
from qualify.model.findings import Severity, Verdict
from qualify.model.parts import tray_of
from qualify.model.record import RunRecord
from qualify.rack.runner import run_rack
from qualify.sim.host import SimHost

_RACKS_OWN_CHECKS = "not every_host_passes"
# These take time, and do nothing for the built-in checks.
_SPARED_PLUGINS = ("logging", "unraisableexception", "threadexception", "faulthandler", "warnings", "capture")
_IN_MEMORY = "/dev/shm"  # a run waits for its journal to reach the disk


class Outcome(NamedTuple):
    """`named` has the parts of the gravest findings, in their order. `held` and `warned` say so of each host."""

    verdict: Verdict
    named: tuple[str, ...]
    at_s: float
    held: tuple[bool, ...]
    warned: tuple[bool, ...]


class _Stopwatch:
    """Stands in for the plugin of `qualify run`, and notes the hardware's clock when a check first fails."""

    __name__ = QUIET

    def __init__(self, overrides: dict[str, Any]) -> None:
        self.records: list[RunRecord] = []
        self.overrides = {"on_record": self.records.append, "report": False, **overrides}
        self.failed_at_s: list[float] = []

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._hardware = session.config.stash[RUN].host.hardware

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failed_at_s.append(self._hardware.now_s())


def command_of(trial: Trial) -> str:
    """What repeats it, but for a history."""
    injections = "".join(f" --inject {injection}" for injection in trial.injections)
    chosen = f" -k '{_RACKS_OWN_CHECKS}'" * _spares_hosts(trial)
    verb = "rack" if trial.in_a_rack else "run"
    return f"qualify {verb} --simulate {trial.platform} --plan {trial.plan} --seed {trial.seed}{injections}{chosen}"


def run_trial(trial: Trial) -> Outcome:
    gc.freeze()
    with tempfile.TemporaryDirectory(dir=_IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None) as out, _silence():
        past = (_before_the_fault(trial, Path(out)),) if trial.with_history else ()
        record, at_s = _run_rack(trial, Path(out)) if trial.in_a_rack else _run_host(trial, Path(out), history=past)
    gravest = Severity.FAIL if record.verdict is Verdict.FAIL else Severity.WARN
    named = tuple(dict.fromkeys(finding.part for finding in record.findings if finding.severity is gravest))
    trays = {tray_of(part) for part in named}
    # What is no tray's own touches them all.
    everyone = None in trays or record.verdict is Verdict.INCOMPLETE
    touched = [everyone or tray.part in trays for tray in record.trays] or [everyone]
    held = tuple(each and record.verdict.exit_code != 0 for each in touched)
    return Outcome(
        record.verdict, named, at_s, held, tuple(each and record.verdict is Verdict.WARN for each in touched)
    )


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """A run shows its progress on a copy of the descriptor, which no redirection in Python reaches."""
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):  # noqa: PTH123
        stderr = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def _run_host(trial: Trial, out: Path, **overrides: Any) -> tuple[RunRecord, float]:
    options = [f"--simulate={trial.platform}", f"--plan={trial.plan}", f"--seed={trial.seed}", f"--out={out}"]
    options += [f"--inject={injection}" for injection in trial.injections]
    options += [f"-pno:{plugin}" for plugin in _SPARED_PLUGINS]
    pytest.main([*pytest_arguments(bundled("checks"), None), *options], [watch := _Stopwatch(overrides)])
    (record,) = watch.records
    return record, min(watch.failed_at_s, default=record.duration_s)


def _before_the_fault(trial: Trial, out: Path) -> RunRecord:
    """The same hardware, with other noise."""
    host = SimHost(trial.platform, seed=trial.seed)
    for noise in (host.parts.random, *(gpu.random for gpu in host.gpus)):
        noise.seed(noise.random())
    return _run_host(trial._replace(injections=()), out, open_host=lambda deadlines: host)[0]


def _spares_hosts(trial: Trial) -> bool:
    """Their own runs are most of a rack's work. A supply only sags under their load."""
    return trial.in_a_rack and bool(trial.injections) and not trial.injections[0].startswith("psu-sag")


def _run_rack(trial: Trial, out: Path) -> tuple[RunRecord, float]:
    given = {"simulate": trial.platform, "plan": trial.plan, "seed": str(trial.seed), "inject": trial.injections}
    run_rack(given | {"out": out}, _RACKS_OWN_CHECKS if _spares_hosts(trial) else None)
    return (record := read_record(out)), record.duration_s
