"""The power budgets of a run, and what stepping a whole rack in phase requires."""

from qualify.harness.options import RunOptions
from qualify.harness.subject import HostUnderTest
from qualify.load.governor import Budget
from qualify.model.errors import InputError
from qualify.model.readings import Missing, known


def budgets_for(host: HostUnderTest, options: RunOptions) -> list[Budget]:
    """An option outranks the profile. The rack's draw is worked out as if all of its hosts did what this one does."""
    profile, limits, budgets = host.profile, host.profile.limits.power, []
    if host_w := options.power_budget_w or (limits.host_budget_w and limits.host_budget_w.value):
        budgets.append(Budget(f"the host's budget of {host_w:,.0f} W", host_w))
    if rack_w := options.rack_budget_w or (limits.rack_budget_w and limits.rack_budget_w.value):
        if profile.rack is None:
            raise InputError(f"a rack budget needs `rack`, with `hosts` and `power_w`, which {profile.name} lacks")
        gpus_w = sum(known(gpu.power.default_limit_w) or 0 for gpu in host.before.gpus)
        rest_w = max(0, profile.rack.power_w.value - profile.rack.hosts * gpus_w)
        budgets.append(Budget(f"the rack's budget of {rack_w:,.0f} W", rack_w, profile.rack.hosts, rest_w))
    if options.steps_at and not rack_w:
        raise InputError("--steps-at swings the power of a whole rack, and needs --rack-budget")
    blind = profile.cooling == "liquid" and isinstance(host.before.coolant.leak, Missing)
    if options.steps_at and blind and not options.leak_waiver:
        raise InputError("--steps-at needs a leak detector that can be read, or --leak-waiver with a reason")
    return budgets
