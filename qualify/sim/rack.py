"""A simulated rack: its trays, and the switches and cartridges that their links cross."""

import random
from functools import cached_property

from qualify.analysis.wiring import path_of
from qualify.model.errors import InputError
from qualify.model.findings import Frozen
from qualify.model.parts import is_shared, tray_of
from qualify.sim.faults import FAULTS, nvlink_marginal, parse_injection
from qualify.sim.gpu import Place, number_from
from qualify.sim.host import SimHost
from qualify.sim.platforms import platform_named

# The start of the part's name, and the share of its links that are spoilt at size 1.
RACK_FAULTS = {"switch-asic": ("switch", 0.9), "cartridge": ("cartridge", 0.35)}
_HOSTS_WITHOUT_A_DOMAIN = 4
_SAMPLE_BYTES = 4096


class SimRack(Frozen):
    """All that a process needs to make any of the hosts, which are in the order of their trays.

    Hosts are made anew for each task. After the first with load, `blips` have happened and do not return.
    """

    platform: str
    name: str
    hosts: tuple[str, ...]
    injections: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()
    seed: int = 0
    blips: bool = True

    @staticmethod
    def usual_hosts(platform: str, name: str) -> list[str]:
        domain = platform_named(platform).domain
        return [
            f"{name}-tray{n + 1:02}" for n in range(domain.racks * domain.trays if domain else _HOSTS_WITHOUT_A_DOMAIN)
        ]

    def vouch(self) -> None:
        """Raises `InputError` for a fault or a part that this rack cannot have."""
        trays = [f"tray{number + 1:02}" for number in range(len(self.hosts))]
        shared = {
            part
            for host in self._made.values()
            for path in self._paths(host).values()
            for part in path
            if is_shared(part)
        }
        for injection in self.injections:
            fault, part, _ = parse_injection(injection)
            if fault in RACK_FAULTS:
                fitting = sorted(each for each in shared if each.startswith(RACK_FAULTS[fault][0]))
                if part not in fitting:
                    choice = f"one from {fitting[0]} to {fitting[-1]}" if fitting else "in a domain that spans hosts"
                    raise InputError(f"--inject {injection}: the part must be {choice}")
            elif fault not in FAULTS:
                known = ", ".join(sorted([*FAULTS, *RACK_FAULTS]))
                raise InputError(f"--inject {injection}: no fault {fault!r}; choose from {known}")
            elif tray_of(part) not in trays or "/" not in part:
                raise InputError(f"--inject {injection}: in a rack, a part starts with {trays[0]}/ to {trays[-1]}/")
        if strange := [part for part in self.replaced if tray_of(part) not in trays and part not in shared]:
            raise InputError(f"--replaced {strange[0]}: this rack has no such part")

    def host(self, name: str, *, for_a_team: bool = False) -> SimHost:
        """A team's traffic is modelled on less memory, and with sound HBM, which a host's own run has tested."""
        host = self._made[name] if for_a_team else self._make(name)
        if for_a_team:
            host.peers, host.sample_bytes = self._made.__getitem__, _SAMPLE_BYTES
        return host

    @cached_property
    def _made(self) -> dict[str, SimHost]:
        return {name: self._make(name) for name in self.hosts}

    def _make(self, name: str) -> SimHost:
        number = self.hosts.index(name) + 1
        tray, parsed = f"tray{number:02}", [parse_injection(injection) for injection in self.injections]
        own = [
            f"{fault}@{part.removeprefix(f'{tray}/')}:{size:f}"
            for fault, part, size in parsed
            if part.startswith(f"{tray}/") and fault in FAULTS and (self.blips or fault != "nvlink-blip")
        ]
        replaced = [part.removeprefix(f"{tray}/") for part in self.replaced if part.startswith(f"{tray}/")]
        replaced += [f"gpu{index}" for index in range(platform_named(self.platform).gpus) if tray in self.replaced]
        host = SimHost(
            self.platform, name, injections=own, replaced=replaced, seed=self.seed, place=Place(self.name, number)
        )
        for fault, part, size in parsed:
            if fault in RACK_FAULTS:
                chance = random.Random(number_from(name, part, self.seed))
                for (index, link), path in self._paths(host).items():
                    if part in path and chance.random() < RACK_FAULTS[fault][1] * size:
                        nvlink_marginal(host.gpus[index], link, chance.uniform(0.3, 1))
        return host

    def _paths(self, host: SimHost) -> dict[tuple[int, int], tuple[str, ...]]:
        platform, tray = platform_named(self.platform), f"tray{host.place.tray:02}"
        return {
            (index, link): path_of(f"{tray}/{gpu.part}/link{link}", gpu.identity, platform.domain)
            for index, gpu in enumerate(host.gpus)
            for link in range(platform.links)
        }
