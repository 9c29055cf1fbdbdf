"""The life cycle: given a job and its tasks, what should happen next."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from minga.db.states import COUNTING, JobState, TaskState
from minga.units import counted

MAX_ERRORS = 4
MAX_TRIES_FOR_EACH_VOLUNTEER = 2
"""Fewer than MAX_ERRORS, so that no one volunteer can fail a job."""
MAX_TIE_BREAKERS = 4
MAX_ATTEMPTS = 30

_ERRORS = (TaskState.ERROR, TaskState.INCOMPLETE)
_COMMITTING = (TaskState.RUNNING, TaskState.RETURNED, TaskState.TIMED_OUT)


@dataclass(slots=True)
class Task:
    attempt: int
    volunteer_id: int
    is_trusted: bool
    state: TaskState
    answer: Hashable | None = None
    """Equal for tasks whose outputs agree. None if any output is missing."""


@dataclass(frozen=True, slots=True)
class Job:
    state: JobState
    quorum: int
    accepted_attempt: int | None = None
    binds_from: int = 0
    """Earlier tasks ran on hosts of a class that the job was released from."""
    max_attempts: int = MAX_ATTEMPTS


@dataclass(slots=True)
class Decision:
    state: JobState
    accepted_attempt: int | None = None
    failure: str | None = None
    verdicts: dict[int, TaskState] = field(default_factory=dict)
    """The new state of each task that changes, by attempt."""
    copies: int = 0
    """How many more tasks to send."""
    barred: list[int] = field(default_factory=list)
    """The volunteers who may not have them."""
    like_attempt: int | None = None
    """The task whose version and class they must share, in an app that asks for that."""
    is_retry: bool = False


def advance(job: Job, tasks: Sequence[Task]) -> Decision:
    """Applying a decision and asking again changes nothing, so a review is always safe."""
    decision = Decision(job.state, job.accepted_attempt)
    returned = []
    for task in tasks:
        if task.state == TaskState.RETURNED:
            if task.answer is None:
                decision.verdicts[task.attempt] = TaskState.INCOMPLETE
            else:
                returned.append(task)

    if job.state == JobState.OPEN:
        if accepted := _consensus(returned, job.quorum):
            decision.state, decision.accepted_attempt = JobState.DONE, accepted.attempt
        else:
            _retry_or_fail(decision, job, tasks)

    if decision.state == JobState.DONE:
        right = next(task.answer for task in tasks if task.attempt == decision.accepted_attempt)
        for task in returned:
            if task.answer == right:
                decision.verdicts[task.attempt] = TaskState.VALID
            else:
                # Another class of host may differ without being wrong.
                is_alike = min(task.attempt, decision.accepted_attempt or 0) >= job.binds_from
                decision.verdicts[task.attempt] = (
                    TaskState.INVALID if is_alike else TaskState.UNUSED
                )
    elif decision.state != JobState.OPEN:
        decision.verdicts |= {task.attempt: TaskState.UNUSED for task in returned}
    return decision


def _consensus(returned: Sequence[Task], quorum: int) -> Task | None:
    for task in returned:
        if task.is_trusted:
            return task
    if len(returned) < quorum:
        return None
    (answer, votes), *others = Counter(task.answer for task in returned).most_common(2)
    is_tied = quorum > 1 and others and others[0][1] == votes
    if votes <= quorum // 2 or is_tied:
        return None
    return next(task for task in returned if task.answer == answer)


def _retry_or_fail(decision: Decision, job: Job, tasks: Sequence[Task]) -> None:
    states = [(task, decision.verdicts.get(task.attempt, task.state)) for task in tasks]
    binding = [(task, state) for task, state in states if task.attempt >= job.binds_from]
    running = [task for task, state in binding if state == TaskState.RUNNING]
    quorum, returned = job.quorum, sum(state == TaskState.RETURNED for _, state in binding)
    errors = [task for task, state in states if state in _ERRORS]

    failure = None
    if len(errors) >= MAX_ERRORS:
        failure = f"{len(errors)} tasks ended in errors"
    elif returned >= quorum + MAX_TIE_BREAKERS:
        failure = f"{returned} results came back, and too few of them agree"
    elif len(tasks) >= job.max_attempts:
        failure = f"too few results came back from {counted(len(tasks), 'task')}"
    if failure:
        # Tasks that are still running may yet save the job, and their volunteers' work with it.
        if not any(state == TaskState.RUNNING for _, state in states):
            decision.state, decision.failure = JobState.FAILED, failure
        return

    if not any(task.is_trusted for task in running):
        decision.copies = max(0, max(quorum, returned + 1) - returned - len(running))
    decision.like_attempt = next((t.attempt for t, state in binding if state in _COMMITTING), None)
    decision.is_retry = returned >= quorum or any(state not in COUNTING for _, state in states)
    tries = Counter(
        task.volunteer_id for task, state in states if not (task.is_trusted or state in COUNTING)
    )
    decision.barred = [task.volunteer_id for task, state in states if state in COUNTING] + [
        volunteer for volunteer, count in tries.items() if count >= MAX_TRIES_FOR_EACH_VOLUNTEER
    ]
