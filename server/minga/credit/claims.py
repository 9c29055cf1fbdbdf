"""Credit by peak FLOP count (PFC): what the devices could have done in the time that a task took.

That figure is scaled so that versions, and then hosts, claim alike for the same job.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import sumprod
from typing import NamedTuple

from minga.apps.manifest import MAX_CREDIT
from minga.credit.averages import FOR_HOST, FOR_VERSION, Average
from minga.credit.records import MIN_HOST_SAMPLES, TrackRecord
from minga.credit.scales import GPU_EFFICIENCY, MIN_VERSION_SAMPLES, Norm, VersionStats
from minga.units import DAY

CREDIT_PER_FLOP = 200 / (DAY * 1e9)
MAX_SCALE = 10
UNMEASURED_BENCHMARK, ASSUMED_BENCHMARK = 1e9, 4.3e9
SHORTEST_TIME = 0.5
"""Clients report 0 for a task of under a second."""
IDLE_ALLOWANCE = 1.05


@dataclass(slots=True)
class Effort:
    """What one task took."""

    peak_flops: float
    cpus: float
    gpus: float
    elapsed_time: float
    cpu_time: float | None
    """None if the program has no way to report it."""
    turnaround: float
    is_outlier: bool = False
    """By the validator's word."""
    size: float | None = None
    """Its job's learned FLOPs. Only what dispatch goes by is measured against this."""

    @property
    def seconds(self) -> float:
        on_cpus = (self.cpu_time or 0) / max(1.0, self.cpus)
        return max(0.0, min(max(self.elapsed_time, on_cpus, SHORTEST_TIME), self.turnaround))

    @property
    def busy_seconds(self) -> float:
        """Clients do not say when a GPU is idle."""
        if self.gpus or self.cpu_time is None or not self.cpus:
            return self.seconds
        return min(self.seconds, max(SHORTEST_TIME, IDLE_ALLOWANCE * self.cpu_time / self.cpus))

    @property
    def lacks_benchmark(self) -> bool:
        return not self.gpus and self.peak_flops / UNMEASURED_BENCHMARK in (1, self.cpus)

    @property
    def speed(self) -> float:
        return self.peak_flops * (
            ASSUMED_BENCHMARK / UNMEASURED_BENCHMARK if self.lacks_benchmark else 1
        )

    @property
    def device_speed(self) -> float:
        return self.speed / (self.gpus or self.cpus or 1)

    @property
    def raw_pfc(self) -> float:
        return self.busy_seconds * self.speed


class Size(NamedTuple):
    """How large a job is taken to be."""

    declared: float
    correction: float | None = None
    """How far out its batch's estimates are, beside those of the app's first. None if unknown."""
    going_rate: float | None = None
    """The FLOPs that its batch has been credited for each declared one."""

    @property
    def flops(self) -> float:
        return self.declared * (self.correction or 1)

    @property
    def anchor(self) -> float | None:
        return self.going_rate and self.declared * self.going_rate


class Cap(StrEnum):
    NO_BENCHMARK = "no_benchmark"
    UNPROVEN_SPEED = "unproven_speed"


class Claim(NamedTuple):
    flops: float
    is_normal: bool
    """Scaled for both its version and its host."""
    version_scale: float = 1
    host_scale: float = 1
    cap: Cap | None = None


def claim(
    effort: Effort, size: Size, version: VersionStats, record: TrackRecord, norm: Norm
) -> Claim:
    host = record.pfc
    raw, knows_host = effort.raw_pfc, host.samples >= MIN_HOST_SAMPLES
    version_scale = host_scale = 1.0
    is_scaled = False
    if version.is_anonymous:
        if knows_host and norm.pfc:
            host_scale = norm.pfc / host.mean
        else:
            host_scale = _early_scale(raw, size, version, host, norm)
    else:
        is_scaled = bool(version.scale) and norm.is_final
        if is_scaled:
            version_scale = version.scale
        elif version.is_gpu:
            version_scale = _early_scale(raw, size, version, version.pfc, norm)
        if knows_host := knows_host and version.pfc.samples >= MIN_VERSION_SAMPLES:
            host_scale = min(MAX_SCALE, version.pfc.mean / host.mean)

    flops, anchor = raw * version_scale * host_scale, size.anchor
    ceiling, cap = flops, None
    if effort.lacks_benchmark:
        ceiling, cap = anchor or flops, Cap.NO_BENCHMARK
    elif (
        usual := record.peak if knows_host or (version.is_anonymous and norm.pfc) else version.peak
    ).samples:
        # Beyond the going rate only time counts, until the host has shown that it has that speed.
        at_usual_speed = flops * usual.mean / effort.device_speed
        ceiling, cap = max(at_usual_speed, anchor or 0), Cap.UNPROVEN_SPEED
    is_capped = ceiling < flops * (1 - 1e-9)
    return Claim(
        ceiling if is_capped else flops,
        is_scaled and knows_host,
        version_scale,
        host_scale,
        cap if is_capped else None,
    )


def _early_scale(raw: float, size: Size, version: VersionStats, seen: Average, norm: Norm) -> float:
    """From the few samples that there are, or else a guess that no estimate can raise."""
    sample = raw / size.flops
    if size.correction and sample:
        seen = seen.add(sample, FOR_HOST)
    if norm.pfc and seen.samples:
        return min(MAX_SCALE, norm.pfc / seen.mean)
    if not version.is_gpu:
        return 1.0
    if not norm.expects_cpus or not sample:
        return GPU_EFFICIENCY
    return max(GPU_EFFICIENCY / MAX_SCALE, min((norm.pfc or 1) / sample, GPU_EFFICIENCY))


def learn(effort: Effort, size: Size, version: VersionStats, record: TrackRecord) -> None:
    """Add a valid task to the averages, after its claim has been made."""
    if effort.is_outlier or not (seconds := effort.seconds):
        return
    learned = effort.size or size.declared
    record.note_pace(seconds, learned)
    if effort.lacks_benchmark:
        return
    sample = effort.raw_pfc / size.flops
    record.pfc = record.pfc.add(sample, FOR_HOST)
    record.peak = record.peak.add(effort.device_speed, FOR_HOST)
    is_incredible = effort.device_speed > MAX_SCALE * version.peak.mean
    if is_incredible and version.peak.samples >= MIN_VERSION_SAMPLES:
        return
    version.peak = version.peak.add(effort.device_speed, FOR_VERSION)
    if not version.is_anonymous:
        version.pfc = version.pfc.add(sample, FOR_VERSION)
        version.cost = version.cost.add(seconds * effort.speed / learned, FOR_VERSION)


def anchor_for(claims: Sequence[Claim], size: Size) -> float:
    """The first job of its kind is trusted to nothing but its smallest claim."""
    return size.anchor or min(claim.flops for claim in claims)


def job_credit(claims: Sequence[Claim], anchor: float) -> float:
    """What each valid task gets. Claims near the anchor, the expected figure, weigh most."""
    sane = [claim for claim in claims if claim.flops * CREDIT_PER_FLOP <= MAX_CREDIT]
    normal = [claim.flops for claim in sane if claim.is_normal]
    counted = normal if len(normal) > 1 else normal + [claim.flops for claim in sane]
    mean = anchor
    if counted and anchor:
        weights = [1 / (0.1 * anchor + abs(anchor - flops)) for flops in counted]
        mean = sumprod(weights, counted) / sum(weights)
    return min(mean * CREDIT_PER_FLOP, MAX_CREDIT)


def runtime_credit(claims: Sequence[float]) -> float:
    """A mean in which each claim, as credit, weighs as much as all the others add up to."""
    counted = [claim for claim in claims if 0 < claim <= MAX_CREDIT]
    total = sum(counted)
    if len(counted) < 2:
        return total
    return sum(claim * (total - claim) for claim in counted) / ((len(counted) - 1) * total)
