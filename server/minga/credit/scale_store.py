"""Applies the PFC scale update to every app."""

from collections import defaultdict

from sqlalchemy import func, insert, text, update

from minga.credit.averages import Average
from minga.credit.scales import VersionStats, is_assumed, new_scales, target_pfc
from minga.db.engine import Connection
from minga.db.locks import Lock, acquire
from minga.db.tables import apps, scale_history, versions
from minga.protocol.resources import ANONYMOUS_PLATFORM

_CURRENT_VERSIONS = text(f"""
    SELECT DISTINCT ON (app_id, platform, plan_class)
        app_id, id, resource <> 'cpu', pfc_samples, pfc_mean
    FROM versions WHERE platform <> '{ANONYMOUS_PLATFORM}' AND stage <> 'deprecated'
    ORDER BY app_id, platform, plan_class, number DESC
""")


async def update_scales(connection: Connection) -> int:
    """Return how many versions got a scale."""
    await acquire(connection, Lock.CREDIT)
    by_app: defaultdict[int, list[VersionStats]] = defaultdict(list)
    for app_id, version_id, is_gpu, samples, mean in await connection.execute(_CURRENT_VERSIONS):
        by_app[app_id].append(VersionStats(version_id, is_gpu, Average(samples, mean)))
    scaled = 0
    for app_id, stats in by_app.items():
        if (target := target_pfc(stats)) is None:
            continue
        norm = {"min_avg_pfc": target, "is_pfc_assumed": is_assumed(stats)}
        await connection.execute(update(apps).where(apps.c.id == app_id).values(norm))
        for version_id, scale in new_scales(stats, target).items():
            await connection.execute(
                update(versions).where(versions.c.id == version_id).values(pfc_scale=scale)
            )
            noted = {"version_id": version_id, "set_at": func.clock_timestamp(), "scale": scale}
            await connection.execute(insert(scale_history).values(noted))
            scaled += 1
    return scaled
