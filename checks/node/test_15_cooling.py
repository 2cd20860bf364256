"""How heat leaves the GPUs. One that is off means its cold plate; all of them, the flow or the inlet."""

from statistics import median

from qualify.analysis.heat import Fit, above_siblings, over_rated
from qualify.harness.types import Burn, Gpu, Heat, Host, Limits, Loads, Measure, Sheet
from qualify.model.parts import COOLANT, HOST
from qualify.model.readings import Missing, difference

NOT_LOADED = Missing("absent", "no load was applied")


def test_results_survive_thermal_cycling(gpu: Gpu, cycling: Burn, loads: Loads, measure: Measure) -> None:
    """Products stay right while the GPU heats and cools, again and again."""
    result, seen = cycling[gpu], loads.cycled[gpu.part]
    wrong_words = result.wrong_known_words + result.wrong_words
    measure("wrong_words", wrong_words, at_most=0, code="gemm-wrong-results", evidence=result.first_errors)
    measure("cycles", len(result.digests))
    measure("swing_c", difference(seen.peak_core_c, seen.least_core_c), unit="C")


def test_heat_leaves_each_gpu(gpu: Gpu, host: Host, heat: Heat, loads: Loads, limits: Limits, sheet: Sheet) -> None:
    """The GPU's thermal resistance and time constant are like its siblings', and it sheds heat as it did before."""
    if isinstance(fit := heat.get(gpu.part, NOT_LOADED), Missing):
        sheet.without(fit)
    others = [theirs for sibling in host.siblings(gpu) if isinstance(theirs := heat.get(sibling.part), Fit)]
    in_air = host.profile.cooling == "air"
    limit = limits.air if in_air else limits.liquid
    sheet.measure("resistance_k_w", fit.k_per_w, unit="K/W")
    sheet.measure("time_constant_s", fit.time_constant_s, unit="s")
    sheet.measure(
        "resistance_above_siblings",
        above_siblings(fit.least_k_per_w, [other.k_per_w for other in others], air_cooled=in_air),
        unit="share",
        # In air, a few GPUs cannot show what position alone accounts for.
        at_most=None if in_air and len(others) < 3 else limit.higher_fail,
        warn_above=limit.higher_warn,
        code="cold-plate",
    )
    now = {part: each.k_per_w for part, each in heat.items() if isinstance(each, Fit)} | {gpu.part: fit.least_k_per_w}
    if change := loads.past.change("heat_leaves_each_gpu", "resistance_k_w", now, gpu.part, rising=True):
        bounds = change.judged_by(limits.history.resistance)
        sheet.measure("resistance_above_before", change.share, **bounds, code="cold-plate")
    if len(others) > 1 and all(each.precise for each in (fit, *others)):
        shorter, longer = sorted((fit.time_constant_s, median(other.time_constant_s for other in others)))
        apart, most = longer / shorter - 1, limit.time_constant_warn
        sheet.measure("time_constant_apart_from_siblings", apart, unit="share", warn_above=most, code="cold-plate")


def test_host_is_cooled_as_rated(host: Host, heat: Heat, limits: Limits, sheet: Sheet) -> None:
    """The inlet is cool enough, and the best cooled GPU could hold its power limit even at the warmest inlet."""
    limit, part = limits.thermal, COOLANT if host.profile.cooling == "liquid" else HOST
    fits = [(gpu, fit) for gpu in host.gpus if isinstance(fit := heat.get(gpu.part), Fit)]
    if not fits:
        sheet.without(next((why for why in heat.values() if isinstance(why, Missing)), NOT_LOADED))
    best = min((fit for _, fit in fits), key=lambda fit: fit.inlet_c)
    sheet.measure(
        "fitted_inlet_c",
        best.inlet_c,
        unit="C",
        warn_above=limit.inlet_c if best.precise else None,
        code="inlet-hot",
        part=part,
    )
    if shares := [share for gpu, fit in fits if limit.inlet_c and (share := over_rated(fit, gpu, limit.inlet_c.value))]:
        alone = len(fits) == 1  # then its own cold plate is the likelier cause
        sheet.measure(
            "least_resistance_over_rated",
            min(shares),
            at_most=limit.over_rated_fail,
            warn_above=limit.over_rated_warn,
            code="cold-plate" if alone else "cooling-weak",
            part=fits[0][0].part if alone else part,
        )


def test_coolant_flows_under_load(heat: Heat, loads: Loads, limits: Limits, sheet: Sheet, measure: Measure) -> None:
    """Enough coolant flows for the power that the GPUs draw, and it comes in cool enough."""
    if not heat:
        sheet.without(NOT_LOADED)
    loop, limit = loads.stage.loop, limits.coolant
    bounds = {"at_least": limit.flow_l_min_kw_fail, "warn_below": limit.flow_l_min_kw_warn}
    measure("flow", loop.flow_l_min_kw, unit="L/min per kW", **bounds, code="coolant-flow", part=COOLANT)
    most = limits.thermal.inlet_c
    measure("peak_supply_c", loop.peak_supply_c, unit="C", warn_above=most, code="inlet-hot", part=COOLANT)
    measure("peak_return_c", loop.peak_return_c, unit="C", part=COOLANT)
    measure("least_pressure_kpa", loop.least_pressure_kpa, unit="kPa", part=COOLANT)
