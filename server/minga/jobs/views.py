"""What the API says about batches, jobs, tasks and hosts."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from minga.apps.fields import Label, OpenName

ShownState = Literal["waiting", "running", "done", "failed", "cancelled"]


class JobCounts(BaseModel):
    waiting: int = 0
    running: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0

    @property
    def ended(self) -> int:
        return self.done + self.failed + self.cancelled

    @property
    def total(self) -> int:
        return self.waiting + self.running + self.ended


class BatchStatus(BaseModel):
    name: str
    app: str
    is_broadcasting: bool
    is_retired: bool
    jobs: JobCounts
    purged: int
    """Of the ended jobs, those that are deleted."""
    waiting_for_another_volunteer: int
    """Of the waiting jobs, those that their volunteers so far may not take again."""


class Status(BaseModel):
    jobs: JobCounts
    waiting_for_another_volunteer: int
    set_aside: int
    """Jobs whose validator or review failed."""
    undelivered: int
    """Jobs whose delivery has failed so far."""
    batches: list[BatchStatus]


class TrickleView(BaseModel):
    is_to_host: bool
    is_delivered: bool
    sent_at: int
    text: str


class Grant(BaseModel):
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


class TaskView(BaseModel):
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


class JobView(BaseModel):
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


class OutputView(BaseModel):
    name: OpenName
    sha256: str
    size: int
    path: str
    """Under the API's address."""


class EndedJob(BaseModel):
    rank: int
    name: Label
    state: ShownState
    failure: str | None
    outputs: list[OutputView]
    recalled: list[str]
    """The SHA-256 of outputs from before the job was run again."""


class HostView(BaseModel):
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


class Reason(BaseModel):
    rule: str
    hosts: int
    """How many it stops."""
    message: str
    """As one of them hears it."""
    remedy: str


class ResourceOutlook(BaseModel):
    resource: str
    would_get: int
    reason: Reason | None


class WhyHost(BaseModel):
    id: int
    name: str
    seen_at: datetime
    tasks_held: int
    resources: list[ResourceOutlook]


class WhyJob(BaseModel):
    name: str
    state: ShownState
    summary: str
    hosts_tried: int = 0
    hosts_able: int = 0
    reasons: list[Reason] = []


class PlanClassView(BaseModel):
    name: str
    resource: str
    is_built_in: bool


class Backlog(BaseModel):
    waiting_jobs: int
    unsent_tasks: int
    unsettled_jobs: int
    """Those that may need more tasks, once the duties have looked at them."""
    earliest_transition: datetime | None
    now: datetime


class DutyView(BaseModel):
    name: str
    interval: float
    ran_at: datetime | None = None
    is_late: bool = False
    backlog: int | None = None
    failed_at: datetime | None = None
    error: str | None = None
    set_aside: int = 0
    set_aside_for: str | None = None
    """The error of one of them."""


class Recalled(BaseModel):
    kind: str
    name: str
    jobs: list[str]
    """As BATCH/NAME."""


class RecallView(BaseModel):
    id: int
    kind: str
    name: str
    jobs: int
    created_at: datetime
    lifted_at: datetime | None
