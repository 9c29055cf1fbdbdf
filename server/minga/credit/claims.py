"""Credit by peak FLOP count (PFC): what the devices could have done in the time that a task took.

That figure is scaled so that versions, and then hosts, claim alike for the same job.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from minga.credit.averages import FOR_HOST, FOR_VERSION, Average
from minga.credit.records import MIN_HOST_SAMPLES, TrackRecord
from minga.credit.scales import MIN_VERSION_SAMPLES, VersionStats
from minga.units import DAY

CREDIT_PER_FLOP = 200 / (DAY * 1e9)
MAX_CREDIT = 73_000_000
MAX_HOST_SCALE = 10
UNMEASURED_BENCHMARK, ASSUMED_BENCHMARK = 1e9, 4.3e9
SHORTEST_TIME = 0.5
"""Clients report 0 for a task of under a second."""


@dataclass(frozen=True, slots=True)
class Effort:
    """What one task took."""

    estimate: float
    """The job's declared FLOPs."""
    peak_flops: float
    cpus: float
    elapsed_time: float
    cpu_time: float
    turnaround: float

    @property
    def seconds(self) -> float:
        claimed = max(self.elapsed_time, self.cpu_time / max(1.0, self.cpus)) or SHORTEST_TIME
        return max(0.0, min(claimed, self.turnaround))

    @property
    def is_outlier(self) -> bool:
        return self.peak_flops == UNMEASURED_BENCHMARK

    @property
    def raw_pfc(self) -> float:
        return self.seconds * (ASSUMED_BENCHMARK if self.is_outlier else self.peak_flops)


class Claim(NamedTuple):
    flops: float
    is_normal: bool
    """Scaled for both its version and its host."""


def claim(effort: Effort, version: VersionStats, host: Average, min_avg_pfc: float) -> Claim:
    knows_host = host.samples >= MIN_HOST_SAMPLES
    if version.is_anonymous:
        # Until the host is known, neither idle time nor a large estimate may buy credit alone.
        unscaled = min(effort.raw_pfc, effort.estimate * min_avg_pfc)
        return Claim(effort.raw_pfc * min_avg_pfc / host.mean if knows_host else unscaled, False)
    flops = effort.raw_pfc * (version.scale or 1)
    if knows_host and version.pfc.samples >= MIN_VERSION_SAMPLES:
        return Claim(flops * min(MAX_HOST_SCALE, version.pfc.mean / host.mean), bool(version.scale))
    return Claim(flops, False)


def learn(effort: Effort, version: VersionStats, record: TrackRecord) -> None:
    """Add a valid task to the averages, after its claim has been made."""
    if effort.seconds:
        record.pace = record.pace.add(effort.seconds / effort.estimate, FOR_HOST)
    sample = effort.raw_pfc / effort.estimate
    if not effort.is_outlier and 1e-4 <= sample <= 1e4:
        record.pfc = record.pfc.add(sample, FOR_HOST)
        if not version.is_anonymous:
            version.pfc = version.pfc.add(sample, FOR_VERSION)


def job_credit(claims: Sequence[Claim], anchor: float) -> float:
    """What each valid task gets. Claims near the anchor, the expected figure, weigh most."""
    sane = [claim for claim in claims if claim.flops * CREDIT_PER_FLOP <= MAX_CREDIT]
    normal = [claim.flops for claim in sane if claim.is_normal]
    counted = normal if len(normal) > 1 else normal + [claim.flops for claim in sane] or [anchor]
    weights = [1 / (0.1 * anchor + abs(anchor - flops)) for flops in counted]
    mean = sum(flops * weight for flops, weight in zip(counted, weights, strict=True)) / sum(
        weights
    )
    return min(mean * CREDIT_PER_FLOP, MAX_CREDIT)
