"""Which GPUs and firmware a host was last seen with, and whether a record shows others."""

from datetime import datetime

from pydantic import BaseModel, Field

from qualify.gate.evidence import Evidence


class Identity(BaseModel):
    """`former` has the GPUs and versions that others have since taken the place of."""

    gpus: dict[str, str] = Field(default_factory=dict)
    firmware: dict[str, str] = Field(default_factory=dict)
    former: set[tuple[str, str]] = Field(default_factory=set)
    as_of: datetime | None = None

    def differences(self, evidence: Evidence) -> list[str]:
        """What a record did not read, or reads for the first time, is no difference. A new GPU is."""
        found = [
            f"{place} holds {uuid} in place of {self.gpus.get(place, 'nothing')}"
            for place, uuid in evidence.gpus.items()
            if self.gpus.get(place, uuid) != uuid or (self.gpus and uuid not in self.gpus.values())
        ]
        return found + [
            f"{component} is {version} in place of {self.firmware[component]}"
            for component, version in evidence.firmware.items()
            if self.firmware.get(component, version) != version
        ]

    def is_older(self, evidence: Evidence) -> bool:
        return self.as_of is not None and max(evidence.started_at, evidence.began_at) < self.as_of

    def is_past(self, evidence: Evidence) -> bool:
        """A record that comes late and shows parts that the host is known to have had before is no news.

        The date alone would not do: a host's clock can be behind, above all after its board was replaced.
        """
        shown = {*evidence.gpus.items(), *evidence.firmware.items()}
        return self.is_older(evidence) and shown <= self._current() | self.former

    def update(self, evidence: Evidence, arrived_at: datetime) -> None:
        if self.is_past(evidence):
            return
        before = self._current()
        self.gpus |= evidence.gpus
        self.firmware |= evidence.firmware
        self.former |= before - self._current()
        seen_at = evidence.likely_start(arrived_at)
        self.as_of = max(self.as_of or seen_at, seen_at)

    def _current(self) -> set[tuple[str, str]]:
        return {*self.gpus.items(), *self.firmware.items()}
