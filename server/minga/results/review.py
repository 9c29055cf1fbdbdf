"""Applies the life cycle to many jobs in one transaction: load, decide, apply.

Locks are taken in one order: jobs, queue rows, tasks, then the credit lock. Holding a job's queue
row keeps the scheduler from adding a task while the decision is made.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Row, text

from minga.credit.claims import Effort
from minga.credit.ledger import Award, Work, settle
from minga.db.engine import Connection, Engine, brief, is_contention, is_outage
from minga.db.events import announce_retries
from minga.db.rows import Rows, array_text, same
from minga.db.states import JobState, TaskState
from minga.logs import log
from minga.protocol.names import TaskKey
from minga.results.lifecycle import Decision, Job, Task, advance
from minga.results.reviews import set_aside, take_due

_BLAMED = (TaskState.ERROR, TaskState.INCOMPLETE, TaskState.INVALID, TaskState.TIMED_OUT)

_LOCK_JOBS = text("""
    SELECT job.*, batch.quorum, batch.output_count
    FROM (
        SELECT id, batch_id, lane_id, state, accepted_attempt, flops FROM jobs
        WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE
    ) job CROSS JOIN LATERAL (
        SELECT quorum, cardinality(outputs) AS output_count FROM batches
        WHERE id = job.batch_id LIMIT 1
    ) batch
""")
_LOCK_QUEUE = text("""
    SELECT job_id, copies, barred FROM queue WHERE job_id = ANY(:ids) ORDER BY job_id FOR UPDATE
""")
_LOAD_TASKS = text("""
    SELECT job_id, attempt, host_id, volunteer_id, version_id, state, is_tallied, peak_flops, cpus,
        elapsed_time, cpu_time, date_part('epoch', reported_at - sent_at) AS turnaround,
        reported_outputs,
        (SELECT is_trusted FROM hosts WHERE id = task.host_id) AS is_trusted,
        CASE WHEN state IN ('returned', 'valid') THEN ARRAY(
            SELECT (SELECT md5 || sha256 FROM files WHERE id = file_id) FROM outputs
            WHERE job_id = task.job_id AND attempt = task.attempt ORDER BY position
        ) END AS digests,
        CASE WHEN state = 'valid' THEN (
            SELECT credit FROM grants WHERE job_id = task.job_id AND attempt = task.attempt
        ) END AS credit
    FROM tasks task WHERE job_id = ANY(:ids) ORDER BY job_id, attempt
""")
_VERDICTS = Rows("verdict", "job_id bigint, attempt smallint, seen task_state, state task_state")
_QUEUED = Rows(
    "queued",
    """job_id bigint, lane_id integer, copies smallint, attempts smallint, holder integer,
    barred text""",
)
# A late report may arrive meanwhile. It wins, and has asked for a review of its own.
_APPLY = text(f"""
    WITH verdicts AS (
        UPDATE tasks SET state = verdict.state, is_tallied = true FROM {_VERDICTS}
        WHERE {same("tasks.job_id", "verdict.job_id")} AND tasks.attempt = verdict.attempt
            AND tasks.state = verdict.seen
    ), dequeued AS (
        DELETE FROM queue WHERE job_id = ANY(:dequeued)
    )
    INSERT INTO queue (position, {_QUEUED.columns})
    SELECT nextval('started_positions'), job_id, lane_id, copies, attempts, holder,
        CAST(barred AS integer[])
    FROM {_QUEUED}
    ON CONFLICT (job_id) DO UPDATE SET (position, copies, attempts, holder, barred) = (
        excluded.position, excluded.copies, excluded.attempts, excluded.holder, excluded.barred
    )
""")
_COUNTS = Rows("ended", "id integer, done bigint, failed bigint")
_COUNT_ENDED = text(f"""
    UPDATE batches SET done = batches.done + ended.done, failed = batches.failed + ended.failed
    FROM {_COUNTS} WHERE {same("batches.id", "ended.id")}
    RETURNING batches.id, batches.done + batches.failed + batches.cancelled AS last_rank
""")
_ENDINGS = Rows("ending", "id bigint, state job_state, attempt smallint, failure text, rank bigint")
_END_JOBS = text(f"""
    UPDATE jobs SET state = ending.state, accepted_attempt = ending.attempt,
        failure = ending.failure, end_rank = ending.rank, ended_at = :now
    FROM {_ENDINGS} WHERE {same("jobs.id", "ending.id")}
""")


@dataclass
class _Changes:
    verdicts: list[tuple[object, ...]] = field(default_factory=list)
    queued: list[tuple[Any, ...]] = field(default_factory=list)
    dequeued: list[int] = field(default_factory=list)
    ended: list[tuple[Row[Any], Decision]] = field(default_factory=list)
    awards: list[Award] = field(default_factory=list)
    failures: list[Work] = field(default_factory=list)


async def review_due_jobs(engine: Engine, base_quota: int, now: datetime, limit: int) -> int:
    """A job that makes the pass fail is set aside, and holds up no other."""
    try:
        async with engine.begin() as connection:
            if due := await take_due(connection, now, limit):
                await review(connection, set(due), base_quota, now)
            return len(due)
    except Exception as error:
        if is_outage(error) or is_contention(error):
            raise
        log.warning("a pass failed; reviewing its jobs singly", cause=brief(error))
    for count in range(limit):
        if not await _review_one(engine, base_quota, now):
            return count
    return limit


async def _review_one(engine: Engine, base_quota: int, now: datetime) -> bool:
    async with engine.begin() as connection:
        if not (due := await take_due(connection, now, 1)):
            return False
        try:
            async with connection.begin_nested():
                await review(connection, due, base_quota, now)
        except Exception as error:
            if is_outage(error) or is_contention(error):
                raise
            log.exception("a job is set aside", job=due[0])
            await set_aside(connection, due[0], brief(error), now)
    return True


async def review(
    connection: Connection, job_ids: Collection[int], base_quota: int, now: datetime
) -> None:
    ids = {"ids": sorted(job_ids)}
    jobs = (await connection.execute(_LOCK_JOBS, ids)).all()
    queued = {row.job_id: row for row in await connection.execute(_LOCK_QUEUE, ids)}
    tasks: defaultdict[int, list[Row[Any]]] = defaultdict(list)
    for row in await connection.execute(_LOAD_TASKS, ids):
        tasks[row.job_id].append(row)

    changes = _Changes()
    for job in jobs:
        if job.id in tasks:
            _decide(job, tasks[job.id], queued.get(job.id), changes)

    await connection.execute(
        _APPLY,
        _VERDICTS.bind(changes.verdicts)
        | _QUEUED.bind(changes.queued)
        | {"dequeued": changes.dequeued},
    )
    if changes.queued:
        await announce_retries(connection, {lane_id for _, lane_id, *_ in changes.queued})
    if changes.ended or changes.awards or changes.failures:
        await settle(connection, changes.awards, changes.failures, base_quota, now)
    if changes.ended:
        await _end_jobs(connection, changes.ended, now)


def _answer(task: Row[Any], output_count: int) -> tuple[str, ...] | None:
    """The outputs' digests, if all are here and are the ones that the client reported."""
    if task.digests is None or len(task.digests) != output_count:
        return None
    held = {f"{position}:{digest[:32]}" for position, digest in enumerate(task.digests)}
    return tuple(task.digests) if held.issuperset(task.reported_outputs.split()) else None


def _work(job: Row[Any], task: Row[Any]) -> Work:
    effort = Effort(
        estimate=job.flops,
        peak_flops=task.peak_flops,
        cpus=task.cpus,
        elapsed_time=task.elapsed_time or 0.0,
        cpu_time=task.cpu_time or 0.0,
        turnaround=task.turnaround or 0.0,
    )
    key = TaskKey(job.id, task.attempt)
    return Work(key, task.host_id, task.volunteer_id, task.version_id, effort)


def _decide(
    job: Row[Any], tasks: Sequence[Row[Any]], queued: Row[Any] | None, changes: _Changes
) -> None:
    decision = advance(
        Job(job.state, job.quorum, job.accepted_attempt),
        [
            Task(t.attempt, t.volunteer_id, t.is_trusted, t.state, _answer(t, job.output_count))
            for t in tasks
        ],
    )
    valid = []
    for task in tasks:
        state = decision.verdicts.get(task.attempt, task.state)
        is_newly_blamed = state in _BLAMED and not task.is_tallied
        if state != task.state or is_newly_blamed:
            changes.verdicts.append((job.id, task.attempt, task.state, state))
            if is_newly_blamed:
                changes.failures.append(_work(job, task))
            elif state == TaskState.VALID:
                valid.append(_work(job, task))
    if valid:
        going_rate = next((task.credit for task in tasks if task.credit is not None), None)
        changes.awards.append(Award(valid, going_rate))

    if decision.state != job.state:
        changes.ended.append((job, decision))
    copies, barred = decision.copies, decision.barred
    if not copies and queued:
        changes.dequeued.append(job.id)
    elif copies and not (queued and (queued.copies, set(queued.barred)) == (copies, set(barred))):
        holder, attempts = barred[0] if barred else 0, tasks[-1].attempt + 1
        changes.queued.append((job.id, job.lane_id, copies, attempts, holder, array_text(barred)))


async def _end_jobs(
    connection: Connection, ended: Sequence[tuple[Row[Any], Decision]], now: datetime
) -> None:
    """Ranks are handed out under the batch's lock, so a reader that follows them misses no job."""
    done = Counter(job.batch_id for job, decision in ended if decision.state == JobState.DONE)
    failed = Counter(job.batch_id for job, decision in ended if decision.state == JobState.FAILED)
    counts = _COUNTS.bind((batch, done[batch], failed[batch]) for batch in sorted(done + failed))
    ranks = {row.id: row.last_rank for row in await connection.execute(_COUNT_ENDED, counts)}
    endings = []
    for job, decision in reversed(ended):
        rank = ranks[job.batch_id]
        ranks[job.batch_id] -= 1
        endings.append((job.id, decision.state, decision.accepted_attempt, decision.failure, rank))
    await connection.execute(_END_JOBS, _ENDINGS.bind(endings) | {"now": now})
