"""What BMCs say of the equipment around the GPUs: supplies, cooling, switch trays and their firmware."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from qualify.model.parts import COOLANT
from qualify.model.readings import Coolant, Missing, Reading
from qualify.model.record import Component, Equipment

NO_BMC = Missing("unsupported", "no BMC is configured, so supplies, pumps and leaks were not covered; --bmc names one")
NO_METER = Missing("unsupported", "no power shelf reports its draw")


class Redundancy(NamedTuple):
    """`part` has the supplies `members`, of which it needs some. Unless they `share` the load, the spares idle."""

    part: str
    needed: int
    members: tuple[str, ...]
    share: bool = True
    health: str | None = None


class SwitchPort(NamedTuple):
    """A switch's end of an NVLink, with its counts since the switch started."""

    name: str
    errors: int
    recoveries: int


@dataclass(frozen=True)
class Plant:
    """`problems` has why a BMC gave no answer, `dead_links` what it named but did not serve, and `documents` all that
    it did; each by its part."""

    lacking: Missing | None = None
    services: tuple[str, ...] = ()
    problems: Mapping[str, str] = field(default_factory=dict)
    dead_links: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    documents: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    equipment: tuple[Equipment, ...] = ()
    redundancy: tuple[Redundancy, ...] = ()
    firmware: tuple[Component, ...] = ()


@dataclass(frozen=True)
class Gauges:
    """The latest readings, by part and name. `leaks` is by the place that the detectors guard."""

    values: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    leaks: Mapping[str, Reading[bool]] = field(default_factory=dict)
    rack_w: Reading[float] = NO_METER
    lacking: Missing = NO_BMC

    @property
    def coolant(self) -> Coolant:
        """The host's own branch."""
        own = self.values.get(COOLANT, {})
        names = ("flow_l_min", "supply_c", "return_c", "pressure_kpa")
        return Coolant(self.leaks.get(COOLANT, self.lacking), *(own.get(name, self.lacking) for name in names))


class Worked(NamedTuple):
    """What a rack's hosts did in a step: its length by their clocks, and the sum of their GPUs' watts over it."""

    seconds: float
    gpus_w: Sequence[tuple[float, float]] = ()


class Facility(Protocol):
    """The seam to BMCs, which may be live, captured or simulated."""

    def read_plant(self, *, again: bool = False) -> Plant:
        """Slow the first time, and `again`."""

    def read_gauges(self) -> Gauges:
        """Asked with every sample, so it never waits."""

    def read_switch_ports(self) -> Mapping[str, Sequence[SwitchPort]]:
        """By ASIC, in the order of their numbers."""

    def follow(self, work: Callable[[], Worked], see: Callable[[float, Gauges], None]) -> None:
        """Does a step of a rack's work, and shows the readings during it with their seconds from its start."""

    def close(self) -> None: ...
