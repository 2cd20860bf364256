"""What a walk through one service has found so far."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from qualify.model.facility import Redundancy
from qualify.model.parts import HOST
from qualify.model.record import Component, Equipment, EquipmentKind
from qualify.probes.redfish.tree import Document, Walker, is_a, items, text

LEAK = "leak"

Values = dict[str, float | None]


class Gauge(NamedTuple):
    """A document that is read again and again, and how to take a part's readings from it."""

    part: str
    uri: str
    read: Callable[[Document], Values]
    leak: bool = False


@dataclass
class Survey:
    """`name` is the part that the service speaks for. `ports` has the link to each ASIC's ports."""

    name: str
    walker: Walker
    root: Document
    chassis: list[Document]
    equipment: list[Equipment] = field(default_factory=list)
    redundancy: list[Redundancy] = field(default_factory=list)
    firmware: list[Component] = field(default_factory=list)
    gauges: list[Gauge] = field(default_factory=list)
    ports: dict[str, Document] = field(default_factory=dict)

    def add(self, part: str, kind: EquipmentKind, document: Document, **figures: float | None) -> None:
        conditions = items(document, "Status", "Conditions")
        notes = [text(each, "Message") for each in conditions if text(each, "Severity") != "OK"]
        self.equipment.append(
            Equipment(
                part=part,
                kind=kind,
                name=text(document, "Location", "PartLocation", "ServiceLabel") or text(document, "Name"),
                manufacturer=text(document, "Manufacturer"),
                model=text(document, "Model"),
                serial=text(document, "SerialNumber"),
                state=text(document, "Status", "State"),
                health=text(document, "Status", "Health"),
                feed=text(document, "LineInputStatus"),
                notes=tuple(filter(None, notes))[:10],
                figures={name: value for name, value in figures.items() if value is not None},
            )
        )

    def subsystem(self, chassis: Document, name: str) -> Document:
        """The specification fixes where it lies, which mends a link that leads to something else."""
        found = self.walker.follow(chassis, name)
        if is_a(found, name):
            return found
        return next(iter(self.walker.get([f"{chassis['@odata.id']}/{name}"], named=False)), {})

    def names_for(self, stem: str, count: int, *, lone: str) -> list[str]:
        """For the shelves or cooling units of this service. Those of a rack's service go by its own part."""
        if self.name.startswith(stem):
            return [self.name + f".{number}" * (number > 1) for number in range(1, count + 1)]
        return [lone] if count == 1 else [f"{stem}{number}" for number in range(1, count + 1)]


def within(owner: str, part: str) -> str:
    return part if owner == HOST else f"{owner}/{part}"
