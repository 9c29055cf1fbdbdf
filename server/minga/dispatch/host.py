"""A calling host as the planner sees it: its request, and the server's own records of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from minga.accounts.preferences import DEFAULTS, Preferences
from minga.credit.records import RELIABLE_AFTER
from minga.db.states import JobState
from minga.protocol.names import TaskKey
from minga.protocol.request import Availability, Demand, Profile
from minga.protocol.resources import Resource
from minga.units import DAY

MIN_AVAILABILITY = 0.1


class Running(NamedTuple):
    key: TaskKey
    version_id: int
    sent_at: float
    deadline_at: float
    cpus: float
    gpus: float
    expected_time: float
    job_state: JobState


class Standing(NamedTuple):
    """What the host's past tasks of one version have shown."""

    pace_samples: int = 0
    pace: float = 0.0
    quota_change: int = 0
    valid_streak: int = 0
    start_failures: int = 0
    delay: float = 0

    @property
    def cannot_start(self) -> bool:
        """A version that has worked here before may only have met a bad job."""
        return self.start_failures >= (3 if self.pace_samples else 1)

    @property
    def is_reliable(self) -> bool:
        return self.valid_streak >= RELIABLE_AFTER and self.quota_change >= 0


UNTRIED = Standing()


@dataclass(slots=True)
class Host:
    id: int
    volunteer_id: int
    profile: Profile
    availability: Availability
    demands: dict[Resource, Demand]
    is_trusted: bool = False
    team: str | None = None
    preferences: Preferences = DEFAULTS
    standings: dict[int, Standing] = field(default_factory=dict)
    sent_today: dict[int, int] = field(default_factory=dict)
    network: int | None = None
    """Negative. None if it is exempt from the rule of one vote for each."""
    is_blocked: bool = False
    tasks: list[Running] = field(default_factory=list)
    """What it holds, by the server's records."""
    held_jobs: set[int] = field(default_factory=set)
    """Jobs of which the client has a task that the server has given up on."""
    sticky_files: set[str] = field(default_factory=set)

    def devices(self, resource: Resource) -> int:
        if resource is not Resource.CPU:
            return gpu.count if (gpu := self.profile.gpu(resource)) else 0
        cpus = self.profile.usable_cpus
        return min(cpus, self.preferences.max_cpus or cpus)

    def ask_for_everything(self) -> None:
        resources = [*(gpu.resource for gpu in self.profile.gpus), Resource.CPU]
        self.demands = {resource: Demand(1, self.devices(resource), 0) for resource in resources}

    def gpu_model(self, resource: Resource) -> str | None:
        return (
            gpu.model
            if resource is not Resource.CPU and (gpu := self.profile.gpu(resource))
            else None
        )

    def share_of_time(self, resource: Resource) -> float:
        """How much of the day the resource computes."""
        time = self.availability
        active = time.active_frac if resource is Resource.CPU else time.gpu_active_frac
        return max(time.on_frac * active, MIN_AVAILABILITY)


def quota_day(host_id: int, now: float) -> int:
    """Each host's day turns at its own hour, so that the fleet does not return all at once."""
    return int((now + host_id * 7919) // DAY)


def read_sent_today(stored: str, day: int) -> dict[int, int]:
    stored_day, *counts = stored.split(" ")
    if stored_day != str(day):
        return {}
    return {int(version): int(count) for version, _, count in (c.partition(":") for c in counts)}


def write_sent_today(sent: dict[int, int], day: int) -> str:
    return " ".join([str(day), *[f"{version}:{count}" for version, count in sent.items()]])
