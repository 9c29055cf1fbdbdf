"""Pauses a version that fails nearly everywhere, before it burns its batches."""

from datetime import datetime

from sqlalchemy import text

from minga.apps.store import PROVEN_AFTER, note_new_versions
from minga.db.engine import Engine
from minga.db.events import announce_change
from minga.db.locks import Lock, acquire
from minga.insight.polls import ENOUGH_VOICES
from minga.results.reopening import reopen

NEARLY_ALL = 0.8
SHARE_OF_SURVEY = 0.04
"""So a large fleet takes more voices: 8, of 200."""

# Volunteers who hold its tasks and have not failed count for it. So a few who report errors at once
# cannot have it paused before the others have finished.
_OTHERS = """
    cardinality(failing) >= {share} * (cardinality(failing) + (
        SELECT count(DISTINCT volunteer_id) FROM tasks
        WHERE {states} AND version_id = suspect.id AND volunteer_id <> ALL(failing)
    ))
"""
_FAILING = text(f"""
    SELECT id, app_id FROM (
        SELECT id, app_id, failing FROM (
            SELECT id, app_id,
                (SELECT jsonb_array_length(fleet) FROM apps WHERE id = app_id) AS fleet
            FROM versions WHERE stage IN ('live', 'beta') AND number > 0
                AND NOT is_vouched_for AND pfc_samples < {PROVEN_AFTER} OFFSET 0
        ) version, LATERAL (
            SELECT array_agg(volunteer_id) FILTER (WHERE fails) AS failing, count(*) AS heard
            FROM (
                SELECT volunteer_id, sum(errors) > 9 * sum(valid) AS fails FROM tallies
                WHERE version_id = version.id AND errors + valid > 0 GROUP BY volunteer_id
            ) each
        ) voices WHERE cardinality(failing)
            >= greatest({ENOUGH_VOICES}, {NEARLY_ALL} * heard, {SHARE_OF_SURVEY} * fleet)
        OFFSET 0
    ) suspect WHERE CASE WHEN {_OTHERS.format(share=NEARLY_ALL, states="state = 'running'")}
        THEN {_OTHERS.format(share=NEARLY_ALL, states="state IN ('running', 'returned', 'valid')")}
    END
""")
_PAUSE = text("UPDATE versions SET stage = 'paused' WHERE id = ANY(:ids)")
_BURNT = text("""
    SELECT job.id FROM (
        SELECT id FROM batches WHERE retired_at IS NULL AND NOT is_cancelled AND NOT is_broadcast
            AND failed > 0 AND id IN (SELECT batch_id FROM tallies WHERE version_id = ANY(:ids))
        OFFSET 0
    ) batch, LATERAL (
        SELECT id FROM jobs WHERE batch_id = batch.id AND end_rank > 0 AND state = 'failed' AND (
            SELECT true FROM tasks WHERE job_id = jobs.id AND version_id = ANY(:ids) LIMIT 1
        ) FOR NO KEY UPDATE SKIP LOCKED
    ) job
""")


async def pause_failing_versions(engine: Engine, now: datetime) -> int:
    """The jobs that they have failed already are opened again."""
    async with engine.begin() as connection:
        if not (failing := (await connection.execute(_FAILING)).all()):
            return 0
        ids = [version.id for version in failing]
        # Held alone, this waits for every review that has yet to hear of the pause.
        await acquire(connection, Lock.RECALL)
        if burnt := (await connection.scalars(_BURNT, {"ids": ids})).all():
            await reopen(connection, burnt, now)
        for app_id in sorted({version.app_id for version in failing}):
            await note_new_versions(connection, app_id)
        await connection.execute(_PAUSE, {"ids": ids})
        await announce_change(connection)
    return len(ids)
