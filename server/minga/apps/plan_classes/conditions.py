"""Compiles a plan class into the tests that it makes of a host, and no others.

A test returns what the host lacks, worded to follow "needs", or None if it passes.
"""

from collections.abc import Callable

from minga.apps.plan_classes.spec import PlanClassSpec, compile_posix
from minga.protocol.profile_parser import dotted
from minga.protocol.request import Distro, Gpu, OpenCl, Profile
from minga.protocol.resources import Resource
from minga.units import MB

_THREE_PARTS = (10_000, 100, 1)
_WORDS_FOR_CARDS = {Resource.AMD: "amd", Resource.NVIDIA: "nvidia", Resource.INTEL: "intel"}


class Tests[Subject]:
    def __init__(self, spec: PlanClassSpec) -> None:
        self._spec = spec
        self._tests: list[Callable[[Subject], str | None]] = []

    def first_lack(self, subject: Subject) -> str | None:
        for test in self._tests:
            if lack := test(subject):
                return lack
        return None

    def add(self, test: Callable[[Subject], str | None]) -> None:
        self._tests.append(test)

    def must(self, is_wanted: object, holds: Callable[[Subject], object], lack: str) -> None:
        if is_wanted:
            self.add(lambda subject: None if holds(subject) else lack)

    def matches(self, pattern: str, label: str, read: Callable[[Subject], str]) -> None:
        search = compile_posix(pattern).search
        self.must(pattern, lambda subject: search(read(subject)), f"{label} that matches {pattern}")

    def between(
        self,
        field: str,
        label: str,
        measure: Callable[[Subject], float],
        *,
        unknown_passes: bool = False,
    ) -> None:
        """Within the class's `min_<field>` and `max_<field>`. A measure of 0 is unknown."""
        low, high = getattr(self._spec, f"min_{field}"), getattr(self._spec, f"max_{field}", 0)

        def test(subject: Subject) -> str | None:
            value = measure(subject)
            if (low <= value <= (high or value)) if value else unknown_passes:
                return None
            bound = f"at most {high:.15g}" if value > low or not low else f"at least {low:.15g}"
            return f"{label} {bound}, and this computer has {f'{value:.15g}' if value else 'none'}"

        if low or high:
            self.add(test)


def _os_version(host: Profile) -> float:
    if "Windows" in host.os_name:
        return dotted(host.os_version.rpartition("(")[2], 10**8, 10**6, 100, 1)
    kernel = host.os_version.partition("[")[2] or host.os_version
    return dotted(kernel, *_THREE_PARTS) if kernel[:1].isdigit() else 0


def has_vm_acceleration(host: Profile) -> bool:
    features = host.cpu_features.lower().split()
    return ("vmx" in features or "svm" in features) and not host.vm_extensions_disabled


def host_tests(spec: PlanClassSpec) -> Tests[Profile]:
    tests = Tests[Profile](spec)

    def has_feature(feature: str) -> None:
        word = f" {feature.lower()} "
        tests.must(
            feature, lambda h: word in f" {h.cpu_features.lower()} ", f"a CPU with {feature}"
        )

    def android(host: Profile) -> float:
        return dotted(host.os_version.partition("(Android ")[2], *_THREE_PARTS)

    def libc(host: Profile) -> float:
        if spec.wsl:
            return max((distro.libc_version for distro in host.distros), default=0)
        return libc_version(host)

    tests.between("core_client_version", "a BOINC version of", lambda h: h.client_version)
    for feature in spec.cpu_feature:
        has_feature(feature)
    tests.matches(spec.cpu_vendor_regex, "a CPU vendor", lambda h: h.cpu_vendor)
    tests.matches(spec.cpu_model_regex, "a CPU model", lambda h: h.cpu_model)
    tests.matches(spec.os_regex, "a system version", lambda h: h.os_version)
    tests.between("os_version", "a system version of", _os_version)
    tests.between("android_version", "an Android version of", android)
    tests.must(spec.wsl, lambda h: h.distros, "a WSL distro that BOINC may use")
    tests.between("libc_version", "a libc version of", libc)
    if spec.virtualbox:
        _add_virtualbox_tests(spec, tests)
    if spec.docker:
        tests.add(lambda host: _lacks_docker(spec, host))
    if spec.opencl and spec.resource is Resource.CPU:
        lack = _opencl_tests(spec).first_lack
        tests.must(
            True,
            lambda host: any(not lack(each) for each in host.opencl_cpus),
            "a suitable OpenCL driver for the CPU",
        )
    return tests


def _add_virtualbox_tests(spec: PlanClassSpec, tests: Tests[Profile]) -> None:
    def version(host: Profile) -> int:
        is_usable = host.client_version >= 70000 and "unusable" not in host.virtualbox_version
        return dotted(host.virtualbox_version, *_THREE_PARTS) if is_usable else 0

    excluded, width = spec.exclude_vbox_version, 64 if spec.is64bit else 32
    tests.must(True, version, "VirtualBox")
    tests.between("vbox_version", "a VirtualBox version of", version)
    tests.must(excluded, lambda h: version(h) not in excluded, "another VirtualBox version")
    tests.must(True, lambda h: ("64" in h.platforms[0]) == spec.is64bit, f"a {width}-bit system")
    tests.must(spec.vm_accel_required, has_vm_acceleration, "virtualisation turned on")


def _lacks_docker(spec: PlanClassSpec, host: Profile) -> str | None:
    def serves(distro: Distro) -> bool:
        least = spec.min_boinc_wsl_distro_version
        card = _WORDS_FOR_CARDS.get(spec.resource, spec.gpu_type.lower())
        shows_card = spec.resource is Resource.CPU or any(
            card in gpu.lower() for gpu in distro.gpus
        )
        return shows_card and (distro.boinc_version >= least if least else distro.has_docker)

    if not host.may_use_docker:
        return "Docker, which is turned off in cc_config.xml"
    if "Windows" in host.os_name:
        return None if any(map(serves, host.distros)) else "a suitable WSL distro with Docker"
    if "Darwin" in host.os_name and host.client_version < 80206:
        return "BOINC 8.2.6 or later, for Docker"
    return None if host.has_docker else "Docker or Podman"


def _opencl_tests(spec: PlanClassSpec) -> Tests[OpenCl]:
    tests = Tests[OpenCl](spec)
    for field, label, measure in (
        ("opencl_version", "an OpenCL version of", lambda cl: cl.version),
        ("opencl_driver_revision", "an OpenCL driver of", lambda cl: cl.driver_revision),
    ):
        tests.between(field, label, measure, unknown_passes=True)
    tests.must(spec.double_precision_fp, lambda cl: cl.has_double_precision, "double precision")
    return tests


def card_tests(spec: PlanClassSpec) -> Tests[Gpu]:
    tests = Tests[Gpu](spec)
    runtime = spec.runtime_in_name
    if spec.resource is Resource.OTHER:
        name = "" if spec.gpu_type_regex else spec.gpu_type
        tests.must(name, lambda gpu: gpu.wire_type == name, f"a coprocessor of type {name}")
        tests.matches(spec.gpu_type_regex, "a coprocessor", lambda gpu: gpu.wire_type)
    if spec.resource is Resource.NVIDIA:
        tests.must(spec.cuda or runtime == "cuda", lambda g: g.cuda_version, "a driver with CUDA")
        tests.between("nvidia_compcap", "a compute capability of", lambda g: g.compute_capability)
        if spec.cuda:
            tests.between("cuda_version", "a CUDA version of", lambda g: g.cuda_version)
    if spec.resource is Resource.AMD:
        needs_amd_libs = spec.need_amd_libs and not spec.need_ati_libs
        tests.must(runtime == "ati", lambda gpu: gpu.has_cal, "a driver with CAL")
        tests.must(spec.need_ati_libs, lambda gpu: gpu.has_ati_libs, "the ATI libraries")
        tests.must(needs_amd_libs, lambda gpu: gpu.has_amd_libs, "the AMD libraries")
        tests.must(spec.without_opencl, lambda gpu: not gpu.opencl, "a card without OpenCL")
        tests.between("cal_target", "a CAL target of", lambda gpu: gpu.cal_target)
    tests.between("metal_support", "a Metal level of", lambda gpu: gpu.metal_support)
    if spec.opencl:
        lack = _opencl_tests(spec).first_lack
        tests.add(lambda gpu: lack(gpu.opencl) if gpu.opencl else "a driver with OpenCL")
    for field, label, measure in (
        ("driver_version", "a driver version of", lambda gpu: gpu.driver_version),
        ("gpu_ram_mb", "GPU memory, in MB, of", lambda gpu: gpu.memory // MB),
        ("gpu_peak_flops", "a peak speed, in FLOPS, of", lambda gpu: gpu.peak_flops),
    ):
        tests.between(field, label, measure, unknown_passes=True)
    return tests


def libc_version(host: Profile) -> float:
    """2.36 is 236, and 0 is unknown."""
    return dotted(host.os_version.partition("libc ")[2], 100, 1)
