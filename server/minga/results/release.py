"""Frees started jobs that have waited too long for a reliable, larger or like host."""

from datetime import datetime

from sqlalchemy import text

from minga.db.engine import Connection

# The demand for a reliable or larger host goes first, and the commitment after a second wait.
_RELEASE = text("""
    WITH stuck AS (
        SELECT job.id, waiting.attempts, lane.wants_reliable
        FROM (
            SELECT id, CAST(terms AS jsonb) -> 'needs_reliable' IS NOT NULL
                OR CAST(terms AS jsonb) @? '$.growth[0, 1] ? (@ > 0)' AS wants_reliable,
                CAST(terms AS jsonb) ?| '{committed_version,host_class}' AS is_committed, (
                SELECT (SELECT CAST(manifest ->> 'release_after' AS float8)
                    FROM apps WHERE id = app_id)
                FROM batches WHERE id = batch_id
            ) AS patience
            FROM lanes WHERE is_open AND home_id IS NOT NULL OFFSET 0
        ) lane
        CROSS JOIN LATERAL (
            SELECT job_id, attempts FROM queue WHERE lane_id = lane.id AND attempts > 0
                AND started_at < CAST(:now AS timestamptz) - make_interval(secs => lane.patience)
            OFFSET 0
        ) waiting
        CROSS JOIN LATERAL (
            SELECT id FROM jobs WHERE id = waiting.job_id AND CASE
                WHEN lane.wants_reliable THEN NOT takes_any_host
                ELSE lane.is_committed AND binds_from < waiting.attempts
            END
            FOR NO KEY UPDATE SKIP LOCKED
        ) job
        LIMIT :limit
    ), released AS (
        UPDATE jobs SET takes_any_host = true,
            binds_from = CASE WHEN wants_reliable THEN binds_from ELSE attempts END
        FROM stuck WHERE jobs.id = stuck.id RETURNING jobs.id
    )
    INSERT INTO reviews (job_id, due_at) SELECT id, :now FROM released
""")


async def release_stuck(connection: Connection, now: datetime, limit: int) -> int:
    return (await connection.execute(_RELEASE, {"now": now, "limit": limit})).rowcount
