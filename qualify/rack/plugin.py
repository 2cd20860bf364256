"""The pytest plugin of a rack's run."""

import inspect
from collections.abc import Callable, Generator

import pytest

from qualify.harness.fixtures import SHEET
from qualify.harness.interrupts import Interrupts
from qualify.harness.sheet import Sheet
from qualify.model.errors import InputError
from qualify.model.findings import Severity
from qualify.model.parts import RACK
from qualify.model.profile import Limits
from qualify.model.record import Outcome
from qualify.rack.record import RackRecorder
from qualify.rack.subject import RackUnderTest


class RackPlugin:
    """Gives checks the fixtures `rack`, `limits` and `sheet`."""

    def __init__(
        self,
        rack: RackUnderTest,
        recorder: RackRecorder,
        interrupts: Interrupts,
        begin: Callable[[], None],
        journal: Callable[[str], None],
        stop_early: bool,
    ) -> None:
        self.begun = False
        self.input_error: InputError | None = None
        self.unfinished: str | None = None
        self._rack, self._checklist, self._interrupts = rack, recorder.checklist, interrupts
        self._begin, self._journal, self._stop_early = begin, journal, stop_early

    @pytest.fixture
    def rack(self) -> RackUnderTest:
        return self._rack

    @pytest.fixture
    def limits(self) -> Limits:
        return self._rack.profile.limits

    @pytest.fixture
    def sheet(self, request: pytest.FixtureRequest) -> Sheet:
        return request.node.stash[SHEET]  # type: ignore[no-any-return]

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "plans(*names): the plans that a check belongs to")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        """Counted before `-k` leaves any out."""
        items[:] = [
            item
            for item in items
            if not (mark := item.get_closest_marker("plans")) or self._rack.plan.name in mark.args
        ]
        for item in items:
            self._checklist.plan(
                item.name.removeprefix("test_"), " ".join((inspect.getdoc(item.function) or "").split())
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        try:
            if session.items:
                self._begin()
                self.begun = True
        except InputError as error:
            self.input_error = error
        return None if self.begun else True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """pytest's report is made to agree with the sheet, so that junit.xml follows the record."""
        name, sheet, skipped = item.name.removeprefix("test_"), item.stash[SHEET], None
        try:
            yield
        except pytest.skip.Exception as skip:
            skipped = skip.msg or "skipped"
        except Exception as error:
            sheet.errors.append(f"the check itself failed: {error!r}")
        outcome = self._checklist.note(name, sheet, skipped)
        if self._interrupts.reason or (outcome is Outcome.FAIL and self._stop_early):
            item.session.shouldfail = self.unfinished = self._interrupts.reason or "stopped at the first failure"
        if outcome in (Outcome.FAIL, Outcome.ERROR):
            lines = [f"{f.code}: {f.summary}" for f in sheet.findings if f.severity is not Severity.INFO]
            pytest.fail("\n".join(lines or sheet.errors), pytrace=False)
        if outcome is Outcome.SKIPPED:
            pytest.skip(skipped or str(sheet.lacked))

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        item.stash[SHEET] = Sheet(None, after_load=False, whole=RACK)
        self._journal(f"the check {item.name.removeprefix('test_')}")

    def pytest_keyboard_interrupt(self) -> None:
        self.unfinished = "interrupted"

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.unfinished = f"an internal error: {excinfo.exconly()}"
