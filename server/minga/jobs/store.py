"""Loads and tidies lanes."""

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.jobs.lanes import Lane, Needs

_LANES = """
    SELECT lane.id, batch.app_id, batch.inputs, batch.outputs, batch.quorum,
        lane.flops, lane.memory, lane.disk, lane.deadline, lane.cpus, lane.gpus, {heads}
    FROM lanes lane CROSS JOIN LATERAL (
        SELECT * FROM batches WHERE id = lane.batch_id LIMIT 1
    ) batch
"""
_WAITING_LANES = text(
    _LANES.format(
        heads="""fresh.position, started.position, CASE WHEN fresh.position IS NULL THEN (
            SELECT min(holder) FROM queue WHERE lane_id = lane.id AND holder IS NOT NULL
            HAVING min(holder) = max(holder)
        ) END"""
    )
    + """
    LEFT JOIN LATERAL (
        SELECT position FROM queue WHERE lane_id = lane.id AND attempts = 0
        ORDER BY position LIMIT 1
    ) fresh ON true
    LEFT JOIN LATERAL (
        SELECT position FROM queue WHERE lane_id = lane.id AND attempts > 0
        ORDER BY position LIMIT 1
    ) started ON true
    WHERE fresh.position IS NOT NULL OR started.position IS NOT NULL
    ORDER BY lane.id
"""
)
_LANES_BY_ID = text(_LANES.format(heads="NULL, NULL, NULL") + "WHERE lane.id = ANY(:ids)")
_LAST_STARTED = text("SELECT last_value FROM started_positions")
_TIDY = text("""
    DELETE FROM lanes WHERE batch_id IN (
        SELECT id FROM batches
        WHERE id IN (SELECT batch_id FROM lanes) AND done + failed + cancelled = total
        FOR UPDATE SKIP LOCKED
    )
""")
_NO_POSITION = 2**62


async def _lanes(connection: Connection, ids: list[int] | None, last_started: int) -> list[Lane]:
    rows = await (
        connection.execute(_WAITING_LANES)
        if ids is None
        else connection.execute(_LANES_BY_ID, {"ids": ids})
    )
    return [
        Lane(
            id=lane_id,
            app_id=app_id,
            inputs=inputs,
            outputs=outputs,
            quorum=quorum,
            needs=Needs(*needs),
            first_fresh=fresh or _NO_POSITION,
            fresh_cursor=fresh or _NO_POSITION,
            started_cursor=started or last_started,
            sole_holder=holder or None,
        )
        for lane_id, app_id, inputs, outputs, quorum, *needs, fresh, started, holder in rows
    ]


async def waiting_lanes(connection: Connection) -> list[Lane]:
    """The lanes that hold jobs, each with its cursors at its first."""
    return await _lanes(connection, None, (await connection.execute(_LAST_STARTED)).scalar_one())


async def lanes_by_id(connection: Connection, ids: list[int]) -> dict[int, Lane]:
    return {lane.id: lane for lane in await _lanes(connection, ids, 0)}


async def tidy_lanes(connection: Connection) -> int:
    """Drop the lanes of batches that have ended, and have web processes reload."""
    dropped = (await connection.execute(_TIDY)).rowcount
    await announce_change(connection)
    return dropped
