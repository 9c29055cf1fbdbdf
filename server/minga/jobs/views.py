"""What the API says about batches, jobs, tasks and hosts."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from minga.apps.fields import FileOrFolder, Label, View
from minga.units import KB, MB

ShownState = Literal["waiting", "running", "done", "failed", "cancelled"]

BUNDLE_SIZE, BUNDLED_UP_TO = 8 * MB, 256 * KB
"""The API carries many files in one call: this much in all, in files of up to that."""


class JobCounts(View):
    waiting: int = 0
    running: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0

    @classmethod
    def sum(cls, parts: Iterable[JobCounts]) -> JobCounts:
        listed = list(parts)
        return cls(**{state: sum(getattr(p, state) for p in listed) for state in cls.model_fields})

    @property
    def ended(self) -> int:
        return self.done + self.failed + self.cancelled

    @property
    def total(self) -> int:
        return self.waiting + self.running + self.ended


class Forecast(View):
    """Seconds from now until the batch is finished."""

    soonest: float
    latest: float


class Submitted(View):
    batch: str
    jobs: int
    first_job_id: int
    last_job_id: int
    is_repeat: bool = False
    """An earlier call under the same key added them, and this one added nothing."""


class BatchStatus(View):
    id: int
    name: str
    app: str
    outputs: list[FileOrFolder]
    is_broadcasting: bool
    is_paused: bool
    is_retired: bool
    is_numbered: bool
    """It was imported or made by a remote call, so BOINC's tools know it by its id."""
    finish: Forecast | None = None
    jobs: JobCounts
    purged: int
    """Of the ended jobs, those that are deleted."""
    waiting_for_another_volunteer: int
    """Of the waiting jobs, those that their volunteers so far may not take again."""


class Status(View):
    jobs: JobCounts
    waiting_for_another_volunteer: int
    set_aside: int
    """Jobs whose validator or review failed."""
    undelivered: int
    """Jobs whose delivery has failed so far."""
    maintenance: str | None
    """What hosts are told, while it is on."""
    batches: list[BatchStatus]


class TrickleView(View):
    is_to_host: bool
    is_delivered: bool
    sent_at: int
    text: str


class Grant(View):
    """What a task's credit was reckoned from."""

    basis: str
    seconds: float
    peak_flops: float
    version_scale: float
    host_scale: float
    is_normal: bool
    cap: str | None
    claim: float
    anchor: float
    granted_at: datetime
    explanation: list[str] = []


class OutputView(View):
    name: FileOrFolder
    sha256: str
    size: int
    id: str
    """It is at `outputs/<id>` under the API's address."""


class TaskView(View):
    name: str
    host: int
    volunteer: int
    version: str
    state: str
    cause: str | None
    credit: float
    grant: Grant | None
    is_alone: bool
    """Adaptive replication sent it without a twin."""
    gpu_model: str | None
    exit_status: int | None
    cpu_time: float | None
    elapsed_time: float | None
    peak_working_set: int | None
    peak_swap: int | None
    peak_disk: int | None
    sent_at: datetime
    deadline_at: datetime
    reported_at: datetime | None
    stderr: str | None
    trickles: list[TrickleView]
    outputs: list[OutputView]


class JobView(View):
    name: str
    batch: str
    app: str
    state: ShownState
    failure: str | None
    set_aside_for: str | None
    undelivered_for: str | None
    accepted_task: str | None
    command_line: str
    tasks: list[TaskView]


class ReopenedJob(View):
    id: int
    name: Label
    recalled: list[str]
    """The SHA-256 of outputs from before the job was run again."""


class EndedJob(ReopenedJob):
    rank: int
    state: ShownState
    failure: str | None
    args: list[str]
    outputs: list[OutputView]


class HostView(View):
    id: int
    name: str
    volunteer: str
    volunteer_id: int
    team: str | None
    venue: str
    is_trusted: bool
    platform: str
    cpus: int
    gpus: list[str]
    gpu_active_frac: float
    credit: float
    seen_at: datetime


class Reason(View):
    rule: str
    hosts: int
    """How many it stops."""
    message: str
    """As one of them hears it."""
    remedy: str


class ResourceOutlook(View):
    resource: str
    would_get: int
    reason: Reason | None


class WhyHost(View):
    id: int
    name: str
    seen_at: datetime
    tasks_held: int
    resources: list[ResourceOutlook]


class WhyJob(View):
    name: str
    state: ShownState
    summary: str
    hosts_tried: int = 0
    hosts_able: int = 0
    reasons: list[Reason] = []


class PlanClassView(View):
    name: str
    resource: str
    is_built_in: bool


class Backlog(View):
    waiting_jobs: int
    unsent_tasks: int
    unsettled_jobs: int
    """Those that may need more tasks, once the duties have looked at them."""
    earliest_transition: datetime | None
    now: datetime


class DutyView(View):
    name: str
    interval: float
    ran_at: datetime | None = None
    is_late: bool = False
    backlog: int | None = None
    failed_at: datetime | None = None
    error: str | None = None
    set_aside: int = 0
    set_aside_for: str | None = None
    """Their commonest error."""


class Recalled(View):
    kind: str
    name: str
    jobs: list[str]
    """As BATCH/NAME."""


class RecallView(View):
    id: int
    kind: str
    name: str
    jobs: int
    created_at: datetime
    lifted_at: datetime | None


class JobUsage(View):
    """Times and credit are sums over the job's tasks, and peaks the largest."""

    id: int
    name: str
    state: ShownState
    args: str
    failure: str | None
    ended_at: datetime | None
    host: int | None
    """Whose result was accepted."""
    tasks: int
    elapsed_time: float | None
    cpu_time: float | None
    peak_working_set: int | None
    peak_swap: int | None
    peak_disk: int | None
    credit: float | None


class FailureGroup(View):
    cause: str
    count: int
    example: str
    """A job's name."""
    stderr: str = ""


class Failures(View):
    jobs: list[FailureGroup]
    tasks: list[FailureGroup]
    """Of all the batch's jobs, whether they have failed or not."""
    other_tasks: int
    """With rarer causes."""


class VersionView(View):
    app: str
    version: str
    resource: str
    kind: str
    stage: str
    valid_tasks: int
    created_at: datetime
