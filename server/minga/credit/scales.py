"""The PFC scale update, which makes all versions of an app claim what its most efficient does."""

from collections.abc import Sequence
from dataclasses import dataclass

from minga.credit.averages import Average

MIN_VERSION_SAMPLES = 100
GPU_EFFICIENCY = 0.1
"""Assumed where there is no CPU version to compare with."""


@dataclass(slots=True)
class VersionStats:
    id: int
    is_gpu: bool
    pfc: Average
    scale: float = 0.0
    """0 until the version has enough samples."""
    is_anonymous: bool = False


def _mean(versions: Sequence[VersionStats]) -> float:
    return sum(v.pfc.mean * v.pfc.samples for v in versions) / sum(v.pfc.samples for v in versions)


def target_pfc(versions: Sequence[VersionStats]) -> float | None:
    """The app's new `min_avg_pfc`, from its current versions. None leaves everything as it is."""
    proven = [version for version in versions if version.pfc.samples > MIN_VERSION_SAMPLES]
    cpu = [version for version in proven if not version.is_gpu]
    gpu = [version for version in proven if version.is_gpu]
    if cpu and gpu:
        return min(_mean(cpu), _mean(gpu))
    if len(cpu) > 1:
        return _mean(cpu)
    if gpu:
        return _mean(gpu) * GPU_EFFICIENCY
    return None


def new_scales(versions: Sequence[VersionStats], target: float) -> dict[int, float]:
    return {v.id: target / v.pfc.mean for v in versions if v.pfc.samples >= MIN_VERSION_SAMPLES}
