"""Learns what a batch's jobs of about one size need, as multiples of what was declared.

Time is measured against hosts' benchmarks, never against a speed that was learned from these same
estimates. So neither can drift.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import ceil, log2

from minga.db.states import TaskState
from minga.insight.outcomes import Limit, Outcome
from minga.insight.polls import Poll
from minga.jobs.lanes import Needs, Scale
from minga.units import DAY, MB

MARGIN = 1.1
DISK_HEADROOM = 4
"""Clients sample disk seldom, so a reported peak may be far below the true one."""
TASKS_IN_A_DEADLINE = 3
DISK_GROWTH = 8
DEADLINE_GROWTH, MAX_DEADLINE_GROWTH = 4, 16
_CREDIBLE_SHORTAGE = 32
_WORTH_TELLING = 0.03
_LONGEST_DEADLINE = 366 * DAY


@dataclass(slots=True)
class Evidence:
    cpu_time: Poll = field(default_factory=Poll)
    gpu_time: Poll = field(default_factory=Poll)
    memory: Poll = field(default_factory=Poll)
    disk: Poll = field(default_factory=Poll)
    memory_exceeded: Poll = field(default_factory=Poll)
    disk_exceeded: Poll = field(default_factory=Poll)
    deadline_used: Poll = field(default_factory=Poll)

    def add(self, task: Outcome) -> None:
        declared = task.declared
        samples: list[tuple[Poll, float | None]] = []
        if task.state == TaskState.VALID:
            size = task.seconds * task.rated_flops / declared.flops
            # A probe that has no peaks has still shown what is enough.
            _, memory, disk = [each / MARGIN for each in task.probe] or (0, 0, 0)
            memory = max(task.peak_memory, MB) / declared.memory if task.peak_memory else memory
            disk = max(task.peak_disk, MB) / declared.disk if task.peak_disk else disk
            samples = [
                (self.gpu_time if task.gpus else self.cpu_time, size),
                (self.deadline_used, task.seconds / declared.deadline),
                (self.memory, memory),
                (self.disk, disk),
            ]
        elif task.state == TaskState.OUTGROWN and task.limit is Limit.DISK:
            samples = [(self.disk_exceeded, task.disk_bound / declared.disk)]
        elif task.state == TaskState.OUTGROWN and task.limit is Limit.MEMORY:
            samples = [(self.memory_exceeded, task.host_memory / declared.memory)]
        for poll, sample in samples:
            if sample:
                poll.add(task.volunteer_id, sample, is_trusted=task.is_trusted)

    def size(self, *, on_gpu: bool) -> float | None:
        """On however little evidence. A host's own pace is measured against this."""
        poll = self.gpu_time if on_gpu else self.cpu_time
        return poll.typical() if poll.voices else None

    def scale(self, before: Scale, declared: Needs, max_growth: float) -> Scale:
        """What is not known yet stays as it was."""
        cpu, gpu = (p.typical() if p.is_usable else None for p in (self.cpu_time, self.gpu_time))
        memory, disk, exceeded = map(_need, (self.memory, self.disk, self.disk_exceeded))
        too_little = MARGIN * _need(self.memory_exceeded)
        limit = max(DISK_HEADROOM * disk or before.disk_limit, DISK_GROWTH * exceeded, 1)
        deadline = before.deadline
        if self.deadline_used.is_settled:
            deadline = max(1, TASKS_IN_A_DEADLINE * self.deadline_used.typical())
        times = [poll for poll in (self.cpu_time, self.gpu_time) if poll.is_usable]
        return Scale(
            cpu_time=cpu or before.cpu_time,
            gpu_time=gpu or before.gpu_time,
            memory=min(MARGIN * memory or max(before.memory, too_little), max_growth),
            disk=min(MARGIN * disk or max(before.disk, exceeded), max_growth),
            deadline=min(deadline, max_growth, _LONGEST_DEADLINE / declared.deadline),
            disk_limit=min(limit, max_growth),
            is_doubtful=not all(p.is_settled for p in times) if times else before.is_doubtful,
        )


def _need(poll: Poll) -> float:
    """0 if unknown. One or two volunteers can lower a need, and not raise it."""
    high = poll.high() if poll.is_usable else 0
    return high if poll.is_settled or MARGIN * high < 1 else 0


def has_moved(old: Scale, new: Scale) -> bool:
    return any(abs(b - a) > _WORTH_TELLING * a for a, b in zip(old, new, strict=True))


def may_grow(
    limit: Limit, declared: Needs, disk_bound: float, earlier: int, max_growth: float
) -> bool:
    """Whether a job whose task met that limit can be given more. `earlier` tasks met it too."""
    if limit is Limit.DISK:
        return disk_bound < 0.999 * max_growth * declared.disk
    if limit is Limit.TIME:
        return bool(DEADLINE_GROWTH**earlier < min(max_growth, MAX_DEADLINE_GROWTH))
    return max_growth > 1


def is_credible_shortage(host_memory: float, usual_need: float | None) -> bool:
    """Or one host could put a job beyond all others' reach."""
    return not usual_need or host_memory < _CREDIBLE_SHORTAGE * usual_need


def growth_after(
    outgrown: Iterable[tuple[Limit, float, float]], declared: Needs, max_growth: float
) -> tuple[float, ...]:
    """The least memory, disk, disk limit and deadline of a job's next task, as multiples.

    Each task gives the limit that it met, its disk bound and its host's memory.
    """
    memory, disk, deadline = 0.0, 0.0, 0.0
    for limit, disk_bound, host_memory in outgrown:
        if limit is Limit.MEMORY:
            memory = max(memory, _rounded_up(1.01 * host_memory / declared.memory))
        elif limit is Limit.DISK:
            disk = max(disk, min(_rounded_up(DISK_GROWTH * disk_bound / declared.disk), max_growth))
        else:
            deadline = min(DEADLINE_GROWTH * max(1, deadline), max_growth)
    return memory, disk / DISK_GROWTH, disk, deadline


def _rounded_up(factor: float) -> float:
    """To one of few values, since each makes a lane."""
    return float(2 ** (ceil(8 * log2(factor) - 1e-4) / 8)) if factor > 0 else 0.0
