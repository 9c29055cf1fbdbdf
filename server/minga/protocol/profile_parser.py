"""Reads the facts about a host from its scheduler request."""

import re

from minga.protocol.request import Distro, Gpu, OpenCl, OwnVersion, Profile
from minga.protocol.resources import (
    ANONYMOUS_PLATFORM,
    BY_REQUEST_TAG,
    BY_WIRE_TYPE,
    WIRE_TYPES,
    Resource,
)
from minga.protocol.xmltext import (
    Element,
    Leaves,
    bytewise_text,
    flag,
    integer,
    leaves,
    number,
    tag_names,
    text,
)

MAX_CPUS = 4096
MAX_GPUS = 64
MAX_ENTRIES = 200
"""Of any list in a profile."""

PROFILE_TAGS = tag_names("""core_client_major_version core_client_minor_version core_client_release
    platform_name dont_use_docker dont_use_wsl""")
HOST_TAGS = tag_names("""domain_name p_ncpus p_vendor p_model p_features p_fpops m_nbytes os_name
    os_version virtualbox_version p_vm_extensions_disabled docker_version""")
_GPU = tag_names("""type count name model available_ram have_cuda have_opencl req_secs req_instances
    estimated_delay peak_flops cudaVersion drvVersion major minor have_cal CALVersion target
    atirt_detected amdrt_detected metal_support""")
_OPENCL = tag_names("global_mem_size opencl_device_version opencl_driver_version double_fp_config")
_DISTRO = tag_names("libc_version distro_version docker_version disallowed")
_OWN_VERSION = tag_names("app_name version_num platform plan_class avg_ncpus flops")
_DOTTED = re.compile(r"(\d{1,6})(?:\.(\d{1,6}))?(?:\.(\d{1,6}))?(?:\.(\d{1,6}))?", re.ASCII)
_REVISION = re.compile(r"(\d{1,6})(?:\.(\d\d?))?", re.ASCII)


def dotted(version: str, *places: int) -> int:
    """The first version in the text as one number, each part times its place; or 0."""
    match = _DOTTED.search(version)
    parts = match.groups("0") if match else ()
    return sum(int(part) * place for part, place in zip(parts, places, strict=False))


def read_profile(
    root: Element, blocks: dict[object, Element], values: Leaves, gpus: list[Gpu]
) -> Profile:
    platforms = [text(values, "platform_name")]
    own_versions = []
    if platforms[0] != ANONYMOUS_PLATFORM:
        others = (text(leaves(p, ("name",)), "name") for p in root.iterchildren("alt_platform"))
        platforms += [platform for platform in others if platform != ANONYMOUS_PLATFORM]
    elif "app_versions" in blocks:
        own_versions = _own_versions(blocks["app_versions"])
    opencl_cpus = []
    distros: list[Distro] = []
    host_info = blocks.get("host_info")
    for block in () if host_info is None else host_info.iterchildren("opencl_cpu_prop", "wsl"):
        if block.tag != "wsl":
            opencl_cpus.append(_opencl(leaves(block.find("opencl_cpu_info"), _OPENCL)))
        elif not flag(values, "dont_use_wsl"):
            distros += filter(None, map(_distro, block.iterchildren("distro")))

    cpus = max(1, int(number(values, "p_ncpus", most=MAX_CPUS)))
    memory = number(values, "m_nbytes") or 64e6
    busy = number(values, "ram_max_used_busy_pct", most=100)
    idle = number(values, "ram_max_used_idle_pct", most=100)
    return Profile(
        name=text(values, "domain_name"),
        client_version=integer(values, "core_client_major_version") * 10000
        + integer(values, "core_client_minor_version") * 100
        + integer(values, "core_client_release"),
        platforms=platforms[:MAX_ENTRIES],
        os_name=bytewise_text(values, "os_name"),
        os_version=bytewise_text(values, "os_version"),
        cpu_vendor=bytewise_text(values, "p_vendor"),
        cpu_model=bytewise_text(values, "p_model"),
        cpu_features=bytewise_text(values, "p_features", 8192),
        cpus=cpus,
        usable_cpus=max(1, int(cpus * (number(values, "max_ncpus_pct", most=100) or 100) / 100)),
        cpu_flops=number(values, "p_fpops"),
        memory=memory,
        usable_memory=memory * max(busy, idle) / 100 if busy and idle else memory,
        gpus=gpus,
        own_versions=own_versions,
        opencl_cpus=opencl_cpus[:MAX_ENTRIES],
        virtualbox_version=text(values, "virtualbox_version"),
        vm_extensions_disabled=flag(values, "p_vm_extensions_disabled"),
        may_use_docker=not flag(values, "dont_use_docker"),
        has_docker=bool(text(values, "docker_version")),
        distros=distros[:MAX_ENTRIES],
        keywords=_keywords(blocks["user_keywords"]) if "user_keywords" in blocks else None,
    )


def read_gpus(coprocs: Element | None) -> tuple[list[Gpu], dict[Resource, Leaves]]:
    """The cards, and each one's leaves, which also hold its request for work."""
    gpus: dict[Resource, Gpu] = {}
    cards: dict[Resource, Leaves] = {}
    for coproc in () if coprocs is None else coprocs.iterchildren(tuple(BY_REQUEST_TAG)):
        resource, values = BY_REQUEST_TAG[str(coproc.tag)], leaves(coproc, _GPU)
        # A card declared in cc_config.xml asks for work with a count of 0, and cannot run any.
        if integer(values, "count") > 0 and (resource not in gpus or number(values, "req_secs")):
            opencl = leaves(next(coproc.iterchildren("coproc_opencl"), None), _OPENCL)
            gpus[resource], cards[resource] = _gpu(resource, values, opencl), values
    return list(gpus.values()), cards


def _gpu(resource: Resource, values: Leaves, opencl: Leaves) -> Gpu:
    gpu = Gpu(
        resource=resource,
        wire_type=WIRE_TYPES.get(resource) or text(values, "type"),
        count=min(integer(values, "count"), MAX_GPUS),
        model=text(values, "name") or text(values, "model") or text(values, "type"),
        # Older clients' CUDA figure stops at 4 GB.
        memory=max(number(values, "available_ram"), number(opencl, "global_mem_size")),
        peak_flops=number(values, "peak_flops"),
        opencl=_opencl(opencl) if opencl or flag(values, "have_opencl") else None,
    )
    if resource is Resource.NVIDIA:
        gpu.driver_version = integer(values, "drvVersion")
        gpu.cuda_version = integer(values, "cudaVersion") if values.get("have_cuda") != "0" else 0
        gpu.compute_capability = integer(values, "major") * 100 + integer(values, "minor")
    elif resource is Resource.AMD:
        gpu.has_cal = flag(values, "have_cal")
        gpu.driver_version = dotted(text(values, "CALVersion"), 10**7, 10**4, 1) * gpu.has_cal
        gpu.cal_target = integer(values, "target")
        gpu.has_ati_libs = flag(values, "atirt_detected")
        gpu.has_amd_libs = flag(values, "amdrt_detected")
    gpu.metal_support = integer(values, "metal_support") if resource is Resource.APPLE else 0
    return gpu


def _opencl(values: Leaves) -> OpenCl:
    revision = _REVISION.match(text(values, "opencl_driver_version"))
    return OpenCl(
        version=dotted(text(values, "opencl_device_version"), 100, 1),
        driver_revision=int(revision[1] + (revision[2] or "").ljust(2, "0")) if revision else 0,
        has_double_precision=bool(number(values, "double_fp_config")),
    )


def _distro(distro: Element) -> Distro | None:
    values = leaves(distro, _DISTRO)
    if flag(values, "disallowed"):
        return None
    return Distro(
        libc_version=dotted(text(values, "libc_version"), 100, 1),
        boinc_version=integer(values, "distro_version"),
        has_docker=bool(text(values, "docker_version")),
        gpus=[text(leaves(gpu, ("name",)), "name") for gpu in distro.findall("wsl_gpu")[:MAX_GPUS]],
    )


def _keywords(block: Element) -> tuple[list[int], list[int]]:
    def ids(tag: str) -> list[int]:
        return [integer({tag: each.text}, tag) for each in block.findall(tag)[:MAX_ENTRIES]]

    return ids("yes"), ids("no")


def _own_versions(versions: Element) -> list[OwnVersion]:
    found = []
    for version in versions[:MAX_ENTRIES]:
        values = leaves(version, _OWN_VERSION)
        coproc = leaves(version.find("coproc"), ("type", "count"))
        gpu = BY_WIRE_TYPE.get(text(coproc, "type"), Resource.OTHER)
        found.append(
            OwnVersion(
                app=text(values, "app_name"),
                number=integer(values, "version_num"),
                platform=text(values, "platform"),
                plan_class=text(values, "plan_class", 63),
                resource=gpu if coproc else Resource.CPU,
                cpus=max(0.01, number(values, "avg_ncpus", most=MAX_CPUS) or 1.0),
                gpus=max(0.01, number(coproc, "count", 1.0, MAX_GPUS)) if coproc else 0.0,
                flops=number(values, "flops"),
            )
        )
    return found
