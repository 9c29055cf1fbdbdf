"""Reads a scheduler request."""

import re
from collections import Counter

from minga.protocol.profile_parser import HOST_TAGS, MAX_CPUS, PROFILE_TAGS, read_gpus, read_profile
from minga.protocol.request import (
    Availability,
    Demand,
    MalformedRequestError,
    Report,
    SchedulerRequest,
    Trickle,
)
from minga.protocol.resources import Resource
from minga.protocol.sections import Result, split_request
from minga.protocol.xmltext import (
    Element,
    Leaves,
    flag,
    free_text,
    integer,
    leaves,
    log_text,
    number,
    parse,
    tag_names,
    text,
)
from minga.units import DAY, GB, MB

MAX_REQUEST_SIZE = 64 * MB
MAX_DOCUMENT_SIZE = 8 * MB
"""Without logs. A parsed document takes many times the memory of its bytes."""
MAX_LOG_SIZE = 160_000
MAX_FIELDS_SIZE = 2000
MAX_TRICKLE_SIZE = 65_536
MAX_DEMAND = 28 * DAY


_TOP = PROFILE_TAGS + tag_names("""authenticator hostid rpc_seqno work_req_seconds cpu_req_secs
    cpu_req_instances estimated_delay dont_send_work code_sign_key cross_project_id""")
_BLOCKS = tag_names("""working_global_preferences time_stats host_info disk_usage coprocs
    app_versions other_results user_keywords""")
_PREFERENCES = tag_names("""max_ncpus_pct ram_max_used_busy_pct ram_max_used_idle_pct
    disk_max_used_gb disk_max_used_pct disk_min_free_gb mod_time""")
_TIME = tag_names("on_frac active_frac gpu_active_frac")
_HOST = HOST_TAGS + tag_names("host_cpid d_total d_free")
_RESULT = tag_names("""name state exit_status final_cpu_time final_elapsed_time
    final_peak_working_set_size final_peak_swap_size final_peak_disk_usage""")
_OUTPUT = re.compile(
    r"<name>([\w-]+)</name>\s*(?:<\w*nbytes>[^<]*</\w+>\s*){0,2}<md5_cksum>([0-9a-f]{32})<",
    re.ASCII,
)
_TRICKLE = re.compile(
    rb"<result_name>([\w-]{1,255})</result_name>\s*<time>(\d{1,12})</time>(.*)", re.DOTALL
)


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

    gpus, cards = read_gpus(blocks.get("coprocs"))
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
        profile=read_profile(root, blocks, {**top, **host, **preferences}, gpus),
        availability=_availability(blocks, host, preferences),
        demands={} if refuses_work else _demands(top, cards),
        refuses_work=refuses_work,
        reports=reports,
        held=held,
        lists_every_task=others is not None
        and sections.has_every_result
        and len(reports) == len(sections.results),
        sticky_files={
            text(file, "name")
            for info in root.iterchildren("file_info")
            if integer(file := leaves(info, ("name", "status")), "status", 1) == 1
        },
        trickles=_trickles(sections.trickles),
        has_trickles=bool(sections.trickles),
        preferences_time=number(preferences, "mod_time"),
        volunteer_cpid=text(top, "cross_project_id"),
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


def _demands(top: Leaves, cards: dict[Resource, Leaves]) -> dict[Resource, Demand]:
    """GPUs come first, and are served first."""
    demands = {gpu: _demand(values, "req_secs", "req_instances") for gpu, values in cards.items()}
    # `work_req_seconds` repeats the largest demand on the anonymous platform, GPUs included.
    cpu_seconds = "cpu_req_secs" if "cpu_req_secs" in top else "work_req_seconds"
    demands[Resource.CPU] = _demand(top, cpu_seconds, "cpu_req_instances")
    return {resource: demand for resource, demand in demands.items() if demand}


def _trickles(messages: list[bytes]) -> list[Trickle]:
    matches = filter(None, (_TRICKLE.search(message[:MAX_TRICKLE_SIZE]) for message in messages))
    return [Trickle(m[1].decode(), int(m[2]), free_text(m[3]).rstrip()) for m in matches]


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
