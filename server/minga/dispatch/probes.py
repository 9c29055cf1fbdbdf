"""Tries a few jobs of a batch that no host can take, since its needs may be overstated."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.locks import Lock, try_to_acquire
from minga.dispatch.horizons import Devices
from minga.jobs.lanes import Lane, read_terms
from minga.jobs.store import open_lanes, waiting_lanes

PROBE_AFTER = timedelta(minutes=30)
PROBES = 5

_UNTRIED = text("""
    SELECT lane.id, lane.terms, batch.name, (SELECT fleet FROM apps WHERE id = batch.app_id)
    FROM lanes lane CROSS JOIN LATERAL (
        SELECT * FROM batches WHERE id = lane.batch_id AND greatest(begun_at, probed_at) < :before
        OFFSET 0
    ) batch WHERE is_open AND home_id IS NULL ORDER BY lane.id
""")
_IS_PROBING = text("""
    SELECT true FROM jobs WHERE batch_id = :id AND end_rank IS NULL AND lane_id = ANY(ARRAY(
        SELECT id FROM lanes WHERE batch_id = :id AND CAST(terms AS jsonb) ? 'probe'
    )) LIMIT 1
""")
_MOVE = text(f"""
    WITH chosen AS (
        SELECT job.id FROM (
            SELECT job_id FROM queue WHERE lane_id = :old AND attempts = 0 ORDER BY position
            LIMIT {PROBES} FOR UPDATE SKIP LOCKED
        ) queued, LATERAL (
            SELECT id FROM jobs WHERE id = job_id FOR NO KEY UPDATE SKIP LOCKED
        ) job
    ), moved AS (
        UPDATE jobs SET lane_id = :new WHERE id = ANY(ARRAY(SELECT id FROM chosen))
    ), noted AS (
        UPDATE batches SET probed_at = :now WHERE id = :batch_id
    )
    UPDATE queue SET lane_id = :new WHERE job_id = ANY(ARRAY(SELECT id FROM chosen))
""")


def probe_for(lane: Lane, fleet: Sequence[Devices]) -> tuple[float, ...]:
    """The time, memory and disk, as multiples, that the larger half of the hosts would meet."""
    is_placed = lane.terms.host or lane.terms.volunteer or lane.terms.team
    if is_placed or not fleet or any(each.can_run(lane.needs) for each in fleet):
        return ()
    if any(each.can_run(lane.declared) for each in fleet):
        # What was learned may be wrong, and only new results can put it right.
        return 1, 1, 1
    needs, middle = lane.declared, len(fleet) // 2
    pace = sorted((each.wall_pace for each in fleet), reverse=True)[(len(fleet) - 1) // 2]
    memory = sorted(each.memory for each in fleet)[middle]
    disk = sorted(each.disk for each in fleet)[middle]
    # A lane's jobs need up to twice what its easiest does.
    room = (
        needs.deadline / pace / needs.flops / 2,
        memory / needs.memory,
        disk / needs.disk / PROBES,
    )
    return tuple(min(1.0, max(each / 2, 1e-9)) for each in room)


async def send_probes(connection: Connection, now: datetime) -> int:
    """A few at a time for each batch. Return how many jobs are to be tried."""
    untried = await connection.execute(_UNTRIED, {"before": now - PROBE_AFTER})
    rows, count = {row[0]: row for row in untried}, 0
    for lane in await waiting_lanes(connection, 1, rows) if rows else []:
        (_, stored, name, fleet), batch_id = rows[lane.id], lane.share.batch_id
        if (
            (probe := probe_for(lane, list(map(Devices._make, fleet))))
            and not await connection.scalar(_IS_PROBING, {"id": batch_id})
            and await try_to_acquire(connection, Lock.SUBMISSION, name)
        ):
            terms = read_terms(stored)._replace(probe=probe)
            [new] = await open_lanes(connection, batch_id, [(lane.declared, terms.text())])
            moving = {"old": lane.id, "new": new, "batch_id": batch_id, "now": now}
            count += (await connection.execute(_MOVE, moving)).rowcount
            await announce_change(connection)
            await connection.commit()
    return count
