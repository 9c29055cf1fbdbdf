"""Predicts when a task will be back, and says when it is late."""

from math import inf

from minga.db.states import TaskState
from minga.units import HOUR, MINUTE

_SLACK = HOUR / 2
"""Keeps a lazy report of a short task from counting as a long delay."""
MAX_DELAY = 10
_TIME_AWAY = 12 * HOUR
"""How long a host that is often off stays off."""
LATE_FACTOR, LATE_GRACE = 1.6, 10 * MINUTE


def cautious_turnaround(usual: float, share_of_time: float, delay: float) -> float:
    """`usual` goes by speed and backlog.

    This allows for the host's record too, and for its being switched off meanwhile.
    """
    away = (1 - share_of_time) * min(_TIME_AWAY, 2 * usual)
    return max(usual + away, (usual + _SLACK) * delay - _SLACK)


def delay_of(state: TaskState, predicted: float, taken: float | None) -> float | None:
    """By a task's state before its verdict. One that broke off tells nothing.

    `taken` is None for a task that never came back.
    """
    if state not in (TaskState.RETURNED, TaskState.TIMED_OUT):
        return None
    return MAX_DELAY if taken is None else min(MAX_DELAY, (taken + _SLACK) / (predicted + _SLACK))


def is_late(age: float, predicted: float, quick: float) -> bool:
    """Whether a new task, which would take `quick` seconds, is likely to be back first."""
    is_overdue = age > LATE_FACTOR * predicted + LATE_GRACE
    return quick < inf and (is_overdue or predicted - age > 5 * quick + LATE_GRACE)
