"""What one ended task has to teach."""

import re
from dataclasses import dataclass
from enum import Enum

from minga.db.states import TaskState
from minga.jobs.lanes import Needs

_UTILISATION = re.compile(r"^minga: GPU utilisation ([01]\.\d+)$", re.MULTILINE)
_OUT_OF_MEMORY = re.compile(r"^MemoryError\b|std::bad_alloc|OutOfMemoryError", re.MULTILINE)
_OUTPUT_TOO_LARGE = "<error_code>-131"


class Limit(Enum):
    """Each value names the setting."""

    MEMORY = "memory"
    DISK = "disk"
    TIME = "deadline"


def limit_met(exit_status: int | None, stderr: str | None) -> Limit | None:
    """By a task that ended in an error."""
    if exit_status == 196 or (not exit_status and _OUTPUT_TOO_LARGE in (stderr or "")):
        return Limit.DISK
    if exit_status == 197:
        return Limit.TIME
    return Limit.MEMORY if exit_status == 198 or _OUT_OF_MEMORY.search(stderr or "") else None


def utilisation_in(stderr: str | None) -> float | None:
    found = _UTILISATION.findall(stderr or "")
    return min(1.0, float(found[-1])) if found else None


@dataclass(slots=True)
class Outcome:
    state: TaskState
    declared: Needs
    host_id: int
    volunteer_id: int
    version_id: int
    is_trusted: bool
    seconds: float
    """0 if its time says nothing."""
    rated_flops: float
    core_flops: float
    cpus: float = 1
    gpus: float = 0
    cpu_time: float | None = None
    peak_memory: float | None = None
    peak_disk: float | None = None
    memory_bound: float = 0
    disk_bound: float = 0
    limit: Limit | None = None
    host_memory: float = 0
    """Known if it ran out."""
    utilisation: float | None = None
    gpu_model: str | None = None
    sent_at: float = 0
    probe: tuple[float, ...] = ()
