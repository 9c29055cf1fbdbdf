"""A calling host as the planner sees it: its request, and the server's own records of it."""

from dataclasses import dataclass
from typing import NamedTuple

from minga.protocol.names import TaskKey
from minga.protocol.request import Availability, Demand, Profile
from minga.protocol.resources import Resource
from minga.units import DAY


class Running(NamedTuple):
    key: TaskKey
    version_id: int
    sent_at: float
    deadline_at: float


class Standing(NamedTuple):
    """What the host's past tasks of one version have shown."""

    pace_samples: int = 0
    pace: float = 0.0
    quota_change: int = 0


@dataclass(slots=True)
class Host:
    id: int
    volunteer_id: int
    is_trusted: bool
    profile: Profile
    availability: Availability
    demands: dict[Resource, Demand]
    in_progress: dict[Resource, int]
    held_jobs: set[int]
    """Jobs of which the client has a task that the server has given up on."""
    standings: dict[int, Standing]
    sent_today: dict[int, int]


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
