"""Finds work that leaves a GPU idle.

A high share of CPU time proves nothing by itself, since drivers busy-wait. What settles it is how
much sooner a host's card finishes a job than one of its cores would.
"""

from dataclasses import dataclass, field
from typing import Literal

from minga.db.states import TaskState
from minga.insight.outcomes import Outcome
from minga.insight.polls import Poll

MIN_SPEED_UP = 2
BUSY_CPU = 0.5
TRIAL_TASKS = 12
"""Of a new label, on GPUs and on CPUs."""

Verdict = Literal["cpu", "gpu"]


@dataclass(slots=True)
class Comparison:
    on_cpu: Poll = field(default_factory=Poll)
    on_gpu: Poll = field(default_factory=Poll)
    """Both are what the host's cores could have done meanwhile, for each declared FLOP."""
    cpu_share: Poll = field(default_factory=Poll)
    """Of GPU tasks: CPU time over elapsed time."""
    confirmed: Poll = field(default_factory=Poll)
    """Counts the valid GPU tasks."""

    def add(self, task: Outcome) -> None:
        if not task.seconds:
            return
        # A GPU task that keeps several cores busy is compared with as many.
        share = None if task.cpu_time is None else task.cpu_time / task.seconds
        cores = max(1, min(task.cpus, share or 1) if task.gpus else task.cpus)
        work = task.seconds * task.core_flops * cores / task.declared.flops
        samples = [(self.on_gpu if task.gpus else self.on_cpu, work)]
        if task.gpus and share is not None:
            samples.append((self.cpu_share, share))
        if task.gpus and task.state == TaskState.VALID:
            samples.append((self.confirmed, 1))
        for poll, sample in samples:
            poll.add(task.volunteer_id, sample, is_trusted=task.is_trusted)

    @staticmethod
    def _is_known(poll: Poll) -> bool:
        return poll.is_usable and poll.samples >= 3

    @property
    def speed_up(self) -> float | None:
        if self._is_known(self.on_cpu) and self._is_known(self.on_gpu):
            return self.on_cpu.typical() / self.on_gpu.typical()
        return None

    @property
    def verdict(self) -> Verdict | None:
        if self._is_known(self.cpu_share) and self.cpu_share.typical() < BUSY_CPU:
            return "gpu"
        if (speed_up := self.speed_up) is None:
            return None
        if speed_up >= MIN_SPEED_UP:
            return "gpu"
        # No more GPU tasks would come to put a false verdict right.
        return "cpu" if self.on_gpu.is_settled or self.confirmed.is_usable else None
