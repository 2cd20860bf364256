"""Values, limits and verdicts in words, the same on a terminal and on a page."""

from qualify.model.findings import Action, Verdict
from qualify.model.parts import device_of
from qualify.model.record import Measurement, Outcome, RunRecord, Source, Value

_MEANINGS = {
    Verdict.PASS: "No check found a fault.",
    Verdict.WARN: "Fit for work, with something to watch.",
    Verdict.FAIL: "Not fit for work.",
    Verdict.INCOMPLETE: "Not shown to be fit for work: the run could not do all that it should.",
}
SOURCE_NOTICES = {
    Source.SIMULATED: "Simulated: every figure comes from a model, and none from real hardware.",
    Source.REPLAY: "Replayed from a capture: readings only, with no load.",
}


def meaning(record: RunRecord) -> str:
    return _MEANINGS[record.worst_verdict]


def part_to_touch(part: str, action: Action) -> str:
    """Nobody replaces an SM."""
    return device_of(part) if action is Action.REPLACE else part


def printable(text: str) -> str:
    """Text from a device or a user, with nothing left that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_value(value: Value, unit: str = "") -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or isinstance(value, str):
        return value or ""
    if unit == "share":
        return f"{value:z.1%}"
    number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{number} {unit}".rstrip()


def format_limits(measurement: Measurement) -> str:
    """Such as `≥ 4,500 GB/s` or `≤ 10.0%; warn above 5.0%`."""
    m = measurement
    if isinstance(m.value, bool):
        must = [f"must be {word}" for word, bound in (("yes", m.at_least), ("no", m.at_most)) if bound is not None]
        should = [
            f"should be {word}" for word, bound in (("yes", m.warn_below), ("no", m.warn_above)) if bound is not None
        ]
        return (must or should or [""])[0]
    if m.at_least is not None and m.at_least == m.at_most:
        return f"= {format_value(m.at_least, m.unit)}"
    bounds = (("≥", m.at_least), ("≤", m.at_most), ("warn below", m.warn_below), ("warn above", m.warn_above))
    return "; ".join(f"{words} {format_value(bound, m.unit)}" for words, bound in bounds if bound is not None)


def obstacles(record: RunRecord) -> list[str]:
    """What kept the run from doing all that it should, apart from what its findings already say."""
    reasons = [record.unfinished] if record.unfinished else []
    reasons += [check.reason for check in record.checks if check.outcome is Outcome.ERROR and check.reason]
    if all(check.outcome is Outcome.SKIPPED for check in record.checks) and not reasons:
        reasons.append("no check had anything to read")
    codes = {finding.code for finding in record.findings}
    return [reason for reason in dict.fromkeys(reasons) if not codes.issuperset(reason.split("; "))]


def uncovered(record: RunRecord, most_named: int = 1000) -> list[str]:
    """The record's gaps, with the checks grouped by why they did not run."""
    reasons = {f"check {check.name}": check.reason for check in record.checks}
    checks: dict[str, list[str]] = {}
    others = []
    for gap in record.gaps:
        if gap.startswith("check "):
            checks.setdefault(reasons.get(gap) or "not run in full", []).append(gap.removeprefix("check "))
        else:
            others.append(gap)
    lines = [
        f"{', '.join(names) if len(names) <= most_named else f'{len(names)} checks'}: {reason}"
        for reason, names in checks.items()
    ]
    return [*lines, ", ".join(others)] if others else lines


def skipped(record: RunRecord) -> list[str]:
    """The checks that did not run and are no gap, grouped by why."""
    gaps, checks = set(record.gaps), dict[str, list[str]]()
    for check in record.checks:
        if check.outcome is Outcome.SKIPPED and f"check {check.name}" not in gaps:
            checks.setdefault(check.reason or "skipped", []).append(check.name)
    return [f"{', '.join(names)}: {reason}" for reason, names in checks.items()]
