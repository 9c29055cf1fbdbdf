"""What each batch has needed: its use of CPUs and GPUs, its peaks, and its learned estimates."""

from sqlalchemy import text

from minga.db.engine import Connection
from minga.insight.estimates import Evidence
from minga.insight.routing import BUSY_CPU, Comparison
from minga.insight.store import read_polls
from minga.jobs.lanes import Needs, Scale
from minga.jobs.report_views import Efficiency, EfficiencyReport, Estimates, GpuDay, MemoryUse

DAYS_SHOWN = 90

_NAMED = "JOIN batches ON batches.id = batch_id JOIN apps ON apps.id = batches.app_id"
IS_ASKED_FOR = "(batch_id = :batch OR :batch IS NULL) AND (owner_id = :owner OR :owner IS NULL)"


def _ratio(part: str, whole: str, condition: str) -> str:
    those = f"FILTER (WHERE {condition})"
    return f"sum({part}) {those} / NULLIF(sum({whole}) {those}, 0)"


_EFFICIENCY = text(f"""
    SELECT apps.name AS app, batches.name AS batch, tallies.label,
        COALESCE(sum(valid) FILTER (WHERE gpu_model IS NULL), 0) AS cpu_tasks,
        COALESCE(sum(valid) FILTER (WHERE gpu_model IS NOT NULL), 0) AS gpu_tasks,
        {_ratio("cpu_time", "core_time", "gpu_model IS NULL")} AS cpu_use,
        {_ratio("cpu_time", "core_time", "gpu_model IS NOT NULL")} AS gpu_tasks_cpu_use,
        {_ratio("gpu_busy", "gpu_measured", "true")} AS measured,
        min(verdict) AS verdict, min(evidence) AS evidence
    FROM tallies {_NAMED} LEFT JOIN routes
        ON (routes.app_id, routes.label, since) = (apps.id, tallies.label, versions_changed_at)
    WHERE {IS_ASKED_FOR} GROUP BY apps.id, batches.id, tallies.label
    ORDER BY batches.id, tallies.label
""")
_DAYS = text(f"""
    SELECT day, sum(seconds) AS seconds,
        COALESCE(sum(seconds) FILTER (WHERE verdict = 'cpu'), 0) / sum(seconds) AS cpu_bound_share
    FROM gpu_days {_NAMED}
    LEFT JOIN routes ON (routes.app_id, routes.label) = (apps.id, gpu_days.label)
    WHERE {IS_ASKED_FOR} AND seconds > 0 GROUP BY day ORDER BY day DESC LIMIT {DAYS_SHOWN}
""")
_PEAKS = ", ".join(
    f"""max({need}_bound) AS {need}_bound, max(peak_{need}) AS peak_{need},
    percentile_disc(0.5) WITHIN GROUP (ORDER BY peak_{need}) AS typical_{need},
    (max(ARRAY[peak_{need}, host_id]) FILTER (WHERE peak_{need} > 0))[2] AS peak_{need}_host"""
    for need in ("memory", "disk")
)
_MEMORY = text(f"""
    SELECT apps.name AS app, batches.name AS batch, sum(outgrown) AS outgrown, {_PEAKS},
        count(DISTINCT host_id) FILTER (WHERE COALESCE(peak_memory, peak_disk) > 0) AS hosts
    FROM tallies {_NAMED} WHERE {IS_ASKED_FOR} GROUP BY apps.id, batches.id ORDER BY batches.id
""")
_ESTIMATES = text(f"""
    SELECT apps.name AS app, batches.name AS batch, scale, evidence, declared
    FROM estimates {_NAMED} WHERE {IS_ASKED_FOR} ORDER BY batches.id, declared
""")

Asked = dict[str, int | None]
"""A `batch` and an `owner`, or None for any."""


def inferred_gpu_use(cpu_share: float | None, speed_up: float | None) -> float | None:
    """The card works while the CPU rests. If the CPU never does, only the speed-up tells."""
    if cpu_share is not None and cpu_share < BUSY_CPU:
        return 1 - cpu_share
    return None if speed_up is None else max(0, 1 - 1 / speed_up)


async def efficiency_report(connection: Connection, asked: Asked) -> EfficiencyReport:
    batches = []
    for row in await connection.execute(_EFFICIENCY, asked):
        speed_up, use = read_polls(Comparison, row.evidence).speed_up, row.measured
        if use is None:
            use = inferred_gpu_use(row.gpu_tasks_cpu_use, speed_up)
        source = None if use is None else "inferred" if row.measured is None else "measured"
        facts = row._asdict() | {"speed_up": speed_up, "gpu_use": use, "gpu_use_is": source}
        batches.append(Efficiency(**facts))
    days = [GpuDay(**row._asdict()) for row in await connection.execute(_DAYS, asked)]
    return EfficiencyReport(batches=batches, days=days[::-1])


async def memory_report(connection: Connection, asked: Asked) -> list[MemoryUse]:
    return [MemoryUse(**row._asdict()) for row in await connection.execute(_MEMORY, asked)]


async def estimates_report(connection: Connection, asked: Asked) -> list[Estimates]:
    found = []
    for row in await connection.execute(_ESTIMATES, asked):
        times = read_polls(Evidence, row.evidence).deadline_used
        found.append(
            Estimates(
                app=row.app,
                batch=row.batch,
                declared=Needs(*row.declared)._asdict(),
                tasks=times.samples,
                volunteers=len(times.voices),
                **Scale(*row.scale)._asdict(),
            )
        )
    return found
