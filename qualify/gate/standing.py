"""Where a host stands: a fold of its history, whose size does not grow with it and which no policy colours."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from pydantic import BaseModel, Field

from qualify.gate.answers import Hold, Waiver
from qualify.gate.events import Event, Kind, Placement, State
from qualify.gate.evidence import Evidence
from qualify.gate.identity import Identity
from qualify.model.findings import Action, Verdict
from qualify.model.plans import PLANS
from qualify.model.record import Source

CLOCK_SLACK = timedelta(minutes=1)
_REMEMBERED = 20  # the highest count that a policy can name
_PASSES_OF_A_SORT = 3


class Pass(NamedTuple):
    evidence: Evidence
    arrived_at: datetime

    @property
    def start(self) -> datetime:
        return self.evidence.likely_start(self.arrived_at)


class Standing(BaseModel):
    """One that the gate has never seen is quarantined.

    `causes` are what has happened since its last release, by the policy's names. `barrier` is the last of them in
    time. `drained_at` is when the gate drained it by itself, and `since` when its log was last answered for.
    """

    state: State = State.QUARANTINED
    placement: Placement = Placement.NEW
    reason: str = "the gate has never released this host"
    holds: list[Hold] = Field(default_factory=list)
    waivers: dict[str, Waiver] = Field(default_factory=dict)
    identity: Identity = Field(default_factory=Identity)
    causes: set[str] = Field(default_factory=lambda: {"new"})
    barrier: tuple[datetime, str] | None = None
    repaired_at: datetime | None = None
    drained_at: datetime | None = None
    since: datetime | None = None
    needs_rack: bool = False
    needs_repair: bool = False
    condemned: dict[str, str] = Field(default_factory=dict)
    passes: list[Pass] = Field(default_factory=list)
    incomplete_at: dict[str, datetime] = Field(default_factory=dict)
    failed_at: list[datetime] = Field(default_factory=list)
    incomplete_streaks: dict[str, list[datetime]] = Field(default_factory=dict)
    transient_at: dict[str, list[datetime]] = Field(default_factory=dict)

    @classmethod
    def after(cls, events: Iterable[Event]) -> Self:
        standing = cls()
        for event in events:
            standing.apply(event)
        return standing

    def waivers_at(self, now: datetime) -> dict[str, Waiver]:
        return {code: waiver for code, waiver in self.waivers.items() if waiver.until > now}

    def apply(self, event: Event) -> None:
        if event.evidence:
            self._take(event.evidence, event)
        elif event.kind in (Kind.RELEASE, Kind.OVERRIDE, Kind.ADMIT):
            self._release(event)
        elif event.kind is Kind.WAIVE and event.code and event.until:
            self.waivers[event.code] = Waiver(code=event.code, until=event.until, by=event.by, reason=event.reason)
        elif event.kind is Kind.PARDON:
            self.condemned.pop(event.uuid or "", None)
        elif event.kind is Kind.DRAIN:
            self.placement = Placement.DRAINED
        elif event.kind is Kind.RETIRE:
            self._quarantine(event, "retirement", ["new"])
            self.state, self.reason = State.RETIRED, event.reason
        elif event.kind is Kind.BAD_PART:
            self._quarantine(event, "failure", [f"failure:{event.action}"])
            self.needs_repair = True
            if event.uuid and event.action is Action.REPLACE:
                self.condemned[event.uuid] = event.part or "a GPU"
        elif event.kind is Kind.REPAIR:
            self._quarantine(event, event.kind, [f"repair:{event.action}"])
            self.repaired_at, self.since, self.needs_repair = event.at, event.at, False
            if event.action in (Action.RESEAT, Action.REPLACE):
                self.transient_at = {}
        else:
            self._quarantine(event, event.kind, [event.kind.value])
            if event.kind is Kind.HOLD:
                self.holds.append(Hold(at=event.at, by=event.by, reason=event.reason, ticket=event.ticket))

    def _release(self, event: Event) -> None:
        self.state, self.placement, self.reason = State.RELEASED, Placement.SERVING, event.reason
        self.holds, self.causes, self.drained_at = [], set(), None
        self.passes = self.passes[-1:]  # it can release nothing again, and stays to explain why
        if event.kind is not Kind.RELEASE:
            self.needs_rack, self.since = False, event.at
            self.reason = f"{'override' if event.kind is Kind.OVERRIDE else 'admitted'} by {event.by}: {event.reason}"

    def _take(self, evidence: Evidence, event: Event) -> None:
        self.identity.update(evidence, event.at)
        repaired = (
            not self.needs_repair
            and self.repaired_at
            and self.repaired_at < evidence.began_at <= event.at + CLOCK_SLACK
        )
        # Only a drill store holds simulated records.
        trusted = evidence.source is not Source.REPLAY and not evidence.bad_token
        self.needs_rack = evidence.domain_failed or (
            self.needs_rack and not (repaired and evidence.domain_passed and trusted)
        )
        for link in evidence.transient_links:
            self.transient_at[link] = [*self.transient_at.get(link, ()), event.at][-_REMEMBERED:]
        if evidence.verdict is Verdict.FAIL:
            self._fail(evidence, event)
        elif evidence.plan not in PLANS:
            return
        elif evidence.verdict is Verdict.INCOMPLETE:
            plan, start = evidence.plan, evidence.likely_start(event.at)
            self.incomplete_at[plan] = max(self.incomplete_at.get(plan, start), start)
            self.incomplete_streaks[plan] = [*self.incomplete_streaks.get(plan, ()), event.at][-_REMEMBERED - 1 :]
        else:
            self.incomplete_streaks.pop(evidence.plan, None)
            if self.state is not State.RELEASED:
                self._keep(Pass(evidence, event.at))

    def _fail(self, evidence: Evidence, event: Event) -> None:
        self._quarantine(event, "failure", [f"failure:{failure.action}" for failure in event.failures] or ["failure"])
        if not self.needs_repair:
            self.failed_at = [*self.failed_at, event.at][-_REMEMBERED:]
        self.needs_repair = True
        # A GPU that failed too badly to give its UUID is the one last seen in its place.
        for place, part in evidence.to_replace.items():
            if uuid := evidence.gpus.get(place) or self.identity.gpus.get(place):
                self.condemned[uuid] = part

    def _keep(self, new: Pass) -> None:
        """The latest few of each sort, so that no number of lesser runs pushes out the one that counts."""

        def sort(each: Evidence) -> tuple[object, ...]:
            return each.plan, each.scope, each.source, each.profile, bool(each.gaps), bool(each.token_at)

        self.passes = sorted([*self.passes, new], key=lambda each: each.start)
        alike = [each for each in self.passes if sort(each.evidence) == sort(new.evidence)]
        if len(alike) > _PASSES_OF_A_SORT:
            self.passes.remove(alike[0])

    def _quarantine(self, event: Event, name: str, causes: Iterable[str]) -> None:
        barrier = (event.effective_at or event.at, str(name))
        self.barrier = max(self.barrier or barrier, barrier)
        self.causes |= set(causes)
        # A pass that is already here cannot have started later, whatever the host's clock says.
        self.passes = [each for each in self.passes if each.evidence.began_at <= barrier[0]]
        if self.state is not State.RETIRED:
            self.state, self.reason = State.QUARANTINED, event.reason
        if event.breaker == "spared":
            self.placement = Placement.SPARED
        elif not (event.kind is Kind.CHANGE and self.placement is Placement.NEW):
            self.placement = Placement.DRAINED
        if event.breaker == "drained":
            self.drained_at = event.at
