"""The life cycle: given a job and its tasks, what should happen next."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from minga.db.states import COUNTING, ERRORS, Finding, JobState, TaskState
from minga.units import counted

MAX_ERRORS = 4
MAX_TRIES_FOR_EACH_VOLUNTEER = 2
"""Fewer than MAX_ERRORS, so that no one volunteer can fail a job."""
MAX_TIE_BREAKERS = 4
MAX_ATTEMPTS = 30
MAX_DUPLICATES = 4

_NOT_A_TRY = (TaskState.RECALLED, TaskState.OUTGROWN)
_COMMITTING = (TaskState.RUNNING, TaskState.RETURNED, TaskState.TIMED_OUT)


class Failure(IntEnum):
    """The values are BOINC's error bits."""

    ERRORS = 2
    DISAGREEMENT = 4
    TOO_MANY_TASKS = 8


@dataclass(slots=True)
class Task:
    attempt: int
    volunteer_id: int
    is_trusted: bool
    state: TaskState
    answer: Hashable | None = None
    """Equal for tasks whose outputs are known to agree. None if any output is missing."""
    networks: Collection[int] = ()
    """Those that it was sent to and reported from, unless they are exempt."""
    is_alone: bool = False
    """Adaptive replication trusts it, as long as no other result has come back."""
    is_distrusted: bool = False
    finding: Finding = Finding.GOOD
    matches: Collection[int] = ()
    """The attempts that a validator found it to agree with."""
    is_late: bool = False
    """It is running, and its job should not wait for it."""
    has_outgrown: bool = False
    """Its error came from a limit that can be raised."""
    is_excused: bool = False
    """Its version fails nearly everywhere, so its error says nothing about the job."""

    def agrees_with(self, other: Task) -> bool:
        return (
            self.answer == other.answer
            or other.attempt in self.matches
            or self.attempt in other.matches
        )


@dataclass(slots=True)
class Job:
    state: JobState
    quorum: int
    accepted_attempt: int | None = None
    binds_from: int = 0
    """Earlier tasks ran on hosts of a class that the job was released from."""
    max_attempts: int = MAX_ATTEMPTS
    run_from: int = 0
    """Earlier tasks are from before the job was reopened, and count towards no limit."""


@dataclass(slots=True)
class Decision:
    state: JobState
    accepted_attempt: int | None = None
    failure: str | None = None
    failure_kind: Failure | None = None
    verdicts: dict[int, TaskState] = field(default_factory=dict)
    """The new state of each task that changes, by attempt."""
    copies: int = 0
    """How many more tasks to send."""
    barred: list[int] = field(default_factory=list)
    """The volunteers who may not have them, and then the networks."""
    like_attempt: int | None = None
    """The task whose version and class they must share, in an app that asks for that."""
    is_retry: bool = False
    is_duplicate: bool = False
    """The copies would not be needed but for late tasks."""
    is_confirmed: bool = False
    """The job's result rests on more than one task."""

    def was_checked(self, valid: Task) -> bool:
        """Unless adaptive replication took it on trust."""
        return self.is_confirmed or not valid.is_alone


def advance(job: Job, tasks: Sequence[Task]) -> Decision:
    """Applying a decision and asking again changes nothing, so a review is always safe."""
    decision = Decision(job.state, job.accepted_attempt)
    sound = []
    for task in tasks:
        if task.state == TaskState.ERROR and task.has_outgrown:
            decision.verdicts[task.attempt] = TaskState.OUTGROWN
        if task.state != TaskState.RETURNED:
            continue
        if task.is_distrusted:
            decision.verdicts[task.attempt] = TaskState.RECALLED
        elif task.answer is None:
            decision.verdicts[task.attempt] = TaskState.INCOMPLETE
        elif task.finding == Finding.BAD:
            decision.verdicts[task.attempt] = TaskState.REJECTED
        elif task.finding != Finding.PENDING:
            sound.append(task)

    if job.state == JobState.OPEN:
        if accepted := _consensus(sound, job.quorum):
            decision.state, decision.accepted_attempt = JobState.DONE, accepted.attempt
        else:
            _retry_or_fail(decision, job, tasks)

    if decision.state == JobState.DONE:
        right = next(task for task in tasks if task.attempt == decision.accepted_attempt)
        for task in sound:
            if task.agrees_with(right):
                decision.verdicts[task.attempt] = TaskState.VALID
            else:
                # Another class of host may differ without being wrong.
                is_alike = min(task.attempt, right.attempt) >= job.binds_from
                decision.verdicts[task.attempt] = (
                    TaskState.INVALID if is_alike else TaskState.UNUSED
                )
        valid = sum(state == TaskState.VALID for state in decision.verdicts.values())
        decision.is_confirmed = job.state == JobState.DONE or valid > 1
    elif decision.state != JobState.OPEN:
        for task in tasks:
            if task.state == TaskState.RETURNED:
                decision.verdicts.setdefault(task.attempt, TaskState.UNUSED)
    return decision


def rests_on_distrusted(job: Job, tasks: Sequence[Task]) -> bool:
    """Whether a job that is done would not have its result without its distrusted tasks."""
    left = [task for task in tasks if task.state == TaskState.VALID and not task.is_distrusted]
    if not any(task.attempt == job.accepted_attempt for task in left):
        return True
    stands_alone = any(_may_decide_alone(task, job.quorum) for task in left)
    return not stands_alone and _votes(left) <= max(job.quorum, 2) // 2


def _may_decide_alone(task: Task, quorum: int, *, is_only: bool = True) -> bool:
    is_believed = task.is_trusted or quorum == 1 or (task.is_alone and is_only)
    return is_believed and task.finding != Finding.SUSPICIOUS


def _votes(tasks: Iterable[Task]) -> int:
    """Tasks that share a network have one between them."""
    votes = 0
    heard: set[int] = set()
    for task in tasks:
        votes += heard.isdisjoint(task.networks)
        heard.update(task.networks)
    return votes


def _consensus(sound: Sequence[Task], quorum: int) -> Task | None:
    for task in sound:
        if _may_decide_alone(task, quorum, is_only=len(sound) == 1):
            return task
    if _votes(sound) < (quorum := max(quorum, 2)):
        return None
    # Agreement within a tolerance is not transitive, so each task has supporters of its own.
    support = [_votes(filter(task.agrees_with, sound)) for task in sound]
    best = sound[support.index(most := max(support))]
    rivals = (
        votes for task, votes in zip(sound, support, strict=True) if not task.agrees_with(best)
    )
    return best if most > quorum // 2 and most not in rivals else None


def _retry_or_fail(decision: Decision, job: Job, tasks: Sequence[Task]) -> None:
    states = [(task, decision.verdicts.get(task.attempt, task.state)) for task in tasks]
    live = [task for task, state in states if state in (TaskState.RUNNING, TaskState.RETURNED)]
    awaited = [t for t in live if t.state == TaskState.RUNNING or t.finding == Finding.PENDING]
    binding = [task for task in live if task.attempt >= job.binds_from]
    returned = [task for task in binding if task not in awaited]
    this_run = [
        (task, state)
        for task, state in states
        if task.attempt >= job.run_from and not task.is_excused
    ]

    if failure := _failure(job, [state for _, state in this_run], returned):
        # Tasks that are still out may yet save the job, and their volunteers' work with it.
        if not awaited:
            decision.state = JobState.FAILED
            decision.failure_kind, decision.failure = failure
        return

    late = [t for t in binding if t.is_late and t.state == TaskState.RUNNING][:MAX_DUPLICATES]
    decision.copies = _copies_wanted(job, [t for t in binding if t not in late], returned)
    decision.is_duplicate = bool(late) and not _copies_wanted(job, binding, returned)
    decision.like_attempt = next(
        (t.attempt for t, state in states if state in _COMMITTING and t.attempt >= job.binds_from),
        None,
    )
    decision.is_retry = len(returned) >= job.quorum or any(s not in COUNTING for _, s in states)
    tries = Counter(
        task.volunteer_id
        for task, state in this_run
        if not (task.is_trusted or state in COUNTING or state in _NOT_A_TRY)
    )
    decision.barred = [
        *(task.volunteer_id for task, state in states if state in COUNTING),
        *(volunteer for volunteer, count in tries.items() if count >= MAX_TRIES_FOR_EACH_VOLUNTEER),
        *dict.fromkeys(network for task in binding for network in task.networks),
    ]


def _copies_wanted(job: Job, counted_on: Sequence[Task], returned: Sequence[Task]) -> int:
    out = (task for task in counted_on if task not in returned)
    if any(task.is_trusted or (task.is_alone and not returned) for task in out):
        return 0
    return max(0, max(job.quorum, _votes(returned) + 1) - _votes(counted_on))


def _failure(
    job: Job, states: Sequence[TaskState], returned: Sequence[Task]
) -> tuple[Failure, str] | None:
    if (errors := sum(state in ERRORS for state in states)) >= MAX_ERRORS:
        return Failure.ERRORS, f"{errors} tasks ended in errors"
    if _votes(t for t in returned if t.attempt >= job.run_from) >= job.quorum + MAX_TIE_BREAKERS:
        return Failure.DISAGREEMENT, f"{len(returned)} results came back, and too few of them agree"
    if len(states) >= job.max_attempts:
        tried = counted(len(states), "task")
        return Failure.TOO_MANY_TASKS, f"too few results came back from {tried}"
    return None
