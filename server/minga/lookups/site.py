"""The site's texts and news, and how far a new project has got."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, select, text

from minga.db.engine import Connection
from minga.db.tables import news, project

_MILESTONES = text("""
    SELECT EXISTS (SELECT FROM apps) AS has_app, EXISTS (SELECT FROM hosts) AS has_host,
        EXISTS (SELECT FROM batches) AS has_batch, about <> '' AS has_about
    FROM project
""")


async def texts(connection: Connection) -> Row[Any]:
    columns = (project.c[name] for name in ("about", "terms", "terms_changed_at", "sign_up"))
    return (await connection.execute(select(*columns))).one()


async def latest_news(
    connection: Connection, limit: int, before: int = 2**31 - 1, *, only_notices: bool = False
) -> Sequence[Row[Any]]:
    query = select(news).where(news.c.id < before, *[news.c.is_notice] * only_notices)
    return (await connection.execute(query.order_by(news.c.id.desc()).limit(limit))).all()


async def milestones(connection: Connection) -> Row[Any]:
    return (await connection.execute(_MILESTONES)).one()
