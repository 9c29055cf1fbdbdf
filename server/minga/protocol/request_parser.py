"""Reads a scheduler request."""

import re
from collections import Counter

from minga.protocol.request import (
    Availability,
    Demand,
    Gpu,
    MalformedRequestError,
    OwnVersion,
    Profile,
    Report,
    SchedulerRequest,
)
from minga.protocol.resources import ANONYMOUS_PLATFORM, BY_REQUEST_TAG, BY_WIRE_TYPE, Resource
from minga.protocol.sections import Result, split_request
from minga.protocol.xmltext import (
    Element,
    Leaves,
    bytewise_text,
    flag,
    integer,
    leaves,
    log_text,
    number,
    parse,
    text,
)
from minga.units import DAY, GB, MB

MAX_REQUEST_SIZE = 64 * MB
MAX_DOCUMENT_SIZE = 8 * MB
"""Without logs. A parsed document takes many times the memory of its bytes."""
MAX_LOG_SIZE = 160_000
MAX_FIELDS_SIZE = 2000
MAX_CPUS = 4096
MAX_GPUS = 64
MAX_PLATFORMS = 16
MAX_OWN_VERSIONS = 200
MAX_DEMAND = 28 * DAY


def _tags(names: str) -> tuple[str, ...]:
    return tuple(names.split())


_TOP = _tags("""authenticator hostid rpc_seqno core_client_major_version core_client_minor_version
    core_client_release platform_name work_req_seconds cpu_req_secs cpu_req_instances
    estimated_delay dont_send_work code_sign_key""")
_BLOCKS = _tags("""working_global_preferences time_stats host_info disk_usage coprocs app_versions
    other_results""")
_PREFERENCES = _tags("""max_ncpus_pct ram_max_used_busy_pct ram_max_used_idle_pct disk_max_used_gb
    disk_max_used_pct disk_min_free_gb""")
_TIME = _tags("on_frac active_frac gpu_active_frac")
_HOST = _tags("""domain_name host_cpid p_ncpus p_vendor p_model p_features p_fpops m_nbytes d_total
    d_free os_name os_version""")
_GPU = _tags("""count name model available_ram have_cuda have_opencl req_secs req_instances
    estimated_delay peak_flops cudaVersion major minor""")
_OPENCL = _tags("global_mem_size opencl_device_version")
_OWN_VERSION = _tags("app_name version_num platform plan_class avg_ncpus flops")
_RESULT = _tags("""name state exit_status final_cpu_time final_elapsed_time
    final_peak_working_set_size final_peak_swap_size final_peak_disk_usage""")
_OUTPUT = re.compile(
    r"<name>([\w-]+)</name>\s*(?:<\w*nbytes>[^<]*</\w+>\s*){0,2}<md5_cksum>([0-9a-f]{32})<",
    re.ASCII,
)
_OPENCL_VERSION = re.compile(r"OpenCL (\d{1,2})\.(\d{1,2})")


def parse_request(body: bytes) -> SchedulerRequest:
    sections = split_request(body)
    if len(sections.document) > MAX_DOCUMENT_SIZE:
        raise MalformedRequestError(f"it is over {MAX_DOCUMENT_SIZE // MB} MB without its logs")
    root = parse(sections.document)
    top = leaves(root, _TOP)
    blocks: dict[object, Element] = {block.tag: block for block in root.iterchildren(_BLOCKS)}
    host = leaves(blocks.get("host_info"), _HOST)
    working = blocks.get("working_global_preferences")
    preferences = leaves(working[0] if working is not None and len(working) else None, _PREFERENCES)

    gpus, demands = _gpus(blocks.get("coprocs"))
    # `work_req_seconds` repeats the largest demand on the anonymous platform, GPUs included.
    cpu_seconds = "cpu_req_secs" if "cpu_req_secs" in top else "work_req_seconds"
    if demand := _demand(top, cpu_seconds, "cpu_req_instances"):
        demands[Resource.CPU] = demand
    refuses_work = flag(top, "dont_send_work")

    others = blocks.get("other_results")
    held = set() if others is None else {(name.text or "").strip() for name in others.iter("name")}
    reports = _reports(sections.results, held)
    return SchedulerRequest(
        key=text(top, "authenticator"),
        host_id=integer(top, "hostid"),
        seqno=max(0, integer(top, "rpc_seqno")),
        host_cpid=text(host, "host_cpid"),
        code_sign_key=text(top, "code_sign_key", 4096),
        profile=_profile(root, top, host, preferences, gpus, blocks.get("app_versions")),
        availability=_availability(blocks, host, preferences),
        demands={} if refuses_work else demands,
        refuses_work=refuses_work,
        reports=reports,
        held=held,
        lists_every_task=others is not None
        and sections.has_every_result
        and len(reports) == len(sections.results),
        has_trickles=sections.has_trickles,
    )


def _profile(
    root: Element,
    top: Leaves,
    host: Leaves,
    preferences: Leaves,
    gpus: list[Gpu],
    versions: Element | None,
) -> Profile:
    platforms = [text(top, "platform_name")]
    is_anonymous = platforms[0] == ANONYMOUS_PLATFORM
    if not is_anonymous:
        for other in root.iterchildren("alt_platform"):
            platforms.append(text(leaves(other, ("name",)), "name"))
    cpus = max(1, int(number(host, "p_ncpus", most=MAX_CPUS)))
    memory = number(host, "m_nbytes") or 64e6
    busy = number(preferences, "ram_max_used_busy_pct", most=100)
    idle = number(preferences, "ram_max_used_idle_pct", most=100)
    return Profile(
        name=text(host, "domain_name"),
        client_version=integer(top, "core_client_major_version") * 10000
        + integer(top, "core_client_minor_version") * 100
        + integer(top, "core_client_release"),
        platforms=platforms[:MAX_PLATFORMS],
        os_name=bytewise_text(host, "os_name"),
        os_version=bytewise_text(host, "os_version"),
        cpu_vendor=bytewise_text(host, "p_vendor"),
        cpu_model=bytewise_text(host, "p_model"),
        cpu_features=bytewise_text(host, "p_features", 8192),
        cpus=cpus,
        usable_cpus=max(
            1, int(cpus * (number(preferences, "max_ncpus_pct", most=100) or 100) / 100)
        ),
        cpu_flops=number(host, "p_fpops"),
        memory=memory,
        usable_memory=memory * max(busy, idle) / 100 if busy and idle else memory,
        gpus=gpus,
        own_versions=_own_versions(versions) if is_anonymous and versions is not None else [],
    )


def _availability(blocks: dict[object, Element], host: Leaves, preferences: Leaves) -> Availability:
    used = number(leaves(blocks.get("disk_usage"), ("d_boinc_used_total",)), "d_boinc_used_total")
    disk = number(host, "d_free") - number(preferences, "disk_min_free_gb") * GB
    if percent := number(preferences, "disk_max_used_pct", most=100):
        disk = min(disk, number(host, "d_total") * percent / 100 - used)
    if gigabytes := number(preferences, "disk_max_used_gb"):
        disk = min(disk, gigabytes * GB - used)
    time = leaves(blocks.get("time_stats"), _TIME)
    active = number(time, "active_frac", 1.0, most=1)
    return Availability(
        on_frac=number(time, "on_frac", 1.0, most=1),
        active_frac=active,
        gpu_active_frac=number(time, "gpu_active_frac", active, most=1),
        usable_disk=max(0.0, disk),
    )


def _demand(values: Leaves, seconds_tag: str, idle_tag: str) -> Demand | None:
    seconds = number(values, seconds_tag, most=MAX_DEMAND)
    idle = number(values, idle_tag, most=MAX_CPUS)
    return Demand(seconds, idle, number(values, "estimated_delay")) if seconds or idle else None


def _gpus(coprocs: Element | None) -> tuple[list[Gpu], dict[Resource, Demand]]:
    gpus: dict[Resource, Gpu] = {}
    demands = {}
    for coproc in () if coprocs is None else coprocs.iterchildren(tuple(BY_REQUEST_TAG)):
        resource, values = BY_REQUEST_TAG[str(coproc.tag)], leaves(coproc, _GPU)
        # A card declared in cc_config.xml asks for work with a count of 0, and cannot run any.
        if not (count := int(number(values, "count", most=MAX_GPUS))):
            continue
        opencl = leaves(next(coproc.iterchildren("coproc_opencl"), None), _OPENCL)
        version = _OPENCL_VERSION.match(text(opencl, "opencl_device_version"))
        opencl_version = int(version[1]) * 100 + int(version[2]) if version else 0
        has_cuda = resource is Resource.NVIDIA and values.get("have_cuda") != "0"
        gpus[resource] = Gpu(
            resource=resource,
            count=count,
            model=text(values, "name") or text(values, "model"),
            # Before 7.24, CUDA's figure stops at 4 GB.
            memory=max(number(values, "available_ram"), number(opencl, "global_mem_size")),
            peak_flops=number(values, "peak_flops"),
            cuda_version=integer(values, "cudaVersion") if has_cuda else 0,
            compute_capability=integer(values, "major") * 100 + integer(values, "minor"),
            opencl_version=opencl_version if flag(values, "have_opencl") else None,
        )
        if demand := _demand(values, "req_secs", "req_instances"):
            demands[resource] = demand
    return list(gpus.values()), demands


def _own_versions(versions: Element) -> list[OwnVersion]:
    found = []
    for version in versions[:MAX_OWN_VERSIONS]:
        values = leaves(version, _OWN_VERSION)
        coproc = leaves(version.find("coproc"), ("type", "count"))
        resource = BY_WIRE_TYPE.get(text(coproc, "type")) if coproc else Resource.CPU
        if resource:
            found.append(
                OwnVersion(
                    app=text(values, "app_name"),
                    number=integer(values, "version_num"),
                    platform=text(values, "platform"),
                    plan_class=text(values, "plan_class", 63),
                    resource=resource,
                    cpus=max(0.01, number(values, "avg_ncpus", most=MAX_CPUS) or 1.0),
                    gpus=max(0.01, number(coproc, "count", 1.0, MAX_GPUS)) if coproc else 0.0,
                    flops=number(values, "flops"),
                )
            )
    return found


def _reports(results: list[Result], held: set[str]) -> list[Report]:
    """Read each result on its own, and keep those that no log can have forged.

    A log can imitate a whole result, byte for byte. But a client names each task once, and no log
    precedes the first result. So a later result whose name occurs twice waits for the next call,
    by when the log that copied it has been acknowledged.
    """
    reports = [report for result in results if (report := _report(result))]
    names = [report.name for report in reports]
    if len(set(names)) == len(names) and held.isdisjoint(names):
        return reports
    mentions = Counter([*names, *held])
    return reports[:1] + [report for report in reports[1:] if mentions[report.name] == 1]


def _report(result: Result) -> Report | None:
    fields, log, files = result
    try:
        values = leaves(parse(b"<result>\n%s\n</result>" % fields[:MAX_FIELDS_SIZE]), _RESULT)
    except MalformedRequestError:
        return None
    if not (name := text(values, "name")):
        return None
    return Report(
        name=name,
        state=integer(values, "state"),
        exit_status=integer(values, "exit_status", -1 if "exit_status" in values else 0),
        cpu_time=number(values, "final_cpu_time"),
        elapsed_time=number(values, "final_elapsed_time"),
        peak_working_set=int(number(values, "final_peak_working_set_size")),
        peak_swap=int(number(values, "final_peak_swap_size")),
        peak_disk=int(number(values, "final_peak_disk_usage")),
        outputs=_OUTPUT.findall(files[:MAX_LOG_SIZE].decode("latin-1")),
        stderr=log_text(log[-MAX_LOG_SIZE:]),
    )
