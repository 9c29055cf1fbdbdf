"""Frees started jobs that have waited too long for a reliable, larger or like host."""

from datetime import datetime

from sqlalchemy import text

from minga.db.engine import Connection
from minga.dispatch.horizons import Devices

_MEMORY, _DISK = (
    f"CAST(devices -> {Devices._fields.index(n)} AS float8)" for n in ("memory", "disk")
)

# The demand for a reliable or larger host goes first, and the commitment after a second wait.
# Nobody waits for a host larger than any in the survey.
_RELEASE = text(f"""
    WITH stuck AS (
        SELECT job.id, waiting.attempts, lane.wants_reliable
        FROM (
            SELECT lane.id, terms ? 'needs_reliable' OR wants_larger AS wants_reliable,
                terms ?| '{{committed_version,host_class}}' AS is_committed,
                CASE WHEN wants_larger AND fleet <> '[]' AND NOT EXISTS (
                    SELECT FROM jsonb_array_elements(fleet) devices
                    WHERE {_MEMORY} >= memory * CAST(growth -> 0 AS float8)
                        AND {_DISK} >= disk * CAST(growth -> 1 AS float8)
                ) THEN 0 ELSE CAST(manifest ->> 'release_after' AS float8) END AS patience
            FROM (
                SELECT id, batch_id, home_id, CAST(terms AS jsonb) FROM lanes
                WHERE is_open AND home_id IS NOT NULL OFFSET 0
            ) lane, LATERAL (
                SELECT terms -> 'growth', terms @? '$.growth[0, 1] ? (@ > 0)'
            ) grown(growth, wants_larger), LATERAL (
                SELECT memory, disk FROM lanes WHERE id = lane.home_id LIMIT 1
            ) home, LATERAL (
                SELECT fleet, manifest FROM apps
                WHERE id = (SELECT app_id FROM batches WHERE id = lane.batch_id) LIMIT 1
            ) app OFFSET 0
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
