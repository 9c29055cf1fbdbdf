"""Applies the life cycle to many jobs in one transaction: load, decide, apply.

Locks are taken in one order: jobs, queue rows, tasks, then the credit lock. Holding a job's queue
row keeps the scheduler from adding a task while the decision is made.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Row, text

from minga.credit.claims import SHORTEST_TIME, Effort
from minga.credit.ledger import Award, Work, settle
from minga.db.engine import Connection, Engine, brief, is_contention, is_outage
from minga.db.events import announce_lanes
from minga.db.rows import Rows, array_text, same
from minga.db.states import TaskState
from minga.jobs.lanes import NO_TERMS, Terms
from minga.jobs.store import narrow_lanes
from minga.logs import log
from minga.protocol.names import TaskKey
from minga.results.endings import Ending, end_jobs
from minga.results.lifecycle import MAX_ATTEMPTS, Job, Task, advance
from minga.results.reviews import set_aside, take_due

_MAX_OVERRUN = 1000
_BLAMED = (TaskState.ERROR, TaskState.INCOMPLETE, TaskState.INVALID, TaskState.TIMED_OUT)

_LOCK_JOBS = text("""
    SELECT job.*, batch.*
    FROM (
        SELECT id, batch_id, lane_id, state, accepted_attempt, flops, binds_from, takes_any_host
        FROM jobs WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE
    ) job CROSS JOIN LATERAL (
        SELECT quorum, cardinality(outputs) AS output_count, is_broadcast, app.*
        FROM batches, LATERAL (
            SELECT manifest -> 'homogeneous_version' = 'true' AS keeps_version,
                manifest ->> 'homogeneous_redundancy' <> 'off' AS keeps_class,
                manifest @> '{"reliable_retries": true, "beta": false}' AS retries_reliably
            FROM apps WHERE id = app_id LIMIT 1
        ) app
        WHERE id = job.batch_id LIMIT 1
    ) batch
""")
_LOCK_QUEUE = text("""
    SELECT job_id, lane_id, copies, barred FROM queue WHERE job_id = ANY(:ids)
    ORDER BY job_id FOR UPDATE
""")
_LOAD_TASKS = text("""
    SELECT job_id, attempt, host_id, volunteer_id, version_id, state, is_tallied, peak_flops, cpus,
        elapsed_time, cpu_time, date_part('epoch', reported_at - sent_at) AS turnaround,
        reported_outputs, host_class, expected_time, gpus,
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
    INSERT INTO queue (position, started_at, {_QUEUED.columns})
    SELECT nextval('started_positions'), :now, job_id, lane_id, copies, attempts, holder,
        CAST(barred AS integer[])
    FROM {_QUEUED}
    ON CONFLICT (job_id) DO UPDATE SET
        (position, started_at, lane_id, copies, attempts, holder, barred) = (
            excluded.position, excluded.started_at, excluded.lane_id, excluded.copies,
            excluded.attempts, excluded.holder, excluded.barred
        )
""")


class _Wanted(NamedTuple):
    job_id: int
    home_id: int
    terms: Terms
    attempts: int
    copies: int
    barred: list[int]


@dataclass
class _Changes:
    verdicts: list[tuple[object, ...]] = field(default_factory=list)
    wanted: list[_Wanted] = field(default_factory=list)
    ended: list[Ending] = field(default_factory=list)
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
            _decide(job, tasks[job.id], changes)

    rows = await _queue_rows(connection, changes.wanted, queued)
    dequeued = list(queued.keys() & tasks.keys() - {want.job_id for want in changes.wanted})
    await connection.execute(
        _APPLY,
        _VERDICTS.bind(changes.verdicts) | _QUEUED.bind(rows) | {"dequeued": dequeued, "now": now},
    )
    if rows:
        await announce_lanes(connection, {row[1] for row in rows}, only_retries=True)
    if changes.ended or changes.awards or changes.failures:
        await settle(connection, changes.awards, changes.failures, base_quota, now)
    if changes.ended:
        await end_jobs(connection, changes.ended, now)


async def _queue_rows(
    connection: Connection, wanted: list[_Wanted], queued: dict[int, Row[Any]]
) -> list[tuple[Any, ...]]:
    """Only those that differ, since a row that is written again loses its place."""
    narrowings = {(want.home_id, want.terms) for want in wanted if want.terms != NO_TERMS}
    lane_ids = await narrow_lanes(connection, narrowings) if narrowings else {}
    rows = []
    for job_id, home_id, terms, attempts, copies, barred in wanted:
        lane_id, old = lane_ids.get((home_id, terms), home_id), queued.get(job_id)
        if not old or (old.lane_id, old.copies, set(old.barred)) != (lane_id, copies, set(barred)):
            holder = barred[0] if barred else 0
            rows.append((job_id, lane_id, copies, attempts, holder, array_text(barred)))
    return rows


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


def _decide(job: Row[Any], tasks: Sequence[Row[Any]], changes: _Changes) -> None:
    max_attempts = 1 if job.is_broadcast else MAX_ATTEMPTS
    decision = advance(
        Job(job.state, job.quorum, job.accepted_attempt, job.binds_from, max_attempts),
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
        # Nothing checks a broadcast's result, so it earns nothing.
        changes.awards.append(Award(valid, 0.0 if job.is_broadcast else going_rate))

    if decision.state != job.state:
        counted = [t for t in tasks if decision.verdicts.get(t.attempt) == TaskState.VALID]
        changes.ended.append(Ending(job.id, job.batch_id, decision, *_times(counted)))
    if decision.copies:
        like = next((task for task in tasks if task.attempt == decision.like_attempt), None)
        terms = Terms(
            committed_version=like.version_id if like and job.keeps_version else None,
            host_class=like.host_class if like and job.keeps_class else None,
            needs_reliable=decision.is_retry and job.retries_reliably and not job.takes_any_host,
        )
        attempts = tasks[-1].attempt + 1
        wanted = _Wanted(job.id, job.lane_id, terms, attempts, decision.copies, decision.barred)
        changes.wanted.append(wanted)


def _times(tasks: Sequence[Row[Any]]) -> tuple[float, float]:
    """The device-seconds that were expected, and those that were taken, within reason."""
    expected = taken = 0.0
    for task in tasks:
        devices, seconds = task.gpus or task.cpus, max(task.elapsed_time, SHORTEST_TIME)
        expected += devices * task.expected_time
        taken += devices * min(seconds, _MAX_OVERRUN * task.expected_time)
    return expected, taken
