"""The gate's rules hold, whatever happens in whatever order: a state machine against a model of its own."""

import itertools
from contextlib import closing
from dataclasses import dataclass, field
from datetime import timedelta

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from qualify.gate.standing import Standing
from qualify.model.findings import Action
from tests.gate.bench import Bench

HOUR, EXAMPLES = timedelta(hours=1), 30
HOSTS = st.sampled_from([0, 0, 0, 1])
# What may be wrong with a run. A good one is the likeliest, so that hosts do get released.
FLAWS = {
    "none": {},
    "short": {"plan": "health"},
    "partial": {"whole": False},
    "replayed": {"source": "replay"},
    "incomplete": {"verdict": "incomplete"},
    "fails": {"verdict": "fail"},
    "condemns": {"verdict": "fail", "action": "replace"},
}


@dataclass
class Host:
    """The rules as they are written, kept apart from the gate's way of applying them."""

    name: str
    gpu: str
    state: str = "quarantined"
    seen_gpu: str | None = None
    last_event_at: object = None
    unrepaired: bool = False
    tickets: list = field(default_factory=list)
    condemned: set = field(default_factory=set)
    passes: list = field(default_factory=list)
    incompletes: list = field(default_factory=list)

    def quarantine(self, at):
        self.last_event_at = max(self.last_event_at or at, at)
        self.state = "retired" if self.state == "retired" else "quarantined"

    def qualifies(self, now):
        starts = [
            run.started_at
            for run in self.passes
            if (not self.last_event_at or run.started_at > self.last_event_at)
            and now - run.started_at < 72 * HOUR
            and run.gpus[1].uuid not in self.condemned
            and run.gpus[1].uuid == self.seen_gpu
            and not any(later > run.started_at for later in self.incompletes)
        ]
        return bool(starts) and self.state != "retired" and not self.unrepaired

    def release(self):
        self.state, self.tickets = "released", []


class Fleet(RuleBasedStateMachine):
    def __init__(self, bench, names, tally):
        super().__init__()
        self.bench, self.gate, self.names, self.tally = bench, bench.gate, names, tally
        self.hosts = [Host(f"host{next(names)}", f"GPU-{next(names)}") for _ in range(2)]
        self.late, self.sent = [], []

    def run(self, host, flaw):
        return self.bench.run(host=host.name, uuids=(f"{host.name}-a", host.gpu), **FLAWS[flaw])

    def send(self, host, record, release):
        self.bench.submit(record, release=release)
        gpu, now = record.gpus[1].uuid, self.bench.now
        if record not in self.sent:
            self.sent.append(record)
            if host.seen_gpu not in (None, gpu):
                host.quarantine(record.started_at - timedelta(microseconds=1))
            host.seen_gpu = gpu
            if record.verdict == "fail":
                host.quarantine(now)
                host.unrepaired = True
                host.condemned |= {gpu} if record.findings[0].action == "replace" else set()
            elif record.verdict == "incomplete":
                host.incompletes.append(record.started_at)
            elif (record.plan, record.whole, record.source) == ("burn-in", True, "live"):
                host.passes.append(record)
        if release and host.qualifies(now) and not host.tickets:
            self.tally["released"] += host.state != "released"
            host.release()

    @rule(n=HOSTS, flaw=st.sampled_from(list(FLAWS)), release=st.booleans())
    def check(self, n, flaw, release):
        self.send(self.hosts[n], self.run(self.hosts[n], flaw), release)

    @rule(n=HOSTS, repair=st.booleans())
    def requalify(self, n, repair):
        if repair:
            self.repair(n)
        self.check(n, "none", True)

    @rule(n=HOSTS, flaw=st.sampled_from(list(FLAWS)))
    def run_and_keep_the_record(self, n, flaw):
        self.late.append((self.hosts[n], self.run(self.hosts[n], flaw)))

    @precondition(lambda self: self.late)
    @rule(release=st.booleans(), keep=st.booleans())
    def send_late_and_perhaps_twice(self, release, keep):
        self.send(*(self.late[-1] if keep else self.late.pop()), release)

    @precondition(lambda self: not self.late)
    @rule(n=HOSTS)
    def swap_a_gpu_and_tell_nobody(self, n):
        self.hosts[n].gpu = f"GPU-{next(self.names)}"

    @rule(n=HOSTS)
    def repair(self, n):
        self.hosts[n].quarantine(self.bench.tick())
        self.hosts[n].unrepaired = False
        self.gate.repair([self.hosts[n].name], Action.NONE)

    @rule(n=HOSTS, ticket=st.sampled_from("AB"))
    def hold(self, n, ticket):
        host, now = self.hosts[n], self.bench.tick()
        self.gate.quarantine([host.name], "held", ticket)
        if ticket not in host.tickets:
            host.quarantine(now)
            host.tickets.append(ticket)

    @rule(n=HOSTS, ticket=st.sampled_from([None, "A"]))
    def release(self, n, ticket):
        host, now = self.hosts[n], self.bench.tick()
        (answer,) = self.gate.release([host.name], ticket=ticket)
        if host.qualifies(now) and (not ticket or set(host.tickets) <= {ticket}):
            host.release()
        assert answer.refused == (host.state != "released")

    @rule(n=HOSTS, retire=st.booleans())
    def retire_or_override(self, n, retire):
        host, now = self.hosts[n], self.bench.tick()
        (self.gate.retire if retire else self.gate.override)([host.name], "because")
        if not retire:
            host.release()
        elif host.state != "retired":
            host.quarantine(now)
            host.state = "retired"

    @rule(hours=st.sampled_from([30, 70]))
    def wait(self, hours):
        self.bench.tick(hours * HOUR)

    @invariant()
    def each_host_is_where_the_rules_put_it(self):
        for host, status in zip(self.hosts, self.gate.status([host.name for host in self.hosts]), strict=True):
            assert (status.state, status.placement == "serving") == (host.state, host.state == "released")
            if host.state != "released":
                assert (status.waiting_for == "release") == host.qualifies(self.bench.now), status

    def teardown(self):
        with self.gate.store.reading() as ledger:
            for name, kept in ledger.standings([host.name for host in self.hosts]).items():
                assert kept == Standing.after(ledger.history(name)), "the kept standing follows from the history"


def test_the_rules_hold_in_any_order(where):
    bench, names, tally = Bench(where), itertools.count(), {"released": 0}
    with closing(bench.gate.store):
        limits = settings(max_examples=EXAMPLES, stateful_step_count=30, suppress_health_check=list(HealthCheck))
        run_state_machine_as_test(lambda: Fleet(bench, names, tally), settings=limits)
    assert tally["released"] > 10, "or it proves little"
