"""Writes a scheduler reply: one element a line, raw UTF-8, as the client's tag scanner needs.

Names of apps, tasks and files, and URLs, are checked or built where they enter the project and
hold no markup. Everything else is escaped here.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from hashlib import md5
from typing import NamedTuple

from minga.protocol.command_line import MAX_BYTES
from minga.protocol.request import Trickle
from minga.protocol.xmltext import escape
from minga.units import DAY

MAX_MESSAGE = 1023
_START = "<scheduler_reply>\n<scheduler_version>803</scheduler_version>\n<dont_use_dcf/>\n"
_COPY = "<copy_file/>\n"
_STICKY = f"<sticky/>\n<sticky_lifetime>{30 * DAY}</sticky_lifetime>\n"


class Download(NamedTuple):
    name: str
    open_name: str
    url: str
    size: int
    md5: str
    is_sticky: bool = False
    """The client keeps it after its tasks have gone."""


class AppFile(NamedTuple):
    download: Download
    signature: str
    executable: bool
    is_main: bool
    is_copied: bool = False


class Upload(NamedTuple):
    name: str
    open_name: str
    url: str
    max_size: int
    ticket: str
    is_optional: bool = False


@dataclass(slots=True)
class VersionToRun:
    """A version, with the use it makes of one host."""

    app: str
    fraction_done_exact: bool
    non_cpu_intensive: bool
    number: int
    platform: str
    plan_class: str
    api_version: str
    gpu_type: str
    cpus: float
    gpus: float
    gpu_memory: float
    flops: float
    arguments: str
    files: list[AppFile]
    """Empty on the anonymous platform, where the client has the version already."""
    copies_files: bool
    """For a program that opens plain paths, not the client's link stubs."""
    is_wrapper: bool = False
    leading_arguments: str = ""
    """They go before the job's."""
    title: str = ""
    options: str = ""
    """Whole elements."""


@dataclass(slots=True)
class TaskToRun:
    name: str
    workunit: str
    version: VersionToRun
    command_line: str
    flops: float
    flops_limit: float
    memory: float
    disk: float
    deadline: float
    report_immediately: bool
    keywords: tuple[int, ...]
    inputs: list[Download]
    outputs: list[Upload]
    copied: Collection[str] = ()
    """Open names, like the next. They count even if the version does not copy every file."""
    gzipped: Collection[str] = ()


@dataclass(slots=True)
class AccountSummary:
    id: int
    name: str
    email: str
    cpid: str
    created_at: float
    credit: float
    recent_credit: float
    host_created_at: float
    host_credit: float
    host_recent_credit: float
    team_id: int
    team: str
    venue: str


@dataclass(slots=True)
class SchedulerReply:
    master_url: str
    project_name: str
    request_delay: float
    account: AccountSummary | None = None
    new_host_id: int | None = None
    """Only when it changes: the client answers any `hostid` by drawing a new identity."""
    call_back_after: float | None = None
    code_sign_key: str | None = None
    key_signature: str | None = None
    is_down: bool = False
    acknowledges_trickles: bool = False
    acknowledged: list[str] = field(default_factory=list)
    aborts: dict[str, bool] = field(default_factory=dict)
    """Tasks to drop, each with whether to drop it even if it has started."""
    trickles: list[Trickle] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    tasks: list[TaskToRun] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    """Whole elements, such as preferences, that are written once for many replies."""


def md5_hex(text: str) -> str:
    return md5(text.encode(), usedforsecurity=False).hexdigest()


def check_trickle(text: str) -> str:
    """The client copies a message's lines as they are, except those that hold one of its tags."""
    for forbidden in ("</trickle_down>", "<result_name>", "<time>", "\0"):
        if forbidden in text:
            raise ValueError(f"clients cannot pass on a message that holds {forbidden!r}")
    return text


def render_reply(reply: SchedulerReply) -> bytes:
    parts = [
        f"{_START}<master_url>{reply.master_url}</master_url>\n"
        f"<project_name>{escape(reply.project_name)}</project_name>\n"
        f"<request_delay>{reply.request_delay:.0f}</request_delay>\n"
    ]
    if reply.is_down:
        parts.append("<project_is_down/>\n")
    if reply.call_back_after:
        parts.append(f"<next_rpc_delay>{reply.call_back_after:.0f}</next_rpc_delay>\n")
    for priority, messages in (("low", reply.messages), ("notice", reply.notices)):
        for message in messages:
            parts.append(
                f'<message priority="{priority}">{escape(message, MAX_MESSAGE)}</message>\n'
            )
    if reply.account:
        parts.append(_account(reply.account))
    parts += reply.blocks
    if reply.new_host_id:
        parts.append(f"<hostid>{reply.new_host_id}</hostid>\n")
    if reply.code_sign_key:
        parts.append(f"<code_sign_key>\n{reply.code_sign_key}\n</code_sign_key>\n")
    if reply.key_signature:
        tag = "code_sign_key_signature"
        parts.append(f"<{tag}>\n{reply.key_signature}\n</{tag}>\n")
    if reply.acknowledges_trickles:
        parts.append("<message_ack/>\n")
    for name in reply.acknowledged:
        parts.append(f"<result_ack>\n<name>{escape(name)}</name>\n</result_ack>\n")
    for name, is_outright in reply.aborts.items():
        tag = "result_abort" if is_outright else "result_abort_if_not_started"
        parts.append(f"<{tag}>\n<name>{escape(name)}</name>\n</{tag}>\n")
    for trickle in reply.trickles:
        parts.append(
            f"<trickle_down>\n<result_name>{trickle.task}</result_name>\n"
            f"<time>{trickle.time}</time>\n{trickle.text}\n</trickle_down>\n"
        )
    _add_tasks(parts, reply.tasks)
    parts.append("</scheduler_reply>\n")
    return "".join(parts).encode()


def _account(account: AccountSummary) -> str:
    return (
        f"<userid>{account.id}</userid>\n"
        f"<user_name>{escape(account.name)}</user_name>\n"
        f"<user_total_credit>{account.credit:f}</user_total_credit>\n"
        f"<user_expavg_credit>{account.recent_credit:f}</user_expavg_credit>\n"
        f"<user_create_time>{account.created_at:.0f}</user_create_time>\n"
        f"<email_hash>{md5_hex(account.email)}</email_hash>\n"
        f"<cross_project_id>{account.cpid}</cross_project_id>\n"
        f"<external_cpid>{md5_hex(account.cpid + account.email)}</external_cpid>\n"
        f"<host_total_credit>{account.host_credit:f}</host_total_credit>\n"
        f"<host_expavg_credit>{account.host_recent_credit:f}</host_expavg_credit>\n"
        f"<host_create_time>{account.host_created_at:.0f}</host_create_time>\n"
        f"<teamid>{account.team_id}</teamid>\n"
        f"<team_name>{account.team and escape(account.team)}</team_name>\n"
        f"<host_venue>{account.venue}</host_venue>\n"
    )


def _add_tasks(parts: list[str], tasks: list[TaskToRun]) -> None:
    apps: set[str] = set()
    version_keys: dict[int, str] = {}
    files: set[str] = set()
    for task in tasks:
        version = task.version
        if version.app not in apps:
            apps.add(version.app)
            parts.append(_app(version))
        if not (key := version_keys.get(id(version))):
            key = version_keys[id(version)] = _version_key(version)
            if version.files:
                _add_version(parts, version, key, files)
        for download in task.inputs:
            if download.name not in files:
                files.add(download.name)
                parts.append(_download(download, _STICKY if download.is_sticky else ""))
        parts.append(_workunit_and_result(task, key))


def _app(version: VersionToRun) -> str:
    return (
        f"<app>\n<name>{version.app}</name>\n"
        f"<user_friendly_name>{escape(version.title or version.app)}</user_friendly_name>\n"
        f"<non_cpu_intensive>{version.non_cpu_intensive:d}</non_cpu_intensive>\n"
        f"<fraction_done_exact>{version.fraction_done_exact:d}</fraction_done_exact>\n</app>\n"
    )


def _version_key(version: VersionToRun) -> str:
    """The fields by which the client links a result to its version."""
    plan_class = version.plan_class and f"<plan_class>{escape(version.plan_class)}</plan_class>\n"
    return (
        f"<platform>{escape(version.platform)}</platform>\n"
        f"<version_num>{version.number}</version_num>\n{plan_class}"
    )


def _add_version(parts: list[str], version: VersionToRun, key: str, files: set[str]) -> None:
    references = []
    for file in version.files:
        if file.download.name not in files:
            files.add(file.download.name)
            signature = f"<file_signature>\n{file.signature}\n</file_signature>\n"
            parts.append(_download(file.download, "<executable/>\n" * file.executable + signature))
        use = "<main_program/>\n" * file.is_main + _COPY * file.is_copied
        references.append(_reference(file.download, use))
    parts.append(
        f"<app_version>\n<app_name>{version.app}</app_name>\n{key}"
        f"<avg_ncpus>{version.cpus:f}</avg_ncpus>\n<flops>{version.flops:.0f}</flops>\n"
    )
    if version.api_version:
        parts.append(f"<api_version>{version.api_version}</api_version>\n")
    if version.is_wrapper:
        parts.append("<is_wrapper/>\n")
    if version.arguments:
        parts.append(f"<cmdline>{version.arguments}</cmdline>\n")
    if version.gpus:
        parts.append(
            f"<coproc>\n<type>{escape(version.gpu_type)}</type>\n"
            f"<count>{version.gpus:f}</count>\n</coproc>\n<gpu_ram>{version.gpu_memory:.0f}</gpu_ram>\n"
        )
    parts.append(f"{version.options}{''.join(references)}</app_version>\n")


def _download(file: Download, extra: str) -> str:
    return (
        f"<file_info>\n<name>{file.name}</name>\n<download_url>{file.url}</download_url>\n"
        f"<nbytes>{file.size}</nbytes>\n<md5_cksum>{file.md5}</md5_cksum>\n{extra}</file_info>\n"
    )


def _reference(file: Download | Upload, use: str) -> str:
    return (
        f"<file_ref>\n<file_name>{file.name}</file_name>\n"
        f"<open_name>{file.open_name}</open_name>\n{use}</file_ref>\n"
    )


def _workunit_and_result(task: TaskToRun, version_key: str) -> str:
    copies_all = task.version.copies_files
    inputs = outputs = uploads = ""
    for download in task.inputs:
        inputs += _reference(download, _COPY * (copies_all or download.open_name in task.copied))
    for upload in task.outputs:
        use = _COPY * (copies_all or upload.open_name in task.copied)
        outputs += _reference(upload, f"{use}<optional/>\n" if upload.is_optional else use)
        packing = "<gzip_when_done/>\n" if upload.open_name in task.gzipped else ""
        uploads += (
            f"<file_info>\n<name>{upload.name}</name>\n<upload_url>{upload.url}</upload_url>\n"
            f"<max_nbytes>{upload.max_size}</max_nbytes>\n{packing}"
            f"<xml_signature>\n{upload.ticket}\n</xml_signature>\n</file_info>\n"
        )
    command_line = task.command_line and (
        f"<command_line>{escape(task.command_line, MAX_BYTES)}</command_line>\n"
    )
    if task.keywords:
        inputs += f"<job_keyword_ids>{', '.join(map(str, task.keywords))}</job_keyword_ids>\n"
    promptly = "<report_immediately/>\n" if task.report_immediately else ""
    return (
        f"<workunit>\n<name>{task.workunit}</name>\n<app_name>{task.version.app}</app_name>\n"
        f"<rsc_fpops_est>{int(task.flops)}</rsc_fpops_est>\n"
        f"<rsc_fpops_bound>{int(task.flops_limit)}</rsc_fpops_bound>\n"
        f"<rsc_memory_bound>{int(task.memory)}</rsc_memory_bound>\n"
        f"<rsc_disk_bound>{int(task.disk)}</rsc_disk_bound>\n{command_line}{inputs}</workunit>\n"
        f"{uploads}<result>\n<name>{task.name}</name>\n<wu_name>{task.workunit}</wu_name>\n"
        f"<report_deadline>{int(task.deadline)}</report_deadline>\n"
        f"{version_key}{promptly}{outputs}</result>\n"
    )
