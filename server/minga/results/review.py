"""Applies the life cycle to many jobs in one transaction: load, decide, apply.

Locks are taken in one order: jobs, queue rows, tasks, then the credit lock. Holding a job's queue
row keeps the scheduler from adding a task while the decision is made.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Row, text

from minga.credit.claims import SHORTEST_TIME, Effort
from minga.credit.ledger import Award, Work, settle
from minga.db.engine import Connection, Engine, brief, is_contention, is_outage
from minga.db.events import announce_lanes
from minga.db.locks import Lock, acquire, share
from minga.db.rows import Rows, array_text, same
from minga.db.states import BLAMED, ERRORS, Finding, TaskState
from minga.insight.estimates import Evidence
from minga.insight.store import learn
from minga.insight.turnaround import delay_of
from minga.insight.usage import add_to_usage
from minga.jobs.lanes import NO_TERMS, Terms, holder_and_network
from minga.jobs.store import narrow_lanes
from minga.logs import log
from minga.protocol.names import TaskKey
from minga.results.cases import Case, TaskRow, load_tasks, lock_cases
from minga.results.causes import cause_of
from minga.results.endings import Ending, end_jobs
from minga.results.lessons import Lessons, growth_of, note
from minga.results.lifecycle import Decision, Failure, Task, advance
from minga.results.reviews import set_aside, take_due

_MAX_OVERRUN = 1000

_LOCK_QUEUE = text("""
    SELECT job_id, lane_id, copies, barred FROM queue WHERE job_id = ANY(:ids)
    ORDER BY job_id FOR UPDATE
""")
_VERDICTS = Rows(
    "verdict",
    """job_id bigint, attempt smallint, seen task_state, state task_state, validator text,
    objection text, is_alone boolean""",
)
_QUEUED = Rows(
    "queued",
    """job_id bigint, lane_id integer, copies smallint, attempts smallint, holder integer,
    network integer, hardware integer, barred text""",
)
_WITHOUT_VERDICT = Rows("unjudged", "job_id bigint, attempt smallint")
_UNINSPECTED = Rows("uninspected", "job_id bigint, attempt smallint, app_id integer")
# A late report may arrive meanwhile. It wins, and has asked for a review of its own.
_APPLY = text(f"""
    WITH verdicts AS (
        UPDATE tasks SET state = verdict.state, is_tallied = true, validator = verdict.validator,
            objection = verdict.objection, is_alone = verdict.is_alone,
            is_summed = reported_at IS NOT NULL
        FROM {_VERDICTS}
        WHERE {same("tasks.job_id", "verdict.job_id")} AND tasks.attempt = verdict.attempt
            AND tasks.state = verdict.seen
    ), summed AS (
        UPDATE tasks SET is_summed = true FROM {_WITHOUT_VERDICT}
        WHERE {same("tasks.job_id", "unjudged.job_id")} AND tasks.attempt = unjudged.attempt
    ), unwanted AS (
        DELETE FROM inspections USING {_VERDICTS}
        WHERE verdict.state IN ('unused', 'recalled')
            AND {same("inspections.job_id", "verdict.job_id")}
            AND inspections.attempt = verdict.attempt
    ), uninspected AS (
        INSERT INTO inspections ({_UNINSPECTED.columns}, due_at)
        SELECT *, :now FROM {_UNINSPECTED} ON CONFLICT DO NOTHING
    ), dequeued AS (
        DELETE FROM queue WHERE job_id = ANY(:dequeued)
    )
    INSERT INTO queue (position, started_at, {_QUEUED.columns})
    SELECT nextval('started_positions'), :now, job_id, lane_id, copies, attempts, holder, network,
        hardware, CAST(barred AS integer[])
    FROM {_QUEUED}
    ON CONFLICT (job_id) DO UPDATE
    SET position = excluded.position, started_at = excluded.started_at, {_QUEUED.from_excluded()}
""")


class _Wanted(NamedTuple):
    job_id: int
    home_id: int
    terms: Terms
    attempts: int
    copies: int
    barred: list[int]
    hardware: int


@dataclass
class _Changes:
    verdicts: list[tuple[object, ...]] = field(default_factory=list)
    without_verdict: list[tuple[int, int]] = field(default_factory=list)
    """Reported tasks that need none, such as aborted ones."""
    usage: list[tuple[int, int, int, bool]] = field(default_factory=list)
    uninspected: list[tuple[int, int, int]] = field(default_factory=list)
    wanted: list[_Wanted] = field(default_factory=list)
    ended: list[Ending] = field(default_factory=list)
    awards: list[Award] = field(default_factory=list)
    failures: list[Work] = field(default_factory=list)
    lessons: Lessons = field(default_factory=dict)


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
    await share(connection, Lock.RECALL)
    cases = await lock_cases(connection, job_ids)
    locked = await connection.execute(_LOCK_QUEUE, {"ids": sorted(job_ids)})
    queued = {row.job_id: row for row in locked}
    await load_tasks(connection, cases)

    changes, started = _Changes(), {case.row.id: case for case in cases if case.tasks}
    for case in started.values():
        _decide(case, changes)

    rows = await _queue_rows(connection, changes.wanted, queued)
    dequeued = list(queued.keys() & started.keys() - {want.job_id for want in changes.wanted})
    await connection.execute(
        _APPLY,
        _VERDICTS.bind(changes.verdicts)
        | _WITHOUT_VERDICT.bind(changes.without_verdict)
        | _UNINSPECTED.bind(changes.uninspected)
        | _QUEUED.bind(rows)
        | {"dequeued": dequeued, "now": now},
    )
    if rows:
        await announce_lanes(connection, {row[1] for row in rows}, only_retries=True)
    if changes.lessons:
        await acquire(connection, Lock.CREDIT)
        evidence = await learn(connection, list(changes.lessons.values()), now)
        _size(changes.awards, started, evidence)
    if changes.ended or changes.awards or changes.failures:
        await settle(connection, changes.awards, changes.failures, base_quota, now)
    if changes.usage:
        await acquire(connection, Lock.CREDIT)
        await add_to_usage(connection, changes.usage)
    if changes.ended:
        await end_jobs(connection, changes.ended, now)


def _size(
    awards: Sequence[Award], cases: dict[int, Case], evidence: dict[tuple[int, str], Evidence]
) -> None:
    sizes = {
        (*key, on_gpu): polls.size(on_gpu=on_gpu)
        for key, polls in evidence.items()
        for on_gpu in (False, True)
    }
    for award in awards:
        for work in award.tasks:
            size = sizes[award.batch_id, cases[work.key.job_id].row.bucket, work.effort.gpus > 0]
            work.effort.size = award.flops * (size or 1)


async def _queue_rows(
    connection: Connection, wanted: list[_Wanted], queued: dict[int, Row[Any]]
) -> list[tuple[Any, ...]]:
    """Only those that differ, since a row that is written again loses its place."""
    narrowings = {(want.home_id, want.terms) for want in wanted if want.terms != NO_TERMS}
    lane_ids = await narrow_lanes(connection, narrowings) if narrowings else {}
    rows = []
    for job_id, home_id, terms, attempts, copies, barred, hardware in wanted:
        lane_id, old = lane_ids.get((home_id, terms), home_id), queued.get(job_id)
        if not old or (old.lane_id, old.copies, set(old.barred)) != (lane_id, copies, set(barred)):
            held = *holder_and_network(barred), hardware, array_text(barred)
            rows.append((job_id, lane_id, copies, attempts, *held))
    return rows


def _work(row: TaskRow, task: Task, *, was_checked: bool = True) -> Work:
    effort = Effort(
        row.peak_flops,
        row.cpus,
        row.gpus,
        row.elapsed_time or 0.0,
        row.cpu_time,
        row.turnaround or 0.0,
        task.finding == Finding.OUTLIER,
    )
    key = TaskKey(row.job_id, row.attempt)
    return Work(
        key,
        row.host_id,
        row.volunteer_id,
        row.version_id,
        effort,
        was_checked,
        row.state != TaskState.UNSTARTED,
        delay_of(row.state, row.predicted, row.turnaround),
    )


def _decide(case: Case, changes: _Changes) -> None:
    job, rules, decision = case.row, case.rules, advance(case.job, case.tasks)
    valid = []
    for row, task in zip(case.rows, case.tasks, strict=True):
        state = decision.verdicts.get(row.attempt, row.state)
        is_newly_blamed = state in BLAMED and not row.is_tallied
        is_unsummed = row.turnaround is not None and not row.is_summed
        is_unpaid = state == TaskState.VALID and row.credit is None
        if state != TaskState.RETURNED and (is_unsummed or is_unpaid):
            changes.usage.append((job.batch_id, job.id, row.attempt, is_unsummed))
        if state != row.state or is_newly_blamed:
            judged = (
                rules.validator_label,
                case.objections.get(row.attempt),
                row.is_alone and not decision.is_confirmed,
            )
            changes.verdicts.append((job.id, row.attempt, row.state, state, *judged))
            if is_newly_blamed:
                changes.failures.append(work := _work(row, task))
                note(changes.lessons, case, row, state, work.effort)
            elif state == TaskState.OUTGROWN:
                note(changes.lessons, case, row, state, _work(row, task).effort)
            elif state == TaskState.VALID:
                valid.append((row, task))
        elif state != TaskState.RETURNED and is_unsummed:
            changes.without_verdict.append((job.id, row.attempt))
        elif state == TaskState.RETURNED and task.finding == Finding.PENDING and not row.inspection:
            changes.uninspected.append((job.id, row.attempt, rules.app_id))
        if state == TaskState.RETURNED and task.finding != Finding.PENDING:
            note(changes.lessons, case, row, state, _work(row, task).effort)

    unpaid = []
    for row, task in valid:
        if row.credit is None:
            unpaid.append(work := _work(row, task, was_checked=decision.was_checked(task)))
            note(changes.lessons, case, row, TaskState.VALID, work.effort)
    if unpaid:
        changes.awards.append(Award(rules.app_id, job.batch_id, job.flops, unpaid, *_basis(case)))
    if decision.state != job.state:
        if decision.failure_kind == Failure.ERRORS:
            decision.failure = f"{decision.failure}: {_commonest_error(case, decision)}"
        times = _times([row for row, _ in valid])
        delivered_by = rules.app_id if rules.manifest.delivery else None
        changes.ended.append(Ending(job.id, job.batch_id, decision, *times, delivered_by))
    if decision.copies:
        changes.wanted.append(_wanted(case, decision))


def _basis(case: Case) -> tuple[str, float | None]:
    """Of the job's credit, and the amount if that is known beforehand."""
    manifest = case.rules.manifest
    if case.rules.is_broadcast:
        return "broadcast", 0.0
    for row in reversed(case.rows):
        if row.state == TaskState.VALID:
            return "late", row.credit
    if manifest.credit == "fixed":
        return "fixed", manifest.job.credit if case.row.credit is None else case.row.credit
    return manifest.credit, 0.0 if manifest.credit == "none" else None


def _commonest_error(case: Case, decision: Decision) -> str | None:
    causes = Counter(
        cause_of(
            state,
            row.exit_status,
            row.stderr,
            row.objection or case.objections.get(row.attempt),
            case.rules.outputs,
        )
        for row in case.rows
        if (state := decision.verdicts.get(row.attempt, row.state)) in ERRORS
        and row.attempt >= case.row.run_from
    )
    return causes.most_common(1)[0][0]


def _wanted(case: Case, decision: Decision) -> _Wanted:
    job, app = case.row, case.rules.manifest
    like = next((row for row in case.rows if row.attempt == decision.like_attempt), None)
    is_for_reliable = app.reliable_retries and not (app.beta or job.takes_any_host)
    terms = Terms(
        committed_version=like.version_id if like and app.homogeneous_version else None,
        host_class=like.host_class if like and app.homogeneous_redundancy != "off" else None,
        needs_reliable=decision.is_retry and is_for_reliable,
        is_duplicate=decision.is_duplicate,
        growth=growth_of(case, decision),
    )
    attempts, hardware = case.rows[-1].attempt + 1, like.hardware if like else 0
    return _Wanted(job.id, job.lane_id, terms, attempts, decision.copies, decision.barred, hardware)


def _times(tasks: Sequence[TaskRow]) -> tuple[float, float]:
    """The device-seconds that were expected, and those that were taken, within reason."""
    expected = taken = 0.0
    for task in tasks:
        devices, seconds = task.gpus or task.cpus, max(task.elapsed_time or 0, SHORTEST_TIME)
        expected += devices * task.expected_time
        taken += devices * min(seconds, _MAX_OVERRUN * task.expected_time)
    return expected, taken
