"""What the gate answers, the same from a database and over HTTP."""

from typing import NamedTuple

from qualify.gate.events import Placement, State
from qualify.gate.policy import Need, Policy
from qualify.model.findings import Action, Frozen
from qualify.model.record import Time


class Answer(Frozen):
    """What came of a command, for one host. `known` says that a record had come before."""

    host: str
    state: State
    placement: Placement
    message: str
    refused: bool = False
    known: bool = False


class Hold(Frozen):
    at: Time
    by: str
    reason: str
    ticket: str | None = None


class Waiver(Frozen):
    code: str
    until: Time
    by: str
    reason: str


class Status(Frozen):
    """`waiting_for` is `repair`, `replacement`, `rack`, a plan's name, `release` or `override`; `detail` says more.

    `needs` is what the policy asks of it. Its log has been answered for up to `since`, by a repair or a person's word.
    """

    host: str
    state: State
    waiting_for: str | None
    reason: str
    detail: str | None
    placement: Placement = Placement.NEW
    needs: Need | None = None
    holds: tuple[Hold, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    since: Time | None = None
    repaired_at: Time | None = None


class Seat(NamedTuple):
    """As little of a status as a scheduler needs."""

    host: str
    placement: Placement
    reason: str


class Terms(Frozen):
    """What holds for the whole gate. `breaker_open` says why it is, if it is."""

    drill: bool = False
    policy: Policy = Policy()
    breaker_open: str | None = None


class Fault(Frozen):
    """Why a GPU is held, wherever it goes."""

    host: str
    at: Time
    code: str
    action: Action


class PartEvent(Frozen):
    at: Time
    host: str
    text: str


class Part(Frozen):
    """A GPU, and where it was last seen."""

    uuid: str
    serial: str | None
    host: str
    place: str
    fault: Fault | None = None
    history: tuple[PartEvent, ...] = ()
