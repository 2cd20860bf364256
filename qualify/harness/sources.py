"""Opens what is behind the seam. Nothing else in the harness knows which kind of host it has."""

from qualify.harness.options import RunOptions
from qualify.hosts import Host
from qualify.hosts.live import LiveHost
from qualify.hosts.replay import ReplayHost
from qualify.model.profile import Deadlines
from qualify.sim.host import SimHost


def open_host(options: RunOptions, deadlines: Deadlines) -> Host:
    if options.open_host:
        return options.open_host(deadlines)
    if options.simulate:
        return SimHost(
            options.simulate, options.host, injections=options.inject, replaced=options.replaced, seed=options.seed
        )
    return ReplayHost(options.replay) if options.replay else LiveHost(deadlines)
