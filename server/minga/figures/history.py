"""Keeps figures over time, and reads them back for charts."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Row, text

from minga.credit.totals import project_flops
from minga.db.engine import Connection
from minga.figures.fleet import FLEET
from minga.figures.work import WORK

SAMPLE_EVERY = timedelta(seconds=55)
_POINTS = 72

Series = list[tuple[datetime, float]]

_LAST_SAMPLE = text("SELECT max(taken_at) FROM samples")
_SAMPLE = text("""
    INSERT INTO samples SELECT :now,
        greatest(0, sum(total - done - failed - cancelled) - CAST(:running AS bigint)), :running,
        COALESCE(sum(done), 0), COALESCE(sum(failed), 0), :hosts, :flops
    FROM batches
""")
_SAMPLES = text("""
    SELECT DISTINCT ON (date_bin(:step, taken_at, 'epoch')) * FROM samples WHERE taken_at >= :since
    ORDER BY date_bin(:step, taken_at, 'epoch'), taken_at DESC
""")
_FIRST_SAMPLE = text("SELECT min(taken_at) FROM samples WHERE taken_at > :since")
_NOTE_CREDIT = text("""
    INSERT INTO credit_days SELECT owner, id, day, total FROM (
        SELECT *, CAST(updated_at AT TIME ZONE 'UTC' AS date) AS day FROM credit_totals
        WHERE owner IN ('volunteer', 'team') AND updated_at > :since
    ) earned WHERE owner = 'team' OR (SELECT erased_at IS NULL FROM volunteers WHERE id = earned.id)
    ON CONFLICT (owner, id, day) DO UPDATE SET total = excluded.total
    WHERE credit_days.total <> excluded.total
""")
_CREDIT_DAYS = text("""
    SELECT (day + time '23:59') AT TIME ZONE 'UTC', total FROM credit_days
    WHERE owner = :owner AND id = :id AND day < :today ORDER BY day
""")


async def take_sample(connection: Connection, now: datetime) -> bool:
    """If one is due."""
    if (last := await connection.scalar(_LAST_SAMPLE)) and now - last < SAMPLE_EVERY:
        return False
    values = {
        "now": now,
        "running": (await WORK.get(connection, now)).value.jobs.running,
        "hosts": (await FLEET.get(connection, now)).value.active,
        "flops": await project_flops(connection, now),
    }
    await connection.execute(_SAMPLE, values)
    return True


async def samples_since(
    connection: Connection, since: datetime, now: datetime
) -> Sequence[Row[Any]]:
    """As many as a chart can show."""
    first = await connection.scalar(_FIRST_SAMPLE, {"since": since}) or since
    step = max(SAMPLE_EVERY, (now - first) / _POINTS)
    return (await connection.execute(_SAMPLES, {"since": first, "step": step})).all()


async def note_credit(connection: Connection, now: datetime) -> int:
    return (await connection.execute(_NOTE_CREDIT, {"since": now - timedelta(days=2)})).rowcount


async def credit_over_time(
    connection: Connection, owner: str, earner: Row[Any], now: datetime
) -> Series:
    """The earner's row has `id`, `created_at` and `credit`."""
    asked = {"owner": owner, "id": earner.id, "today": now.date()}
    days = await connection.execute(_CREDIT_DAYS, asked)
    return [(earner.created_at, 0), *((day[0], day[1]) for day in days), (now, earner.credit)]
