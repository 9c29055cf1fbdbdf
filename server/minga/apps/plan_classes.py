"""Plan classes: what a version needs of a host, and how much of the host it uses."""

import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from minga.errors import MingaError, suggest
from minga.protocol.request import Gpu, Profile
from minga.protocol.resources import Resource
from minga.units import MB, show_size

MAX_CPU_FLOPS, TYPICAL_CPU_FLOPS = 1e11, 3.3e9
MAX_GPU_FLOPS, TYPICAL_GPU_FLOPS = 1e15, 1e11


@dataclass(frozen=True, slots=True)
class PlanClass:
    resource: Resource = Resource.CPU
    min_ncpus: int = 1
    max_threads: int = 1
    nthreads_cmdline: bool = False
    projected_flops_scale: float = 1.0
    cuda: bool = False
    opencl: bool = False
    min_opencl_version: int = 0
    min_gpu_ram_mb: float = 0
    cpu_frac: float = 0.1
    """The share of a GPU version's FLOPs that the CPU does."""
    gpu_efficiency: float = 1.0
    """The share of the card's peak speed to expect, until it is measured."""


class Usage(NamedTuple):
    cpus: float
    gpus: float
    flops: float
    """The speed to expect."""
    peak_flops: float
    """The most that the devices could do, which credit is reckoned from."""


_BUILT_IN = {"": PlanClass()} | TypeAdapter(dict[str, PlanClass]).validate_python(
    tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
)
_WITH_OPENCL_VERSION = re.compile(r"(opencl_\w+)_([1-9]0[0-9])")


def find_plan_class(name: str) -> PlanClass:
    """An OpenCL class may end in the least version it needs, as in `opencl_nvidia_102`."""
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if (match := _WITH_OPENCL_VERSION.fullmatch(name)) and match[1] in _BUILT_IN:
        return replace(_BUILT_IN[match[1]], min_opencl_version=int(match[2]))
    raise MingaError(f"there is no plan class {name!r}; {suggest(name, filter(None, _BUILT_IN))}")


def unmet_need(plan: PlanClass, profile: Profile, gpu: Gpu | None) -> str | None:
    """What the host lacks, worded to follow "needs"."""
    if profile.usable_cpus < plan.min_ncpus:
        return f"{plan.min_ncpus} CPUs, and BOINC may use {profile.usable_cpus}"
    if gpu is None:
        return None
    if plan.cuda and not gpu.cuda_version:
        return "a driver with CUDA"
    if plan.opencl and gpu.opencl_version is None:
        return "a driver with OpenCL"
    if gpu.opencl_version and gpu.opencl_version < plan.min_opencl_version:
        return "OpenCL {}.{} or later".format(*divmod(plan.min_opencl_version, 100))
    if 0 < gpu.memory < plan.min_gpu_ram_mb * MB:
        needed, present = show_size(plan.min_gpu_ram_mb * MB), show_size(gpu.memory)
        return f"{needed} of GPU memory, and the card has {present}"
    return None


def core_speed(profile: Profile) -> float:
    """The host's benchmark, unless it is absurd."""
    return min(profile.cpu_flops, MAX_CPU_FLOPS) if profile.cpu_flops >= 1e6 else TYPICAL_CPU_FLOPS


def card_speed(gpu: Gpu) -> float:
    return gpu.peak_flops if 1e6 <= gpu.peak_flops <= MAX_GPU_FLOPS else TYPICAL_GPU_FLOPS


def usage(
    plan: PlanClass, profile: Profile, gpu: Gpu | None, cpus: float | None, gpus: float | None
) -> Usage:
    """`cpus` and `gpus` are a job's own figures, which take the place of the class's."""
    core = core_speed(profile)
    if gpu is None:
        cpus = cpus or min(plan.max_threads, profile.usable_cpus)
        peak = core * max(1, cpus)
        return Usage(cpus, 0.0, peak * plan.projected_flops_scale, peak)
    gpus = gpus or 1.0
    cards = card_speed(gpu) * gpus
    # The CPU's and the card's parts of the work take turns, so their times add up.
    cpu_part = plan.cpu_frac / core
    card_part = (1 - plan.cpu_frac) / (cards * plan.gpu_efficiency)
    cpus = cpus or cpu_part / (cpu_part + card_part)
    flops = plan.projected_flops_scale / (cpu_part + card_part)
    return Usage(cpus, gpus, flops, cards + cpus * core)
