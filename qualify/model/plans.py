"""The plans: how much load each applies, and which checks it cannot do without."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

_READINGS = (
    "driver_answers",
    "every_gpu_is_present",
    "gpus_are_the_expected_model",
    "no_one_else_uses_the_gpu",
    "mig_is_off",
    "power_limit_is_as_expected",
    "ecc_has_no_uncorrectable_errors",
    "memory_needs_no_repair",
    "driver_asks_for_no_recovery",
    "pcie_link_is_full_width",
    "clocks_are_not_held_back",
    "temperatures_have_margin",
    "coolant_does_not_leak",
    "nvlinks_are_up",
    "fabric_is_healthy",
    "rdma_ports_are_up",
    "each_gpu_has_a_nic_near",
    "kernel_log_is_clean",
    "firmware_matches_the_manifest",
    "like_parts_have_like_firmware",
    "bmcs_answer",
    "equipment_does_not_leak",
    "power_supplies_are_healthy",
    "power_is_redundant",
    "batteries_are_healthy",
    "cooling_equipment_is_healthy",
    "switches_are_healthy",
)
_PREJOB = (
    *_READINGS,
    "every_sm_knows_the_answers",
    "gemm_results_are_right",
    "gemm_runs_at_full_speed",
    "every_gpu_pair_carries_data",
    "every_nvlink_runs_clean",
    "hbm_holds_every_pattern",
    "hbm_runs_at_full_speed",
    "load_caused_no_slowdown",
    "load_added_no_errors",
    "host_memory_logged_no_errors",
    "pcie_logged_no_errors",
    "rdma_ports_stayed_clean",
    "load_stayed_within_budget",
)
_HEALTH = (
    *_PREJOB,
    "host_link_is_fast_and_true",
    "host_memory_holds_every_pattern",
    "storage_returns_a_checkpoint",
    "every_sm_knows_the_answers_when_hot",
    "power_follows_the_steps",
    "power_edges_do_no_harm",
    "heat_leaves_each_gpu",
    "host_is_cooled_as_rated",
    "coolant_flows_under_load",
    "supplies_hold_under_load",
    "draw_is_accounted_for",
    "coolant_carries_the_heat",
)


class Phase(StrEnum):
    """In the order that they run. Each is also the name of the fixture that gives its results."""

    HOST_LINK = "host_link"
    COLD_SMS = "cold_sms"
    HOST_MEMORY = "host_memory"
    STORAGE = "storage"
    BURN = "burn"
    HOT_SMS = "hot_sms"
    PAIRS = "pairs"
    SCRUB = "scrub"
    CYCLING = "cycling"
    STEPS = "steps"


@dataclass(frozen=True)
class Plan:
    """`phases` gives each one's seconds under load. One with none makes a single pass, however long the run.

    For `retention_share` of the scrub's time, memory is left alone, to see if it keeps what it holds.
    """

    name: str
    checks: tuple[str, ...]
    phases: Mapping[Phase, float] = field(default_factory=dict)
    patterns: tuple[str, ...] = ()
    retention_share: float = 0
    every_format: bool = True

    @property
    def duration_s(self) -> float:
        return sum(self.phases.values())

    @property
    def has_load(self) -> bool:
        return bool(self.phases)

    def divide(self, duration_s: float) -> dict[Phase, float]:
        return {phase: duration_s * seconds / self.duration_s for phase, seconds in self.phases.items()}


_ALL_PATTERNS = ("own-address", "moving-inversions", "walking-bits", "random")
_PREJOB_S = {Phase.COLD_SMS: 0, Phase.BURN: 1.5, Phase.PAIRS: 0, Phase.SCRUB: 0.5}
_HEALTH_S = {
    Phase.HOST_LINK: 4,
    Phase.COLD_SMS: 1,
    Phase.HOST_MEMORY: 10,
    Phase.STORAGE: 0,
    Phase.BURN: 40,
    Phase.HOT_SMS: 6,
    Phase.PAIRS: 10,
    Phase.SCRUB: 34,
    Phase.STEPS: 65,
}
_BURN_IN_S = {
    Phase.HOST_LINK: 115,
    Phase.COLD_SMS: 180,
    Phase.HOST_MEMORY: 1200,
    Phase.STORAGE: 0,
    Phase.BURN: 3000,
    Phase.HOT_SMS: 900,
    Phase.PAIRS: 600,
    Phase.SCRUB: 4800,
    Phase.CYCLING: 2160,
    Phase.STEPS: 1445,
}

PLANS = {
    plan.name: plan
    for plan in (
        Plan("inventory", _READINGS),
        Plan("prejob", _PREJOB, _PREJOB_S, ("own-address", "random"), every_format=False),
        Plan("health", _HEALTH, _HEALTH_S, _ALL_PATTERNS),
        Plan("burn-in", (*_HEALTH, "results_survive_thermal_cycling"), _BURN_IN_S, _ALL_PATTERNS, retention_share=0.5),
    )
}
