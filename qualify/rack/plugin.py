"""The pytest plugin of a rack's run."""

import inspect
from collections.abc import Callable, Generator

import pytest

from qualify.harness import AFTER
from qualify.harness.fixtures import SHEET
from qualify.harness.interrupts import Interrupts
from qualify.harness.marks import declare_marks, parameter, parametrise_moments
from qualify.harness.sheet import Sheet
from qualify.model.errors import InputError
from qualify.model.findings import Severity
from qualify.model.parts import RACK
from qualify.model.profile import Limits
from qualify.model.record import Outcome
from qualify.rack.facility import RackFacility
from qualify.rack.record import RackRecorder
from qualify.rack.subject import RackUnderTest


class RackPlugin:
    """Gives checks the fixtures `rack`, `facility`, `limits`, `sheet` and `measure`."""

    def __init__(
        self,
        rack: RackUnderTest,
        recorder: RackRecorder,
        interrupts: Interrupts,
        begin: Callable[[], None],
        journal: Callable[[str], None],
        stop_early: bool,
    ) -> None:
        self.begun = self._after_load = False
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

    @pytest.fixture
    def facility(self) -> RackFacility:
        return self._rack.facility

    @pytest.fixture
    def measure(self, sheet: Sheet) -> Callable[..., None]:
        return sheet.measure

    @pytest.fixture(autouse=True)
    def moment(self) -> None:
        """Parametrised for the checks that run after the load."""

    def pytest_configure(self, config: pytest.Config) -> None:
        declare_marks(config)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        parametrise_moments(metafunc, self._rack.plan)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        """The equipment first, and again last. Counted before `-k` leaves any out."""
        items[:] = [
            item
            for item in sorted(items, key=lambda item: (parameter(item, "moment") == AFTER, not _of_equipment(item)))
            if not (mark := item.get_closest_marker("plans")) or self._rack.plan.name in mark.args
        ]
        for item in items:
            self._checklist.plan(_name(item), " ".join((inspect.getdoc(item.function) or "").split()))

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
        name, sheet, skipped = _name(item), item.stash[SHEET], None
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
        """After an alarm no host is given work, but the equipment is still read."""
        rack, after_load = self._rack, parameter(item, "moment") == AFTER
        if after_load and not self._after_load:
            self._after_load = True
            rack.facility.read_again()
        item.stash[SHEET] = Sheet(None, after_load=after_load, whole=RACK)
        if rack.plan.has_load and not _of_equipment(item) and (alarm := rack.facility.alarm()):
            self.unfinished = alarm
            pytest.skip(alarm)
        if not _of_equipment(item):
            self._journal(f"the check {_name(item)}")

    def pytest_keyboard_interrupt(self) -> None:
        self.unfinished = "interrupted"

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.unfinished = f"an internal error: {excinfo.exconly()}"


def _name(item: pytest.Item) -> str:
    return item.name.removeprefix("test_").partition("[")[0]


def _of_equipment(item: pytest.Item) -> bool:
    return item.path.parent.name == "facility"
