"""The client's side of the wire: writes scheduler requests, and reads the replies."""

from dataclasses import dataclass, field
from hashlib import md5

from lxml import etree

from minga.protocol.resources import BY_REQUEST_TAG, BY_WIRE_TYPE, Resource
from minga.protocol.xmltext import Element
from minga.units import GB

_REQUEST_TAGS = {resource: tag for tag, resource in BY_REQUEST_TAG.items()}


@dataclass
class Machine:
    name: str = "simulated"
    platform: str = "x86_64-pc-linux-gnu"
    cpus: int = 2
    cpu_flops: float = 4e9
    memory: float = 16 * GB
    free_disk: float = 1000 * GB
    gpus: dict[Resource, int] = field(default_factory=dict)
    gpu_model: str = "Simulated GPU"
    gpu_active_frac: float = 1.0
    address: str | None = None
    """Sent as X-Forwarded-For."""
    host_facts: dict[str, object] = field(default_factory=dict)
    """More leaves for `host_info`, or other values for its own."""
    extra_xml: str = ""


@dataclass
class File:
    open_name: str
    is_main: bool
    info: Element

    def __getitem__(self, tag: str) -> str:
        return (self.info.findtext(tag) or "").strip()


@dataclass
class Task:
    name: str
    workunit: str
    resource: Resource
    plan_class: str
    command_line: str
    deadline: float
    program_files: list[File]
    inputs: list[File]
    outputs: list[File]


@dataclass
class Finished:
    task: Task
    exit_status: int = 0
    state: int = 5
    elapsed_time: float = 1.0
    cpu_time: float | None = None
    """By default, all of the elapsed time."""
    peaks: tuple[int, int, int] = (0, 0, 0)
    stderr: bytes = b""
    uploaded: dict[str, bytes] = field(default_factory=dict)


@dataclass
class Reply:
    root: Element
    tasks: list[Task]
    acknowledged: list[str]
    messages: list[str]

    def __getitem__(self, tag: str) -> str:
        return (self.root.findtext(tag) or "").strip()


def md5_of(content: bytes) -> str:
    return md5(content, usedforsecurity=False).hexdigest()


def lines(**values: object) -> str:
    return "".join(f"    <{tag}>{value}</{tag}>\n" for tag, value in values.items())


def block(tag: str, content: str) -> str:
    return f"<{tag}>\n{content}</{tag}>\n"


def write_request(
    head: str,
    cpid: str,
    machine: Machine,
    wanted: dict[Resource, tuple[float, float]],
    finished: list[Finished],
    held: list[str],
) -> bytes:
    """`wanted` gives the seconds and the idle devices of each resource."""
    seconds, idle = wanted.get(Resource.CPU, (0, 0))
    facts: dict[str, object] = {
        "domain_name": machine.name,
        "host_cpid": cpid,
        "p_ncpus": machine.cpus,
        "p_model": "Simulated CPU",
        "p_fpops": machine.cpu_flops,
        "m_nbytes": machine.memory,
        "d_total": 2 * machine.free_disk,
        "d_free": machine.free_disk,
        "os_name": "Simulated",
    }
    host = lines(**facts | machine.host_facts)
    gpus = "".join(
        _gpu(gpu, machine.gpu_model, count, *wanted.get(gpu, (0, 0)))
        for gpu, count in machine.gpus.items()
    )
    start = (
        f"<scheduler_request>\n{head}"
        + lines(core_client_major_version=7, core_client_minor_version=20, core_client_release=5)
        + lines(cpu_req_secs=seconds, cpu_req_instances=idle, platform_name=machine.platform)
        + block(
            "time_stats", lines(on_frac=1, active_frac=1, gpu_active_frac=machine.gpu_active_frac)
        )
        + block("host_info", host)
        + (gpus and block("coprocs", gpus))
    )
    others = "".join(block("other_result", lines(name=name)) for name in held)
    end = f"{machine.extra_xml}{block('other_results', others)}</scheduler_request>\n"
    return start.encode() + b"".join(map(_result, finished)) + end.encode()


def _gpu(resource: Resource, model: str, count: int, seconds: float, idle: float) -> str:
    card = lines(count=count, name=model, available_ram=8 * GB, peak_flops=1e13)
    drivers = lines(have_opencl=1, have_cuda=1, cudaVersion=13000, major=12, minor=0)
    opencl = block("coproc_opencl", lines(opencl_device_version="OpenCL 3.0"))
    demand = lines(req_secs=seconds, req_instances=idle)
    return block(_REQUEST_TAGS[resource], card + drivers + demand + opencl)


def _result(finished: Finished) -> bytes:
    fields = lines(
        name=finished.task.name,
        final_cpu_time=finished.elapsed_time if finished.cpu_time is None else finished.cpu_time,
        final_elapsed_time=finished.elapsed_time,
        exit_status=finished.exit_status,
        state=finished.state,
        final_peak_working_set_size=finished.peaks[0],
        final_peak_swap_size=finished.peaks[1],
        final_peak_disk_usage=finished.peaks[2],
    )
    log = finished.stderr.decode("latin-1").encode("ascii", "xmlcharrefreplace")
    files = "".join(
        block("file_info", lines(name=name, nbytes=len(content), md5_cksum=md5_of(content)))
        for name, content in finished.uploaded.items()
    )
    return (
        b"<result>\n%s<stderr_out>\n<core_client_version>7.20.5</core_client_version>\n<![CDATA[\n"
        b"<stderr_txt>\n%s\n</stderr_txt>\n]]>\n</stderr_out>\n%s</result>\n"
    ) % (fields.encode(), log, files.encode())


def write_upload(file: File, content: bytes, offset: int = 0) -> bytes:
    info = lines(
        name=file["name"], xml_signature=file["xml_signature"], max_nbytes=file["max_nbytes"]
    )
    sizes = lines(nbytes=len(content), md5_cksum=md5_of(content), offset=offset)
    head = f"<data_server_request>\n<file_upload>\n{block('file_info', info)}{sizes}<data>\n"
    return head.encode() + content[offset:]


def read_reply(body: bytes) -> Reply:
    root = etree.fromstring(body)
    infos = {info.findtext("name"): info for info in root.iterchildren("file_info")}
    workunits = {unit.findtext("name"): unit for unit in root.iterchildren("workunit")}

    def files(owner: Element) -> list[File]:
        return [
            File(
                reference.findtext("open_name", ""),
                reference.find("main_program") is not None,
                infos[reference.findtext("file_name")],
            )
            for reference in owner.iterchildren("file_ref")
        ]

    def version_key(app: Element, owner: Element) -> tuple[str | None, ...]:
        return app.findtext("app_name"), *map(
            owner.findtext, ("platform", "version_num", "plan_class")
        )

    versions = {version_key(each, each): each for each in root.iterchildren("app_version")}
    tasks = []
    for result in root.iterchildren("result"):
        workunit = workunits[result.findtext("wu_name")]
        version = versions.get(version_key(workunit, result), etree.Element("anonymous"))
        tasks.append(
            Task(
                name=result.findtext("name", ""),
                workunit=result.findtext("wu_name", ""),
                resource=BY_WIRE_TYPE.get(version.findtext("coproc/type", ""), Resource.CPU),
                plan_class=result.findtext("plan_class", ""),
                command_line=" ".join(
                    [workunit.findtext("command_line", ""), version.findtext("cmdline", "")]
                ),
                deadline=float(result.findtext("report_deadline", "")),
                program_files=files(version),
                inputs=files(workunit),
                outputs=files(result),
            )
        )
    acknowledged = [ack.findtext("name", "") for ack in root.iterchildren("result_ack")]
    return Reply(root, tasks, acknowledged, [m.text or "" for m in root.iterchildren("message")])
