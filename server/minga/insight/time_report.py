"""Where the time went: a tree of app, version and batch that hides nothing behind a mean."""

from sqlalchemy import text

from minga.apps.manifest import version_label
from minga.db.engine import Connection
from minga.jobs.report_views import TimeEntry, TimeReport

DEFAULT_THRESHOLD = 0.001

_ENTRIES = text("""
    WITH totals AS (
        SELECT host_id, sum(seconds) AS total FROM tallies GROUP BY 1 HAVING sum(seconds) > 0
    ), parts AS (
        SELECT host_id, app_id, version_id, batch_id, sum(seconds) AS seconds
        FROM tallies JOIN versions ON versions.id = version_id WHERE seconds > 0
        GROUP BY host_id, app_id, ROLLUP (version_id, batch_id)
    ), entries AS (
        SELECT app_id, version_id, batch_id, sum(seconds) AS seconds,
            max(ARRAY[seconds / total, seconds, host_id]) AS worst,
            sum(seconds / total) / (SELECT count(*) FROM totals) AS mean_share
        FROM parts JOIN totals USING (host_id) GROUP BY 1, 2, 3
    )
    SELECT entries.*, seconds / (SELECT sum(total) FROM totals) AS share, apps.name AS app,
        number, platform, plan_class, resource, batches.name AS batch
    FROM entries JOIN apps ON apps.id = entries.app_id
    LEFT JOIN versions ON versions.id = version_id LEFT JOIN batches ON batches.id = batch_id
    ORDER BY version_id IS NOT NULL, batch_id IS NOT NULL, seconds DESC
""")


async def time_report(connection: Connection, threshold: float) -> TimeReport:
    """An entry is shown if it passes the threshold on any one host, and then so do its parents."""
    report = TimeReport(threshold=threshold, apps=[], hidden=0)
    children: dict[tuple[int, ...], list[TimeEntry]] = {(): report.apps}
    for row in await connection.execute(_ENTRIES):
        path = tuple(key for key in row[:3] if key is not None)
        worst_share, _, worst_host = row.worst
        if worst_share < threshold or path[:-1] not in children:
            report.hidden += 1
            continue
        name = row.batch or row.app
        if len(path) == 2:
            name = version_label(row.number, row.platform, row.plan_class)
            name = name if row.number else f"{row.platform} ({row.resource})"
        entry = TimeEntry(
            name=name,
            seconds=row.seconds,
            share=row.share,
            worst_host=int(worst_host),
            worst_share=worst_share,
            imbalance=worst_share / row.mean_share,
        )
        children[path[:-1]].append(entry)
        children[path] = entry.children
    return report
