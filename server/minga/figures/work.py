"""How much work there is, in all and for each app."""

from datetime import datetime

from sqlalchemy import text

from minga.apps.fields import View
from minga.db.engine import Connection
from minga.figures.snapshots import Figure
from minga.jobs.status import status
from minga.jobs.views import Forecast, JobCounts


class AppWork(View):
    id: int
    name: str
    jobs: JobCounts
    run_times: dict[str, float]
    """The `avg`, `min` and `max` of its last 100 accepted tasks."""
    volunteers: int
    """Whose tasks have been judged in the last day."""


class Work(View):
    jobs: JobCounts
    set_aside: int
    undelivered: int
    review_delay: float
    """How long the oldest report has waited."""
    apps: list[AppWork]
    running: dict[int, int]
    """Jobs, by the id of their batch."""
    finish: dict[int, Forecast]


_APPS = text("""
    SELECT id, name, run_times, (
        SELECT count(DISTINCT volunteer_id) FROM tallies WHERE updated_at > now() - interval '1 day'
            AND version_id = ANY(ARRAY(SELECT id FROM versions WHERE app_id = apps.id))
    ) AS volunteers FROM apps, LATERAL (
        SELECT jsonb_strip_nulls(
            jsonb_build_object('avg', avg(seconds), 'min', min(seconds), 'max', max(seconds))
        ) AS run_times
        FROM (
            SELECT (
                SELECT elapsed_time FROM tasks WHERE job_id = job.id AND attempt = accepted_attempt
            ) FROM (
                SELECT id, last_rank FROM batches WHERE app_id = apps.id AND done > purged
                ORDER BY id DESC LIMIT 10
            ) batch, LATERAL (
                SELECT * FROM jobs WHERE batch_id = batch.id AND end_rank > last_rank - 100
                ORDER BY end_rank LIMIT 100
            ) job WHERE state = 'done' ORDER BY ended_at DESC LIMIT 100
        ) accepted(seconds)
    ) recent ORDER BY name
""")
_REVIEW_DELAY = text("SELECT greatest(0, date_part('epoch', now() - min(due_at))) FROM reviews")


async def _work(connection: Connection, now: datetime) -> Work:
    whole = await status(connection, None, None, now)
    rows = await connection.execute(_APPS)
    apps = [
        AppWork(
            **app._asdict(), jobs=JobCounts.sum(b.jobs for b in whole.batches if b.app == app.name)
        )
        for app in rows
    ]
    return Work(
        **dict(whole),
        apps=apps,
        review_delay=(await connection.execute(_REVIEW_DELAY)).scalar_one(),
        running={batch.id: batch.jobs.running for batch in whole.batches if batch.jobs.running},
        finish={batch.id: batch.finish for batch in whole.batches if batch.finish},
    )


WORK = Figure("work", Work, _work, time_share=0.01)
