"""The states that jobs and tasks pass through, and the schema's other enumerations."""

from enum import StrEnum


class JobState(StrEnum):
    OPEN = "open"
    """Shown as waiting or running, which follows from the job's tasks."""
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class TaskState(StrEnum):
    RUNNING = "running"
    TIMED_OUT = "timed_out"
    LOST = "lost"
    """The host no longer has it, and it could not be sent again."""
    RETURNED = "returned"
    """Reported as a success, and not yet confirmed."""
    VALID = "valid"
    INVALID = "invalid"
    ERROR = "error"
    INCOMPLETE = "incomplete"
    """Reported as a success, without all of its outputs."""
    UNSTARTED = "unstarted"
    """The host lacks something that the program needs, which is no fault of the job."""
    OUTGROWN = "outgrown"
    """It ran into a limit that was too low, which is no fault of the host."""
    REJECTED = "rejected"
    """The validator found it unsound by itself."""
    RECALLED = "recalled"
    """Its host, volunteer, version or GPU model is distrusted."""
    ABORTED = "aborted"
    UNUSED = "unused"
    """A success that could not count: its job had failed, or its volunteer holds another task."""


class Finding(StrEnum):
    """What a validator makes of one task by itself."""

    PENDING = "pending"
    GOOD = "good"
    OUTLIER = "outlier"
    """Good, with a run time that says nothing about speed."""
    SUSPICIOUS = "suspicious"
    """It never settles a job alone."""
    BAD = "bad"


class CreditOwner(StrEnum):
    HOST = "host"
    VOLUNTEER = "volunteer"
    TEAM = "team"
    APP = "app"
    VERSION = "version"
    """Accrues its tasks' claims, not their credit."""


REPORTABLE = (TaskState.RUNNING, TaskState.TIMED_OUT, TaskState.LOST)
COUNTING = (TaskState.RUNNING, TaskState.RETURNED, TaskState.VALID, TaskState.INVALID)
"""Running and successful tasks, of which a volunteer has at most one for each job."""
ERRORS = (TaskState.ERROR, TaskState.INCOMPLETE, TaskState.REJECTED)
BLAMED = (*ERRORS, TaskState.INVALID, TaskState.TIMED_OUT, TaskState.UNSTARTED)
SOME_OPEN = "end_rank IS NULL ORDER BY end_rank"
"""Before a LIMIT. With no order, the planner scans the table, where open jobs come last."""
IS_PAST = "COALESCE(state <> 'running', false)"
"""Spelt so that only a statement which means to can choose the index `tasks_past`."""


def sql_list(states: tuple[TaskState, ...]) -> str:
    return "({})".format(", ".join(f"'{state}'" for state in states))
