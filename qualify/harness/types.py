"""The types of the fixtures, under the names that checks annotate them with."""

from collections.abc import Callable
from typing import TypeAlias

from qualify.analysis.extremes import Extremes
from qualify.analysis.heat import Fit
from qualify.harness.facility import FacilityUnderTest
from qualify.harness.loads import Loads
from qualify.harness.results import Results
from qualify.harness.sheet import Sheet
from qualify.harness.subject import HostUnderTest
from qualify.load.answers import AnswersResult
from qualify.load.burn import BurnResult
from qualify.load.host_link import LinkResult
from qualify.load.host_scrub import HostScrubResult
from qualify.load.peers import PairsResult
from qualify.load.scrub import ScrubResult
from qualify.load.steps import StepsResult
from qualify.load.storage import StorageResult
from qualify.model.profile import Limits, Ratings
from qualify.model.readings import GpuReading, Reading

__all__ = [
    "Answers",
    "Burn",
    "Extremes",
    "Facility",
    "Gpu",
    "Heat",
    "Host",
    "HostLink",
    "HostMemory",
    "Limits",
    "Loads",
    "Measure",
    "Pairs",
    "Ratings",
    "Scrub",
    "Sheet",
    "Steps",
    "Storage",
]

Host: TypeAlias = HostUnderTest
Facility: TypeAlias = FacilityUnderTest
Gpu: TypeAlias = GpuReading
Measure: TypeAlias = Callable[..., None]
Scrub: TypeAlias = Results[ScrubResult]
Burn: TypeAlias = Results[BurnResult]
Answers: TypeAlias = Results[AnswersResult]
Pairs: TypeAlias = Results[PairsResult]
Steps: TypeAlias = Results[StepsResult]
HostLink: TypeAlias = Results[LinkResult]
HostMemory: TypeAlias = HostScrubResult
Storage: TypeAlias = StorageResult
Heat: TypeAlias = dict[str, Reading[Fit]]
