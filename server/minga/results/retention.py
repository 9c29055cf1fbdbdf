"""Lets go of what is no longer wanted: outputs that lost, and jobs that are retired or expired."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Row, text

from minga.db.engine import Connection, Engine
from minga.db.locks import Lock, acquire, try_to_acquire
from minga.db.rows import Rows, same
from minga.files.store import loosen
from minga.jobs.inputs import release_inputs

LOSERS_KEPT = timedelta(days=7)

_PURGEABLE = text("""
    SELECT id, name,
        CASE WHEN retired_at IS NULL
            THEN CAST(:now AS timestamptz) - make_interval(secs => expire_after)
        END AS ended_before
    FROM batches WHERE (retired_at IS NOT NULL OR expire_after IS NOT NULL)
        AND purged < done + failed + cancelled
""")
# A task that is still out may yet earn credit, and one that is back must be in the totals first.
_LOCK_JOBS = text("""
    SELECT id FROM jobs WHERE id = ANY(ARRAY(
        SELECT id FROM (
            SELECT id, ended_at FROM jobs
            WHERE batch_id = :batch_id AND end_rank > 0 AND (
                SELECT true FROM tasks WHERE job_id = jobs.id AND (
                    CAST(state AS text) IN ('running', 'returned')
                    OR reported_at IS NOT NULL AND NOT is_summed
                ) LIMIT 1
            ) IS NULL AND (SELECT true FROM deliveries WHERE job_id = jobs.id) IS NULL
            ORDER BY end_rank LIMIT :limit
        ) first WHERE COALESCE(ended_at <= :ended_before, true)
    )) AND COALESCE(ended_at <= :ended_before, ended_at IS NOT NULL) FOR UPDATE SKIP LOCKED
""")
_DROP_OUTPUTS = text("DELETE FROM outputs WHERE job_id = ANY(:ids) RETURNING file_id")
_DROP_TASKS = text("""
    WITH granted AS (
        DELETE FROM grants WHERE job_id = ANY(:ids) RETURNING *
    ), gone AS (
        DELETE FROM tasks WHERE job_id = ANY(:ids) RETURNING *
    )
    SELECT owner, id, sum(credit) FROM gone, LATERAL (
        SELECT credit, team_id FROM grants
        WHERE job_id = gone.job_id AND attempt = gone.attempt LIMIT 1
    ) paid, LATERAL (
        VALUES ('host', host_id), ('volunteer', volunteer_id), ('team', team_id),
            ('app', (SELECT app_id FROM batches WHERE id = :batch_id))
    ) owners(owner, id)
    WHERE id IS NOT NULL AND credit > 0 GROUP BY owner, id
""")
_DROP_JOBS = text("DELETE FROM jobs WHERE id = ANY(:ids) RETURNING input_ids")
_PURGED_CREDIT = Rows("gone", "owner credit_owner, id integer, credit float8")
_COUNT = text(f"""
    WITH totals AS (
        UPDATE credit_totals SET purged = purged + gone.credit FROM {_PURGED_CREDIT}
        WHERE credit_totals.owner = gone.owner AND {same("credit_totals.id", "gone.id")}
    )
    UPDATE batches SET purged = purged + :count WHERE id = :batch_id
""")

_THINNABLE = text("""
    SELECT id FROM batches WHERE thinned_rank < last_rank AND retired_at IS NULL AND (
        SELECT ended_at FROM jobs WHERE batch_id = batches.id AND end_rank > thinned_rank
        ORDER BY end_rank LIMIT 1
    ) < :ended_before
""")
_LOCK_ENDED = text("""
    SELECT id, end_rank FROM jobs WHERE id = ANY(ARRAY(
        SELECT id FROM jobs
        WHERE batch_id = :batch_id
            AND end_rank > (SELECT thinned_rank FROM batches WHERE id = :batch_id)
        ORDER BY end_rank LIMIT :limit
    )) AND ended_at < :ended_before ORDER BY id FOR NO KEY UPDATE
""")
# A job that was reopened keeps all, since some of it was accepted once.
_THIN = text(f"""
    WITH losers AS (
        SELECT task.* FROM jobs job, LATERAL (
            SELECT job_id, attempt FROM tasks task
            WHERE job_id = job.id AND attempt IS DISTINCT FROM accepted_attempt
                AND reported_at IS NOT NULL AND state <> 'returned' AND ARRAY(
                    SELECT file_id FROM outputs WHERE job_id = job.id AND attempt = task.attempt
                    EXCEPT SELECT file_id FROM outputs
                    WHERE job_id = job.id AND attempt = accepted_attempt
                ) <> '{{}}'
            OFFSET 0
        ) task
        WHERE job.id = ANY(:ids) AND run_from = 0
    ), marked AS (
        UPDATE tasks SET is_thinned = true FROM losers
        WHERE {same("tasks.job_id", "losers.job_id")} AND tasks.attempt = losers.attempt
    )
    DELETE FROM outputs USING losers
    WHERE {same("outputs.job_id", "losers.job_id")} AND outputs.attempt = losers.attempt
    RETURNING file_id
""")
_ADVANCE = text("""
    UPDATE batches SET thinned_rank = greatest(thinned_rank, :rank) WHERE id = :batch_id
""")


async def purge(engine: Engine, now: datetime, delete_at: datetime, limit: int) -> int:
    """Delete jobs and their tasks. Totals and statistics stay."""
    async with engine.connect() as connection:
        batches = (await connection.execute(_PURGEABLE, {"now": now})).all()
    count = 0
    for batch in batches:
        async with engine.begin() as connection:
            # A submission to the batch counts uses of inputs too, in an order of its own.
            if await try_to_acquire(connection, Lock.SUBMISSION, batch.name):
                count += await _purge_some(connection, batch, delete_at, limit)
    return count


async def _purge_some(
    connection: Connection, batch: Row[Any], delete_at: datetime, limit: int
) -> int:
    of_batch = {"batch_id": batch.id}
    wanted = of_batch | {"ended_before": batch.ended_before, "limit": limit}
    if not (ids := (await connection.scalars(_LOCK_JOBS, wanted)).all()):
        return 0
    jobs = of_batch | {"ids": ids}
    freed = list(await connection.scalars(_DROP_OUTPUTS, jobs))
    credit = (await connection.execute(_DROP_TASKS, jobs)).all()
    input_ids = (await connection.scalars(_DROP_JOBS, jobs)).all()
    freed += await release_inputs(connection, batch.id, input_ids)
    await loosen(connection, freed, delete_at)
    await acquire(connection, Lock.CREDIT)
    await connection.execute(_COUNT, of_batch | _PURGED_CREDIT.bind(credit) | {"count": len(ids)})
    return len(ids)


async def thin(engine: Engine, now: datetime, delete_at: datetime, limit: int) -> int:
    """Delete the outputs that were not accepted. Return how many jobs were looked at."""
    since = {"ended_before": now - LOSERS_KEPT}
    async with engine.connect() as connection:
        batch_ids = (await connection.scalars(_THINNABLE, since)).all()
    count = 0
    for batch_id in batch_ids:
        async with engine.begin() as connection:
            wanted = since | {"batch_id": batch_id, "limit": limit}
            if not (jobs := (await connection.execute(_LOCK_ENDED, wanted)).all()):
                continue
            freed = await connection.scalars(_THIN, {"ids": [job.id for job in jobs]})
            await loosen(connection, freed.all(), delete_at)
            last = max(job.end_rank for job in jobs)
            await connection.execute(_ADVANCE, {"batch_id": batch_id, "rank": last})
            count += len(jobs)
    return count
