"""Gathers what the checks noted into the run record."""

import uuid
from collections.abc import Iterable, Mapping
from datetime import datetime

from qualify import __version__
from qualify.analysis.catalogue import label, make_finding, subject_of
from qualify.analysis.causes import consolidate
from qualify.harness.checklist import Checklist
from qualify.harness.cut_short import notice
from qualify.harness.options import RunOptions
from qualify.harness.stage import Stage
from qualify.harness.subject import HostUnderTest
from qualify.load.messages import Trouble
from qualify.load.safety import because_of
from qualify.model.findings import Finding, Severity, verdict_of
from qualify.model.parts import pci_part
from qualify.model.readings import GpuReading, known
from qualify.model.record import (
    FORMAT_VERSION,
    ChangedLimit,
    Coverage,
    Firmware,
    Gpu,
    Outcome,
    RunRecord,
)
from qualify.profiles import changed_limits


class Recorder:
    def __init__(
        self, host: HostUnderTest, options: RunOptions, stage: Stage, started_at: datetime, started_s: float
    ) -> None:
        self.cut_short: list[RunRecord] = []
        self.run_id = str(uuid.uuid4())
        self._host, self._options, self._stage = host, options, stage
        self._started_at, self._started_s = started_at, started_s
        self.checklist = Checklist(host.plan.checks)

    def record(self, unfinished: str | None) -> RunRecord:
        host, alarms = self._host, self._stage.alarms
        unfinished = unfinished or (because_of(alarms).detail if alarms else None)
        checks = self.checklist.results()
        labels = {gpu.part: label(gpu) for gpu in host.before.gpus if gpu.part in host.selected}
        findings = consolidate([*self.checklist.findings, *self._alarms(), *map(notice, self.cut_short)], labels)
        outcomes = {check.outcome for check in checks}
        no_evidence = outcomes <= {Outcome.SKIPPED}
        record = RunRecord(
            format_version=FORMAT_VERSION,
            run_id=self.run_id,
            scope="node",
            source=host.hardware.source,
            host=host.name,
            plan=host.plan.name,
            profile=host.profile.name,
            profile_detected=host.profile_detected,
            started_at=self._started_at,
            duration_s=round(host.hardware.now_s() - self._started_s, 3),
            since=self._options.since,
            verdict=verdict_of(findings, incomplete=bool(unfinished) or Outcome.ERROR in outcomes or no_evidence),
            unfinished=unfinished,
            suite_version=__version__,
            run_token=self._options.run_token,
            job_id=self._options.job_id,
            platform=host.firmware.platform,
            driver=known(host.before.driver),
            firmware=host.firmware.inventory.components,
            manifest=host.firmware.use,
            equipment=host.facility.plant.equipment,
            gpus=tuple(map(identity_of, host.before.gpus)),
            checks=checks,
            findings=tuple(findings),
            coverage=self._coverage(),
            whole=False,
            telemetry=self._stage.trace.telemetry(),
            links=tuple(self._stage.links.reports()),
            cut_short=tuple(self.cut_short),
        )
        return record.model_copy(update={"whole": not record.gaps})

    def _alarms(self) -> list[Finding]:
        """What the safety watch stopped the load for is a finding, whichever checks were chosen."""
        return failures_of(self._stage.alarms, self._host.before.gpus)

    def _coverage(self) -> Coverage:
        host, census = self._host, self._host.census
        listed = [gpu.part for gpu in host.before.gpus]
        unlisted = [pci_part(slot) for slot in (*census.absent, *census.hidden)]
        unseen = [f"gpu{len(listed) + number}" for number in range(census.unaccounted)] if listed else []
        return Coverage(
            required_checks=self.checklist.required,
            covered_checks=self.checklist.covered,
            required_gpus=(*listed, *unlisted, *unseen),
            covered_gpus=tuple(part for part in listed if self.checklist.gpu_covered.get(part)),
            changed_limits=tuple(self._changes()),
        )

    def _changes(self) -> list[ChangedLimit]:
        host, options = self._host, self._options
        changes = changed_limits(host.profile) + stated_limits(options)
        if (used := options.expect_gpus) and used != (standard := host.standard_gpus):
            changes.append(ChangedLimit(name="expect_gpus", standard=standard, used=used, gap=used < standard))
        return changes


def failures_of(troubles: Mapping[str, Trouble], gpus: Iterable[GpuReading]) -> list[Finding]:
    by_part = {gpu.part: gpu for gpu in gpus}
    findings = [
        make_finding(trouble.code, Severity.FAIL, part, subject_of(part, by_part.get(part)), trouble.detail)
        for part, trouble in troubles.items()
        if trouble.code and trouble.failed
    ]
    return [finding.model_copy(update={"check": "safety_watch"}) for finding in findings]


def stated_limits(options: RunOptions) -> list[ChangedLimit]:
    changes = []
    if (used_s := options.duration_s) != (standard_s := options.plan.duration_s):
        changes.append(ChangedLimit(name="duration_s", standard=standard_s, used=used_s, gap=used_s < standard_s))
    for name in ("power_budget_w", "rack_budget_w", "leak_waiver"):
        if used := getattr(options, name):
            changes.append(ChangedLimit(name=name, standard=None, used=used))
    return changes


def identity_of(gpu: GpuReading) -> Gpu:
    return Gpu(
        part=gpu.part,
        name=known(gpu.name),
        uuid=known(gpu.uuid),
        serial=known(gpu.serial),
        pci=known(gpu.pci),
        module_id=known(gpu.module_id),
        tray_index=known(gpu.tray_index),
        memory_mib=known(gpu.memory_mib),
        power_limit_w=known(gpu.power.limit_w),
        firmware=Firmware(vbios=known(gpu.vbios), inforom=known(gpu.inforom), gsp=known(gpu.gsp)),
    )
