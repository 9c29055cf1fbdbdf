"""Says what BOINC's results are in Minga's terms, and what that leaves their job as."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from minga.db.states import COUNTING, JobState, TaskState
from minga.protocol.request import GIVEN_UP

_IN_PROGRESS = 4
_SUCCESS, _CLIENT_ERROR = 1, 3
_BY_OUTCOME = {4: TaskState.TIMED_OUT, 6: TaskState.REJECTED, 7: TaskState.LOST}
_BY_VALIDATE_STATE = {
    0: TaskState.RETURNED,
    1: TaskState.VALID,
    2: TaskState.INVALID,
    4: TaskState.RETURNED,
}
_CANCELLED = 16
_FAILURES = {
    1: "no host could take it",
    2: "too many tasks ended in errors",
    4: "too few results agreed",
    8: "too few results came back",
}


class Result(NamedTuple):
    workunitid: int
    id: int
    name: bytes
    xml_doc_in: bytes | None
    server_state: int
    outcome: int
    validate_state: int
    exit_status: int
    app_version_id: int
    sent_time: int
    report_deadline: int
    received_time: int
    flops_estimate: float
    cpu_time: float
    elapsed_time: float
    peak_working_set_size: float
    peak_swap_size: float
    peak_disk_usage: float
    granted_credit: float
    stderr_out: bytes | None
    hostid: int
    owner: int | None
    """None if the host or its account is gone, like the rest."""
    p_fpops: float | None
    avg_turnaround: float | None
    os_name: bytes | None
    p_vendor: bytes | None
    p_model: bytes | None


@dataclass(slots=True)
class OldTask:
    result: Result
    state: TaskState
    uploads: list[tuple[str, int]] = field(default_factory=list)
    """The name and size limit of each output."""
    found: dict[int, str] = field(default_factory=dict)
    """The paths of those that have arrived, by position."""


def state_of(result: Result, accepted_id: int) -> TaskState | None:
    """None for one that never went to a host, or whose account has been wiped."""
    if result.id == accepted_id:
        return TaskState.VALID
    if result.server_state < _IN_PROGRESS or not result.hostid:
        return None
    if result.server_state == _IN_PROGRESS:
        return TaskState.RUNNING
    if result.outcome == _SUCCESS:
        return _BY_VALIDATE_STATE.get(result.validate_state, TaskState.UNUSED)
    if result.outcome == _CLIENT_ERROR:
        return TaskState.ABORTED if result.exit_status in GIVEN_UP else TaskState.ERROR
    return _BY_OUTCOME.get(result.outcome, TaskState.LOST)


def failure_of(error_mask: int) -> tuple[JobState, str | None]:
    if error_mask & _CANCELLED:
        return JobState.CANCELLED, None
    causes = [cause for bit, cause in _FAILURES.items() if error_mask & bit]
    return JobState.FAILED, f"in BOINC, {' and '.join(causes) or 'it had no result'}"


def count_each_volunteer_once(tasks: Sequence[OldTask], accepted: OldTask | None) -> None:
    """A second task may still be reported, and counts only if the first has come to nothing."""
    counted = set()
    for task in sorted(tasks, key=lambda t: (t is not accepted, t.state == TaskState.RUNNING)):
        if not accepted and task.state in (TaskState.VALID, TaskState.INVALID):
            task.state = TaskState.UNUSED
        if task.state in COUNTING:
            if task.result.owner in counted:
                is_out = task.state == TaskState.RUNNING
                task.state = TaskState.TIMED_OUT if is_out else TaskState.UNUSED
            counted.add(task.result.owner)
