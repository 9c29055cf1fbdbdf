"""What the API's reports say."""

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
