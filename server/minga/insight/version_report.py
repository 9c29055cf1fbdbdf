"""Sets each version against its predecessor, on the hosts that have run both."""

from sqlalchemy import text

from minga.apps.manifest import show_version, version_label
from minga.db.engine import Connection
from minga.jobs.report_views import VersionChange

_FAILURES = "sum(errors + invalid) {0} / NULLIF(sum(errors + invalid + valid) {0}, 0)"
_PACE = "sum(elapsed_time) {0} / NULLIF(sum(flops) {0}, 0)"
_NEW, _OLD = (f"FILTER (WHERE version_id = {which})" for which in ("version.id", "before_id"))
_BY_HOST = f"""
    SELECT {_FAILURES.format(_NEW)} AS new_failures, {_FAILURES.format(_OLD)} AS old_failures,
        ({_PACE.format(_NEW)}) / NULLIF({_PACE.format(_OLD)}, 0) AS ratio
    FROM tallies WHERE version_id IN (version.id, before_id) AND before_id IS NOT NULL
    GROUP BY host_id
"""
_MEDIAN = "percentile_cont(0.5) WITHIN GROUP (ORDER BY ratio)"
_CHANGES = text(f"""
    WITH version AS (
        SELECT *, lag(id) OVER line AS before_id, lag(number) OVER line AS before_number,
            lead(id) OVER line IS NULL AS is_newest
        FROM versions WHERE number > 0
        WINDOW line AS (PARTITION BY app_id, platform, plan_class ORDER BY number)
    )
    SELECT apps.name AS app, number, platform, plan_class, stage, before_number, own.*, shared.*,
        (SELECT {_MEDIAN} FROM ({_BY_HOST}, label) pair) AS same_ratio
    FROM version JOIN apps ON apps.id = app_id, LATERAL (
        SELECT sum(valid) AS valid, {_FAILURES.format("")} AS failure_share FROM tallies
        WHERE version_id = version.id
    ) own, LATERAL (
        SELECT count(*) AS hosts, avg(new_failures) AS failure_share_there,
            avg(old_failures) AS predecessor_failure_share, {_MEDIAN} AS any_ratio
        FROM ({_BY_HOST}) pair WHERE new_failures + old_failures IS NOT NULL
    ) shared
    WHERE failure_share IS NOT NULL AND (is_newest OR NOT :only_newest)
    ORDER BY app, platform, plan_class, number
""")


async def version_report(
    connection: Connection, *, only_newest: bool = False
) -> list[VersionChange]:
    return [
        VersionChange(
            version=version_label(row.number, row.platform, row.plan_class),
            predecessor=row.before_number and show_version(row.before_number),
            time_ratio=row.same_ratio or row.any_ratio,
            is_same_work=bool(row.same_ratio),
            **row._asdict(),
        )
        for row in await connection.execute(_CHANGES, {"only_newest": only_newest})
    ]
