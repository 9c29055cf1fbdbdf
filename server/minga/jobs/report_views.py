"""What the API's reports say."""

from datetime import date, datetime
from typing import Literal

from minga.apps.fields import View


class Earner(View):
    id: int
    name: str
    total: float
    recent: float
    """Credit a day."""


class VersionScale(View):
    version: str
    resource: str
    samples: int
    mean_pfc: float
    scale: float | None


class AppCredit(Earner):
    min_avg_pfc: float = 1
    versions: list[VersionScale] = []


class CreditReport(View):
    project_flops: float
    apps: list[AppCredit]
    teams: list[Earner]
    volunteers: list[Earner]
    hosts: list[Earner]


class Usage(View):
    batch: str
    version: str
    tasks: int
    valid: int
    elapsed_time: float
    cpu_time: float
    credit: float
    peak_working_set: int | None
    peak_disk: int | None


class TimeEntry(View):
    name: str
    seconds: float
    """Device-seconds."""
    share: float
    worst_host: int
    """On which it takes the largest share of the time."""
    worst_share: float
    imbalance: float
    """That share, over the mean of all hosts'."""
    children: list[TimeEntry] = []


class TimeReport(View):
    threshold: float
    apps: list[TimeEntry]
    hidden: int
    """Entries that are under the threshold on every host."""


class Efficiency(View):
    app: str
    batch: str
    label: str
    cpu_tasks: int
    gpu_tasks: int
    cpu_use: float | None
    """Of CPU tasks: the share of their cores' time that they used."""
    gpu_tasks_cpu_use: float | None
    """Of GPU tasks: CPU time over elapsed time."""
    speed_up: float | None
    """Of a GPU over one of its host's cores, for the label."""
    gpu_use: float | None
    gpu_use_is: Literal["measured", "inferred"] | None
    verdict: Literal["cpu", "gpu"] | None


class GpuDay(View):
    day: date
    seconds: float
    cpu_bound_share: float


class EfficiencyReport(View):
    batches: list[Efficiency]
    days: list[GpuDay]


class MemoryUse(View):
    app: str
    batch: str
    hosts: int
    """That have reported a peak."""
    outgrown: int
    memory_bound: float
    typical_memory: float | None
    peak_memory: float | None
    peak_memory_host: int | None
    disk_bound: float
    typical_disk: float | None
    peak_disk: float | None
    peak_disk_host: int | None


class VersionChange(View):
    app: str
    version: str
    stage: str
    valid: int
    failure_share: float
    predecessor: str | None
    hosts: int = 0
    """That have run both."""
    time_ratio: float | None = None
    """The median over those hosts. Above 1 is slower."""
    is_same_work: bool = False
    """They ran both on jobs with one label."""
    failure_share_there: float | None = None
    predecessor_failure_share: float | None = None


class Estimates(View):
    """As multiples of what was declared, for a batch's jobs of about one size."""

    app: str
    batch: str
    declared: dict[str, float]
    tasks: int
    volunteers: int
    cpu_time: float
    gpu_time: float
    memory: float
    disk: float
    disk_limit: float
    deadline: float


class Alarm(View):
    kind: str
    subject: str
    message: str
    raised_at: datetime
    cleared_at: datetime | None = None
