"""Runs the validators that read files, and stores their findings for the life cycle."""

from datetime import datetime

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.locks import Lock
from minga.db.rows import Rows, array_text, same
from minga.db.states import Finding
from minga.hooks.process import HookError, HookProcess
from minga.logs import log
from minga.protocol.names import TaskKey
from minga.results.facts import Facts, load_facts
from minga.results.hooked import Turn, Workplace, for_each_app

TURN_SIZE = 100

_IS_DUE = "finding = 'pending' AND due_at <= :now"
_WAITING_APPS = text(f"""
    SELECT id FROM apps
    WHERE (SELECT true FROM inspections WHERE app_id = apps.id AND {_IS_DUE} LIMIT 1)
""")
# Once a job is done, a task is compared with the accepted one alone.
_DUE = text(f"""
    SELECT job_id, attempt, tries, due_at, job.accepted_attempt, ARRAY(
        SELECT attempt FROM inspections other
        WHERE job_id = due.job_id AND CAST(finding AS text) NOT IN ('pending', 'bad') AND (
            SELECT state = 'returned' FROM tasks
            WHERE job_id = other.job_id AND attempt = other.attempt
        )
    ) AS others, (
        SELECT state = 'returned' FROM tasks WHERE job_id = due.job_id AND attempt = due.attempt
    ) AS is_wanted
    FROM (
        SELECT * FROM inspections WHERE app_id = :app_id AND {_IS_DUE} ORDER BY due_at LIMIT :limit
    ) due, LATERAL (SELECT accepted_attempt FROM jobs WHERE id = due.job_id LIMIT 1) job
""")
_FOUND = Rows(
    "found",
    """job_id bigint, attempt smallint, finding finding, remark text, matches text, error text,
    due_at timestamptz, was_due_at timestamptz""",
)
# A row that is due at another time by now was asked for again, of a new validator.
_SAVE = text(f"""
    WITH saved AS (
        UPDATE inspections SET finding = found.finding, remark = found.remark, error = found.error,
            matches = CAST(found.matches AS smallint[]), due_at = found.due_at,
            tries = tries + CAST(found.error IS NOT NULL AS integer)
        FROM {_FOUND}
        WHERE {same("inspections.job_id", "found.job_id")} AND inspections.attempt = found.attempt
            AND inspections.due_at = found.was_due_at
        RETURNING found.job_id, found.error
    )
    INSERT INTO reviews (job_id, due_at) SELECT job_id, :now FROM saved WHERE error IS NULL
""")
_START_AFRESH = text("""
    WITH unjudged AS (
        SELECT job_id, attempt FROM tasks
        WHERE state = 'returned' AND job_id IN (
            SELECT jobs.id FROM jobs JOIN batches ON batches.id = batch_id WHERE app_id = :app_id
        )
    ), dropped AS (
        DELETE FROM inspections WHERE (job_id, attempt) IN (SELECT * FROM unjudged)
    )
    INSERT INTO reviews (job_id, due_at) SELECT DISTINCT job_id, CAST(:now AS timestamptz)
    FROM unjudged
""")
_RETRY = text("""
    UPDATE inspections SET due_at = :now, tries = 0
    WHERE app_id = :app_id AND finding = 'pending' AND error IS NOT NULL
""")


async def inspect_due(place: Workplace, now: datetime) -> int:
    return await for_each_app(place, Lock.VALIDATION, _WAITING_APPS, _inspect_some, now)


async def retry_now(connection: Connection, app_id: int, now: datetime) -> None:
    await connection.execute(_RETRY, {"app_id": app_id, "now": now})


async def start_afresh(connection: Connection, app_id: int, now: datetime) -> None:
    """For a new validator: judge every result that still waits for its verdict again."""
    await connection.execute(_START_AFRESH, {"app_id": app_id, "now": now})


async def _inspect_some(turn: Turn) -> int:
    connection, validator = turn.connection, turn.manifest.validator
    async with connection.begin():
        asked = {"app_id": turn.app_id, "now": turn.now, "limit": TURN_SIZE}
        due = (await connection.execute(_DUE, asked)).all()
        peers = {
            row.job_id: row.others if row.accepted_attempt is None else [row.accepted_attempt]
            for row in due
        }
        keys = {TaskKey(job_id, other) for job_id, others in peers.items() for other in others}
        keys.update(TaskKey(row.job_id, row.attempt) for row in due)
        facts = await load_facts(connection, turn.place.blobs, keys)

    hook, settings, found = await turn.hook(), validator.model_dump(), []
    for row in due:
        key = TaskKey(row.job_id, row.attempt)
        finding, remark, error = Finding.GOOD, None, None
        matches: list[int] = []
        if row.is_wanted and key in facts:
            others = {other: facts[TaskKey(row.job_id, other)] for other in peers[row.job_id]}
            try:
                finding, remark, matches = await _inspect(
                    hook, settings, validator.seconds_allowed, facts[key], others
                )
            except HookError as fault:
                finding, error = Finding.PENDING, f"the validator failed: {fault}"
                log.warning("a job is set aside", job=facts[key]["task"], cause=error)
            if row.accepted_attempt is None and finding not in (Finding.PENDING, Finding.BAD):
                peers[row.job_id].append(row.attempt)
        found.append(
            (
                *key,
                finding,
                remark,
                array_text(matches),
                error,
                turn.retry_at(row.tries),
                row.due_at,
            )
        )
        if turn.is_over:
            break
    async with connection.begin():
        await connection.execute(_SAVE, _FOUND.bind(sorted(found)) | {"now": turn.now})
    return len(found)


async def _inspect(
    hook: HookProcess, settings: object, seconds: float, own: Facts, others: dict[int, Facts]
) -> tuple[Finding, str | None, list[int]]:
    finding, remark = await hook.call("check", settings, [own], seconds)
    matches = []
    for attempt, other in others.items() if finding != Finding.BAD else ():
        if (await hook.call("compare", settings, [other, own], seconds)).value:
            matches.append(attempt)
    return Finding(finding), remark or None, matches
