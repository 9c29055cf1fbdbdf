"""Looks over the active hosts, to set the apps' size classes and to cap benchmarks."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import select, text, update

from minga.credit.claims import UNMEASURED_BENCHMARK
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.tables import apps, project
from minga.dispatch.policy import ABSURD_CORE_FLOPS

ACTIVE_FOR = timedelta(days=7)
MIN_HOSTS_FOR_CAP = 10

_SPEEDS = text("""
    SELECT on_frac / pace_mean * CASE
        WHEN resource = 'cpu' OR gpu_active_frac = 0 THEN active_frac ELSE gpu_active_frac
    END
    FROM track_records JOIN hosts ON hosts.id = host_id JOIN versions ON versions.id = version_id
    WHERE app_id = :app_id AND pace_mean > 0 AND seen_at > :since
""")
_CORE_FLOPS_CAP = text(f"""
    SELECT 1.1 * percentile_disc(0.95) WITHIN GROUP (ORDER BY flops) FROM (
        SELECT (
            SELECT CAST(profile ->> 'cpu_flops' AS float8) FROM host_profiles WHERE host_id = id
        ) AS flops FROM hosts WHERE seen_at > :since OFFSET 0
    ) active
    WHERE flops BETWEEN 1e6 AND {ABSURD_CORE_FLOPS} AND flops <> {UNMEASURED_BENCHMARK}
    HAVING count(*) >= {MIN_HOSTS_FOR_CAP}
""")


def size_thresholds(speeds: Sequence[float], classes: int) -> list[float]:
    """A host's class is the number of these at or below its speed, so classes are equally full."""
    ordered = sorted(speeds)
    return [ordered[i * len(ordered) // classes] for i in range(1, classes)] if ordered else []


async def take_census(connection: Connection, now: datetime) -> int:
    """Return how many apps have size classes."""
    since, sized = {"since": now - ACTIVE_FOR}, 0
    cap = await connection.scalar(_CORE_FLOPS_CAP, since)
    await connection.execute(update(project).values(cpu_flops_cap=cap))
    for app in await connection.execute(select(apps).order_by(apps.c.id)):
        if (classes := app.manifest["size_classes"]) > 1:
            speeds = (await connection.scalars(_SPEEDS, since | {"app_id": app.id})).all()
            thresholds = size_thresholds(speeds, classes)
            await connection.execute(
                update(apps).where(apps.c.id == app.id).values(size_thresholds=thresholds)
            )
            sized += 1
    await announce_change(connection)
    return sized
