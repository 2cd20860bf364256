"""The tensor-core burn, which is also the thermal soak. It runs before the scrub, which then meets hot memory."""

from qualify.analysis.siblings import below_median, slower_by, vote
from qualify.harness import FAIL
from qualify.harness.types import Burn, Gpu, Limits, Loads, Measure, Ratings, Sheet
from qualify.model.readings import ABSENT, Missing, known


def test_gemm_results_are_right(gpu: Gpu, burn: Burn, sheet: Sheet) -> None:
    """Every product is the same, bit for bit, from pass to pass and from GPU to GPU, and a known one is exact."""
    result, wrong = burn[gpu], "gemm-wrong-results"
    sheet.measure("wrong_known_words", result.wrong_known_words, at_most=0, code=wrong, evidence=result.first_errors)
    sheet.measure("wrong_words", result.wrong_words, at_most=0, code=wrong, evidence=result.first_errors)
    sheet.measure("verified_work", result.verified_tflop, unit="TFLOP", at_least=1e-6, code="no-verified-work")
    # A sibling that has already shown itself wrong has no vote.
    voters = [other for other in burn.of_siblings(gpu) if other.setup == result.setup and not other.errors]
    votes = {
        vote(digest, [other.digests[inputs] for other in voters if inputs in other.digests])
        for inputs, digest in result.digests.items()
    }
    for name, speed in result.speeds.items():
        if isinstance(speed, Missing) and speed.kind == "error":
            sheet.cannot("load-unavailable", f"no {name}: {speed}")
    sheet.measure("gpus_compared", len(voters))
    if "outvoted" in votes:
        sheet.report(wrong, FAIL, "its products differ from those that its siblings agree on")
    elif "undecided" in votes and not result.errors:
        sheet.report("gemm-disagreement", FAIL)


def test_gemm_runs_at_full_speed(
    gpu: Gpu, burn: Burn, loads: Loads, ratings: Ratings, limits: Limits, measure: Measure
) -> None:
    """The verified burn is as fast as the GPU's rating and its past, and as its siblings in each format, for each clock
    cycle and for each watt.
    """
    result, rating = burn[gpu], ratings.gemm_tflop_s
    siblings = [other.speeds for other in burn.of_siblings(gpu) if other.setup == result.setup]
    bounds = {"at_most": limits.siblings.slower_fail, "warn_above": limits.siblings.slower_warn}
    main_speed = None
    for name, speed in result.speeds.items():
        floor = None if main_speed else limits.gemm.tflop_s
        measure(f"{name}_throughput", speed, unit="TFLOP/s", at_least=floor, code="gemm-slow")
        if not isinstance(speed, Missing):
            main_speed = main_speed or speed
            others = [theirs for speeds in siblings if (theirs := known(speeds.get(name, ABSENT)))]
            # The rating is for the main format, and the others are taken to keep their proportion to it.
            slower = slower_by(speed, others, rating.value * speed / main_speed if rating else None)
            measure(f"{name}_slower_than_siblings", slower, unit="share", **bounds, code="gemm-slow")
    speeds = {part: each.speed for part, each in burn.finished().items() if each.setup == result.setup}
    main = f"{next(iter(result.speeds))}_throughput"
    if change := loads.past.change("gemm_runs_at_full_speed", main, speeds, gpu.part):
        measure("slower_than_before", change.share, **change.judged_by(limits.history.speed), code="gemm-slow")
    judge_efficiency(gpu, speeds, loads, limits, measure)


def judge_efficiency(gpu: Gpu, speeds: dict[str, float], loads: Loads, limits: Limits, measure: Measure) -> None:
    """A GPU that is slow at its siblings' clock stalls, and one that is slow at their power wastes it."""
    limit, efforts = limits.siblings, loads.efforts
    for name, unit, spent, fail, warn in (
        ("clock", "GHz", {part: efforts[part].ghz for part in speeds}, limit.per_clock_fail, limit.per_clock_warn),
        ("watt", "kW", {part: efforts[part].kw for part in speeds}, None, limit.per_watt_warn),
    ):
        each = {part: speeds[part] / mean for part, mean in spent.items() if mean}
        if own := each.pop(gpu.part, None):
            measure(f"speed_per_{name}", own, unit=f"TFLOP/s per {unit}")
            lower, bounds = below_median(own, list(each.values())), {"at_most": fail, "warn_above": warn}
            measure(f"speed_per_{name}_below_siblings", lower, unit="share", **bounds, code="gemm-slow")
