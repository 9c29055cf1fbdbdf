"""The PFC scale update, which makes all versions of an app claim what its most efficient does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from minga.credit.averages import NO_SAMPLES, Average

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
    cost: Average = NO_SAMPLES
    """Like `pfc`, but by elapsed time and learned size, as dispatch needs it."""
    peak: Average = NO_SAMPLES
    """The speed of one of the devices that it runs on."""


class Norm(NamedTuple):
    """What an app's versions are scaled to."""

    pfc: float | None
    is_final: bool
    """The versions' stored scales lead to it."""
    expects_cpus: bool = True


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


def is_assumed(versions: Sequence[VersionStats]) -> bool:
    """Whether a target would rest on GPU_EFFICIENCY."""
    return not any(v.pfc.samples > MIN_VERSION_SAMPLES and not v.is_gpu for v in versions)


def norm_of(versions: Sequence[VersionStats], target: float | None, *, is_assumed: bool) -> Norm:
    """Until the scale update has a CPU version to go by, even one CPU task is better than none."""
    if target and not is_assumed:
        return Norm(target, is_final=True)
    cpu = [version for version in versions if not version.is_gpu]
    if tried := [version for version in cpu if version.pfc.samples]:
        return Norm(_mean(tried), is_final=False)
    return Norm(target, bool(target), expects_cpus=bool(cpu))
