"""Apps, their versions, and the history of their PFC scales."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Row, select, text, true

from minga.apps.manifest import version_label
from minga.db.engine import Connection
from minga.db.tables import apps, versions
from minga.figures.history import Series

_SCALES = text("""
    SELECT number, platform, plan_class, set_at, scale FROM (
        SELECT * FROM versions WHERE app_id = :id AND pfc_scale > 0 ORDER BY number DESC, id LIMIT 6
    ) version, LATERAL (
        SELECT * FROM scale_history WHERE version_id = version.id ORDER BY set_at DESC LIMIT 600
    ) history ORDER BY version.id, set_at
""")


async def list_apps(connection: Connection, among: Collection[int] | None = None) -> list[Row[Any]]:
    query = select(apps.c.id, apps.c.name, apps.c.manifest, apps.c.overruled, apps.c.min_avg_pfc)
    query = query.where(true() if among is None else apps.c.id.in_(among))
    return list(await connection.execute(query.order_by(apps.c.name)))


async def versions_of(connection: Connection, app_id: int) -> Sequence[Row[Any]]:
    query = select(versions).where(versions.c.app_id == app_id, versions.c.number > 0)
    order = versions.c.number.desc(), versions.c.platform, versions.c.plan_class
    return (await connection.execute(query.order_by(*order))).all()


async def scale_history(connection: Connection, app_id: int) -> dict[str, Series]:
    """Of its newest versions."""
    found: defaultdict[str, Series] = defaultdict(list)
    for row in await connection.execute(_SCALES, {"id": app_id}):
        found[version_label(row.number, row.platform, row.plan_class)].append((row[3], row[4]))
    return found
