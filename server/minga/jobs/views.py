"""What the API says about batches, jobs, tasks and hosts."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from minga.apps.manifest import OpenName
from minga.jobs.spec import Label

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
    jobs: JobCounts
    waiting_for_another_volunteer: int
    """Of the waiting jobs, those that their volunteers so far may not take again."""


class Status(BaseModel):
    jobs: JobCounts
    waiting_for_another_volunteer: int
    set_aside: int
    """Jobs whose review failed. `minga check` names them."""
    batches: list[BatchStatus]


class TrickleView(BaseModel):
    is_to_host: bool
    is_delivered: bool
    sent_at: int
    text: str


class TaskView(BaseModel):
    name: str
    host: int
    volunteer: int
    version: str
    state: str
    cause: str | None
    credit: float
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
