"""While a project is under maintenance, hosts are asked to come back and no deadline passes."""

from datetime import datetime

from sqlalchemy import select, text, update

from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.tables import project

_EXTEND = text("""
    UPDATE tasks SET deadline_at = deadline_at + (CAST(:now AS timestamptz) - :since)
    WHERE (job_id, attempt) IN (
        SELECT job_id, attempt FROM tasks WHERE state = 'running' ORDER BY 1, 2 FOR NO KEY UPDATE
    )
""")


async def set_maintenance(connection: Connection, message: str | None, now: datetime) -> None:
    """None ends it."""
    since = await connection.scalar(
        select(project.c.maintenance_since).with_for_update(key_share=True)
    )
    if since and not message:
        await connection.execute(_EXTEND, {"now": now, "since": since})
    state = {
        "maintenance_message": message or "",
        "maintenance_since": (since or now) if message else None,
    }
    await connection.execute(update(project).values(state))
    await announce_change(connection)
