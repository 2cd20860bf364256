"""A record's arrival: which hosts it is about, and the events that it becomes for each."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from qualify.gate import parts
from qualify.gate.answers import Answer
from qualify.gate.docket import Docket
from qualify.gate.events import Kind, Placement, Ruling
from qualify.gate.evidence import Evidence, Failure, evidence_from_rack, evidence_of, is_supply_failure, share_of
from qualify.gate.policy import Repeats, covers, in_words
from qualify.gate.standing import Standing
from qualify.gate.submission import hosts_in
from qualify.model.findings import Action, Verdict
from qualify.model.record import RunRecord, Source

POLICY = "the policy"


class Submission(NamedTuple):
    """`texts` has, by run, the JSON of any record that came on one line, which saves writing it out again."""

    by: str
    records: Sequence[RunRecord]
    texts: Mapping[str, str] = {}


def is_welcome(record: RunRecord, *, drill: bool) -> bool:
    return drill or all(each.source is not Source.SIMULATED for each in (record, *record.hosts))


def take(docket: Docket, submissions: Sequence[Submission]) -> list[list[Answer]]:
    """The answers for each submission. What they all need is read, and their records are written, in one go."""
    everything = [each for sent in submissions for record in sent.records for each in (record, *record.hosts)]
    docket.load(hosts_in(everything))
    parts.load(docket, [gpu.uuid for record in everything for gpu in record.gpus if gpu.uuid])
    known = set(docket.ledger.known_runs(record.run_id for record in everything))
    new: list[tuple[RunRecord, str | None]] = []

    def answers_to(record: RunRecord, text: str | None) -> list[Answer]:
        if not is_welcome(record, drill=docket.terms.drill):
            why = "a production gate takes no simulated record; a gate made with `init --drill` does"
            return [docket.answer(record.host, why, refused=True)]
        if record.run_id in known:
            why = f"run {record.run_id} is already known, and changes nothing"
            return [docket.answer(record.host, why, known=True)]
        new.extend([(record, text), *((own, None) for own in record.hosts)])
        known.update(each.run_id for each in (record, *record.hosts))
        return _judge(docket, record)

    answers = []
    for by, records, texts in submissions:
        docket.by = by
        answers.append([answer for record in records for answer in answers_to(record, texts.get(record.run_id))])
    docket.ledger.add_records(new)
    return answers


def _judge(docket: Docket, record: RunRecord) -> list[Answer]:
    hosts = [tray.host for tray in record.trays] or [record.host]
    in_service = 2 * sum(docket[host].placement is Placement.SERVING for host in hosts) > len(hosts)
    if supplies := [f"{f.code} on {f.part}" for f in record.findings if is_supply_failure(f)] if in_service else []:
        docket.note("alert", f"{record.host} stays at work with a failed supply or pump: {', '.join(supplies)}")
    answers = []
    domain: Ruling | None = None
    for share, evidence in list(_shares(docket, record, in_service)):
        host = share.host
        evidence = _with_token(docket, share, _with_persistent_links(docket, host, evidence))
        # A domain is drained or spared as one: half of it would be of no use.
        asked = domain if evidence.domain_failed and docket[host].placement is Placement.SERVING else None
        answer, said = _file(docket, share, evidence, asked)
        answers.append(answer)
        domain = domain or (said if evidence.domain_failed else None)
    return answers


def _shares(docket: Docket, record: RunRecord, in_service: bool) -> Iterator[tuple[RunRecord, Evidence]]:
    """The hosts that a record is about. An absent one is touched only by what it says of the whole domain."""
    if record.scope == "node":
        yield record, evidence_of(record, docket[record.host].waivers_at(docket.now), in_service=in_service)
    for tray in record.trays:
        standing, share = docket[tray.host], share_of(record, tray)
        at_work = in_service or standing.placement is Placement.SERVING
        evidence = evidence_from_rack(record, tray, share, standing.waivers_at(docket.now), in_service=at_work)
        if tray.state != "absent" or evidence.domain_failed or (evidence.domain_passed and standing.needs_rack):
            yield share, evidence


def _with_token(docket: Docket, share: RunRecord, evidence: Evidence) -> Evidence:
    if share.run_token is None:
        return evidence
    token_at = docket.ledger.run_token_at(share.run_token, share.host)
    return evidence.model_copy(update={"token_at": token_at, "bad_token": token_at is None})


def _with_persistent_links(docket: Docket, host: str, evidence: Evidence) -> Evidence:
    """A link that is transient again and again fails the host, as one does whose errors return within a run."""
    standing, rule = docket[host], docket.terms.policy.transient_links
    links = tuple(
        Failure(code="nvlink-persistent", part=link, action=Action.RESEAT)
        for link in evidence.transient_links
        if _count([*standing.transient_at.get(link, ()), docket.now], rule, docket.now) >= rule.count
    )
    if not links:
        return evidence
    if links[0].code in standing.waivers_at(docket.now):
        return evidence.model_copy(update={"waived": (*evidence.waived, *links)})
    return evidence.model_copy(update={"verdict": Verdict.FAIL, "failures": (*evidence.failures, *links)})


def _file(docket: Docket, share: RunRecord, evidence: Evidence, domain: Ruling | None) -> tuple[Answer, Ruling | None]:
    """Also gives what the breaker said. `domain` is what it has already said of a failure that this host shares."""
    host, standing = share.host, docket[share.host]
    identity, was_failed, run_id = standing.identity, standing.needs_repair, evidence.run_id
    reason = f"{evidence.source} {evidence.plan} run: {evidence.verdict}"
    reason += f": {', '.join(map(str, evidence.failures))}" if evidence.failures else ""
    reason += f"; waived: {', '.join(f'{f.code} on {f.part}' for f in evidence.waived)}" if evidence.waived else ""
    messages, said = [reason], None
    # A new host that fails a long run is being accepted, and was at work nowhere.
    accepting = standing.placement is Placement.NEW and covers(evidence.plan, "health")
    if evidence.verdict is Verdict.FAIL and not accepting:
        said = domain or docket.ask_breaker(host, reason)
    is_past, had = identity.is_past(evidence), set(identity.gpus.values())
    if (differences := identity.differences(evidence)) and not is_past:
        # Dated just before the run that shows it, which can then qualify the host, unless a later run disagrees.
        shown_at = docket.now if identity.is_older(evidence) else min(docket.now, evidence.began_at)
        messages.append(change := f"change: {'; '.join(differences)}")
        asked = said or (None if standing.placement is Placement.NEW else docket.ask_breaker(host, change))
        just_before = shown_at - timedelta(microseconds=1)
        docket.add(host, Kind.CHANGE, change, run_id=run_id, effective_at=just_before, breaker=asked)
    docket.add(host, Kind.RECORD, reason, run_id=run_id, evidence=evidence, breaker=said)
    if not is_past:
        parts.sight(docket, share, had, evidence.likely_start(docket.now))
    parts.blame(docket, share, evidence)
    _escalate(docket, host, standing, evidence, was_failed)
    if standing.reason not in messages and standing.barrier and standing.barrier[0] == docket.now:
        messages.append(standing.reason)
    if standing.placement is Placement.SPARED:
        messages.append("the breaker is open, so it is not drained")
    return docket.answer(host, "; ".join(messages)), said


def _escalate(docket: Docket, host: str, standing: Standing, evidence: Evidence, was_failed: bool) -> None:
    policy = docket.terms.policy
    if evidence.verdict is Verdict.FAIL and not was_failed:
        rule = policy.failures
        count = _count(standing.failed_at, rule, docket.now)
        due, what = count >= rule.count, f"it has failed {count} times"
    elif evidence.verdict is Verdict.INCOMPLETE:
        rule = policy.incomplete
        count = _count(standing.incomplete_streaks.get(evidence.plan, ()), rule, docket.now)
        due, what = count == rule.count, f"{count} {evidence.plan} runs in a row were incomplete"
    else:
        return
    if due:
        why = f"{what} within {in_words(rule.within)}"
        docket.note("alert", f"{host}: {why}{'; it is held for a person' * (rule.then == 'hold')}", host)
        if rule.then == "hold":
            docket.add(host, Kind.HOLD, why, by=POLICY, breaker=docket.ask_breaker(host, why))


def _count(times: Sequence[datetime], rule: Repeats, now: datetime) -> int:
    return sum(now - moment < rule.within for moment in times)
