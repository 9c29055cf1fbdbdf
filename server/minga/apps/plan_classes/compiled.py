"""A plan class that is ready to judge hosts."""

from collections.abc import Mapping
from typing import NamedTuple

from minga.apps.plan_classes.conditions import (
    card_tests,
    has_vm_acceleration,
    host_tests,
)
from minga.apps.plan_classes.spec import PlanClassSpec, compile_posix
from minga.protocol.request import Gpu, Profile
from minga.units import MB, show_size

MAX_GPU_FLOPS, TYPICAL_GPU_FLOPS = 1e15, 1e11


class Hardware(NamedTuple):
    """What a version would have to run on."""

    profile: Profile
    gpu: Gpu | None
    cpus: int
    """Those that the volunteer lets this project use."""
    core_flops: float
    volunteer_id: int
    options: Mapping[str, str]
    """The volunteer's preferences that are particular to this project."""


class Usage(NamedTuple):
    cpus: float
    gpus: float
    flops: float
    """The speed to expect."""
    peak_flops: float
    """The most that the devices could do, which credit is reckoned from."""
    memory: float = 0
    """If the class sets it, in the place of the job's."""


def card_speed(gpu: Gpu) -> float:
    return gpu.peak_flops if 1e6 <= gpu.peak_flops <= MAX_GPU_FLOPS else TYPICAL_GPU_FLOPS


class PlanClass:
    def __init__(self, spec: PlanClassSpec) -> None:
        self.spec = spec
        self.gpu_memory = (spec.gpu_ram_used_mb or spec.min_gpu_ram_mb) * MB
        self._host_tests = host_tests(spec)
        self._card_tests = card_tests(spec)
        self._option_matches = compile_posix(spec.project_prefs_regex).search

    def lack(self, host: Hardware) -> str | None:
        """What the host lacks, worded to follow "needs"."""
        spec = self.spec
        if spec.user_id and spec.user_id != host.volunteer_id:
            return "another volunteer"
        if tag := spec.project_prefs_tag:
            value = host.options.get(tag)
            if not (
                spec.project_prefs_default_true if value is None else self._option_matches(value)
            ):
                return f"the preference {tag} to match {spec.project_prefs_regex}"
        if host.cpus < spec.min_ncpus:
            return f"{spec.min_ncpus:g} CPUs, and BOINC may use {host.cpus}"
        if spec.mem_usage_per_cpu_mb:
            least, has = self._memory(max(1, spec.min_ncpus)), host.profile.usable_memory
            if least > has:
                return f"{show_size(least)} of memory, and BOINC may use {show_size(has)}"
        lack = self._host_tests.first_lack(host.profile)
        return self._card_tests.first_lack(host.gpu) if host.gpu and not lack else lack

    def usage(self, host: Hardware, cpus: float | None = None, gpus: float | None = None) -> Usage:
        """`cpus` and `gpus` are a job's own figures, which take the place of the class's."""
        spec, core = self.spec, host.core_flops
        cpus = cpus or spec.avg_ncpus
        if host.gpu is None:
            cpus = cpus or self._threads(host)
            peak = core * max(1, cpus)
            memory = self._memory(cpus) if spec.mem_usage_per_cpu_mb else 0
            return Usage(cpus, 0.0, peak * spec.projected_flops_scale, peak, memory)
        gpus = gpus or self._cards(host, host.gpu)
        cards = card_speed(host.gpu) * gpus * spec.gpu_peak_flops_scale
        # The CPU's and the card's parts of the work take turns, so their times add up.
        cpu_part = spec.cpu_frac / core
        both = cpu_part + (1 - spec.cpu_frac) / (cards * spec.gpu_efficiency)
        cpus = cpus or max(0.01, cpu_part / both)
        return Usage(cpus, gpus, spec.projected_flops_scale / both, cards + cpus * core)

    def _memory(self, cpus: float) -> float:
        return (self.spec.mem_usage_base_mb + cpus * self.spec.mem_usage_per_cpu_mb) * MB

    def _threads(self, host: Hardware) -> int:
        spec = self.spec
        if spec.max_threads <= 1 or (spec.virtualbox and not has_vm_acceleration(host.profile)):
            return 1
        threads = min(spec.max_threads, host.cpus)
        if spec.mem_usage_per_cpu_mb:
            spare = host.profile.usable_memory / MB - spec.mem_usage_base_mb
            threads = int(min(threads, max(0, spare / spec.mem_usage_per_cpu_mb)))
        return max(1, threads)

    def _cards(self, host: Hardware, gpu: Gpu) -> float:
        spec = self.spec
        if spec.ngpus < 0:
            # As many tasks share a card as fit in its memory.
            return max(0.01, 1 / max(1, gpu.memory // self.gpu_memory))
        cards = spec.ngpus or 1.0
        if spec.gpu_utilization_tag:
            try:
                factor = float(host.options.get(spec.gpu_utilization_tag, 1))
            except ValueError:
                factor = 1
            cards *= factor if 0.01 <= factor <= 64 else 1
        return max(0.01, cards)
