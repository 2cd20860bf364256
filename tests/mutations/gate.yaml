# Each change is [old, new]. The numbers are those of the rules in docs/gate.md.
- file: qualify/gate/standing.py
  tests: &rules tests/gate/test_rules.py tests/gate/test_racks.py tests/gate/test_policy.py tests/gate/test_odd_records.py
  changes:
    1 a host that was never seen is in the pool: ["state: State = State.QUARANTINED", "state: State = State.RELEASED"]
    2 a failure does not quarantine: ["            self._fail(evidence, event)", "            pass"]
    2 an incomplete run quarantines: ["if evidence.verdict is Verdict.FAIL:", "if evidence.verdict.exit_code:"]
    2 a failure is dated by its start: ["barrier = (event.effective_at or event.at, ", "barrier = (event.evidence.started_at if event.evidence else event.effective_at or event.at, "]
    2 a rack's record from before the repair clears the domain: ["(repaired and evidence.domain_passed and trusted)", "(evidence.domain_passed and trusted)"]
    2 a replayed rack's record clears the domain: ["evidence.domain_passed and trusted", "evidence.domain_passed"]
    3 a pass from a fast clock outlives a later hold: ["if each.evidence.began_at <= barrier[0]]", "]"]
    4 no GPU is marked for replacement: ["self.condemned[uuid] = part", "pass"]
    5 a repair does not quarantine: ['self._quarantine(event, event.kind, [f"repair:{event.action}"])', "pass"]
    7 a failure ends a retirement: ["if self.state is not State.RETIRED:", "if True:"]
- file: qualify/gate/rules.py
  tests: *rules
  changes:
    2 a failed domain needs no rack's record: ["if standing.needs_rack:", "if False:"]
    3 a record with gaps releases: ["if evidence.gaps:", "if False:"]
    3 any plan releases: [" if covers(each.evidence.plan, plan))", ")"]
    3 any profile releases: ["if policy.profiles and ", "if False and "]
    3 any manifest releases: ["if policy.manifests and ", "if False and "]
    3 a pass never grows old: [">= policy.max_age:", ">= 2 * policy.max_age:"]
    3 a pass from before a hold releases: ["if standing.barrier and ", "if False and "]
    3 a later incomplete run is ignored: ["at >= candidate.start for", "False for"]
    3 since may hide anything: ["if evidence.since and ", "if False and "]
    3 a record from the future releases: ["if evidence.started_at + lasted > arrived_at + CLOCK_SLACK:", "if False:"]
    3 another host's token releases: ["if evidence.bad_token:", "if False:"]
    3 a run may be older than its token: ["if evidence.began_at + lasted > arrived_at + CLOCK_SLACK:", "if False:"]
    3 a waiver never ends: ["if failure.code not in standing.waivers_at(now)]", "if False]"]
    4 running again until it is green releases: ["if standing.needs_repair:", "if False:"]
    4 a GPU marked for replacement may stay: ["if uuid in each.evidence.gpus.values()]", "if False]"]
    5 a pass of former parts releases: ["if differences := standing.identity.differences(evidence):", "if differences := []:"]
    6 a replayed record releases: ["if evidence.source is Source.REPLAY:", "if False:"]
    7 a pass ends a retirement: ["if standing.state is State.RETIRED:", "if False:"]
- file: qualify/gate/evidence.py
  tests: *rules
  changes:
    2 a tray's failure touches every tray: ["tray_of(part) == tray.part", "tray_of(part) is not None"]
    2 a switch's failure does not fail the domain: ["any(_serves_all(failure.part) for failure in evidence.failures)", "False"]
    2 a failed supply drains a rack in service: ["(in_service and is_supply_failure(finding))", "False"]
    2 a failed supply does not block acceptance: ["(in_service and is_supply_failure(finding))", "is_supply_failure(finding)"]
    2 a few trays clear a domain: [" and 2 * present > len(rack.trays)", ""]
    2 a short rack's run clears a domain: ['"domain_passed": thorough and ', '"domain_passed": ']
    3 a leak can be waived: ['not (is_leak(code) or "wrong"', 'not ("wrong"']
    3 a wrong result can be waived: [' or "wrong" in code.split("-")', ""]
- file: qualify/gate/identity.py
  tests: *rules
  changes:
    5 another GPU is no change: ["if self.gpus.get(place, uuid) != uuid or (self.gpus and uuid not in self.gpus.values())", "if False"]
    5 other firmware is no change: ["if self.firmware.get(component, version) != version", "if False"]
- file: qualify/gate/intake.py
  tests: *rules
  changes:
    5 the record that shows a change cannot qualify: ["effective_at=just_before", "effective_at=docket.now"]
    6 a production gate takes simulated records: ["return drill or all(", "return True or all("]
    7 a known run is taken again: ["if record.run_id in known:", "if False:"]
- file: qualify/gate/keeper.py
  tests: *rules
  changes:
    7 submit lifts a person's hold: ["if standing.holds and not lift_holds:", "if False:"]
    7 a repeated hold is filed again: ["if any(each.reason == reason and ", "if any(False and "]
    8 an override looks like a release: ["docket.add(host, Kind.OVERRIDE, ", "docket.add(host, Kind.RELEASE, "]
- file: qualify/gate/migrations/versions/0002_fleet_tables.py
  tests: tests/gate/test_commands.py -k append_only
  changes:
    8 PostgreSQL's history can be deleted: ["BEFORE UPDATE OR DELETE OR TRUNCATE", "BEFORE UPDATE OR TRUNCATE"]
- file: qualify/gate/migrations/versions/0001_first_tables.py
  tests: tests/gate/test_commands.py -k append_only
  changes:
    8 SQLite's history can be rewritten: ["SELECT RAISE(ABORT, 'the history is append-only')", "SELECT 1"]
