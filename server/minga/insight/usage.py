"""The running totals of each batch and version, which outlast their tasks."""

from collections.abc import Iterable

from sqlalchemy import text

from minga.apps.manifest import version_label
from minga.db.engine import Connection
from minga.db.rows import Rows
from minga.insight.batch_reports import IS_ASKED_FOR, Asked
from minga.jobs.report_views import Usage

_TIME_GIVEN = "date_part('epoch', greatest(deadline_at, reported_at) - sent_at)"
ELAPSED = f"least(elapsed_time, {_TIME_GIVEN})"
"""Totals are kept for good, so no report may claim more time than its task had."""
_CPU_TIME = f"least(cpu_time, 256 * {_TIME_GIVEN})"
_SUMS = ("tasks", "valid", "elapsed_time", "cpu_time", "credit")
_PEAKS = ("peak_working_set", "peak_disk")
_JUDGED = Rows("judged", "batch_id integer, job_id bigint, attempt smallint, is_new boolean")
_OF_THE_TASK = "job_id = judged.job_id AND attempt = judged.attempt LIMIT 1"
_SUM_UP = f"""
    INSERT INTO usage (batch_id, version_id, {", ".join((*_SUMS, *_PEAKS))})
    SELECT batch_id, version_id, count(*) FILTER (WHERE is_new), count(credit),
        COALESCE(sum({ELAPSED}) FILTER (WHERE is_new), 0),
        COALESCE(sum({_CPU_TIME}) FILTER (WHERE is_new), 0),
        COALESCE(sum(credit), 0), max(peak_working_set), max(peak_disk)
    FROM {{}} GROUP BY batch_id, version_id
    ON CONFLICT (batch_id, version_id) DO UPDATE SET
        {", ".join(f"{name} = usage.{name} + excluded.{name}" for name in _SUMS)},
        {", ".join(f"{name} = greatest(usage.{name}, excluded.{name})" for name in _PEAKS)}
"""
_ADD = text(
    _SUM_UP.format(f"""
        {_JUDGED} CROSS JOIN LATERAL (SELECT * FROM tasks WHERE {_OF_THE_TASK}) task
        LEFT JOIN LATERAL (SELECT credit FROM grants WHERE {_OF_THE_TASK}) paid ON true
    """)
)
_ADD_ALL = text(
    _SUM_UP.format("""
        (SELECT *, true AS is_new FROM tasks WHERE is_summed) task
        LEFT JOIN grants USING (job_id, attempt)
        JOIN (SELECT id, batch_id FROM jobs) job ON job.id = job_id
    """)
)
_REPORT = text(f"""
    SELECT batches.name AS batch, number, platform, plan_class, usage.*
    FROM usage JOIN batches ON batches.id = batch_id JOIN versions ON versions.id = version_id
    WHERE {IS_ASKED_FOR} ORDER BY batch_id, version_id
""")


async def add_to_usage(connection: Connection, tasks: Iterable[tuple[int, int, int, bool]]) -> None:
    """Each is a batch, job and attempt, and whether it is new. Of the others, only credit is added.

    The caller holds the credit lock, and has granted what is due.
    """
    await connection.execute(_ADD, _JUDGED.bind(tasks))


async def begin_usage(connection: Connection) -> None:
    """From the tasks of a project that has just been imported."""
    await connection.execute(_ADD_ALL)


async def usage_report(connection: Connection, asked: Asked) -> list[Usage]:
    return [
        Usage(version=version_label(row.number, row.platform, row.plan_class), **row._asdict())
        for row in await connection.execute(_REPORT, asked)
    ]
