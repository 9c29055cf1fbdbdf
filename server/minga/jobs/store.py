"""Opens, loads and tidies lanes."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.rows import Rows
from minga.jobs.lanes import (
    LAST_POSITION,
    Lane,
    Needs,
    Scale,
    Share,
    Terms,
    Trial,
    least_memory,
    read_terms,
    terms_in_force,
)

NEEDS_COLUMNS = "flops float8, memory float8, disk float8, deadline float8"

_NEW_LANES = Rows("lane", f"bucket text, terms text, {NEEDS_COLUMNS}")
_OPEN = text(f"""
    INSERT INTO lanes (batch_id, {_NEW_LANES.columns}) SELECT :batch_id, lane.* FROM {_NEW_LANES}
    ON CONFLICT (batch_id, bucket, terms) DO UPDATE SET
        flops = least(lanes.flops, excluded.flops),
        memory = least(lanes.memory, excluded.memory),
        disk = least(lanes.disk, excluded.disk),
        deadline = greatest(lanes.deadline, excluded.deadline),
        is_open = true
    RETURNING bucket, terms, id
""")
_NARROWINGS = Rows("wanted", "home_id integer, terms text")
# A narrowed lane reads its needs from its home, so no scheduler call ever has to update one.
_NARROW = text(f"""
    INSERT INTO lanes (batch_id, bucket, terms, flops, memory, disk, deadline, home_id)
    SELECT (SELECT batch_id FROM lanes WHERE id = wanted.home_id), 'in ' || home_id, terms,
        0, 0, 0, 0, home_id
    FROM {_NARROWINGS} ON CONFLICT (batch_id, bucket, terms) DO UPDATE SET is_open = true
""")
_NARROWED = text(f"""
    SELECT home_id, terms, (
        SELECT id FROM lanes lane
        WHERE batch_id = (SELECT batch_id FROM lanes WHERE id = wanted.home_id)
            AND bucket = 'in ' || wanted.home_id AND terms = wanted.terms
            AND COALESCE(is_open, false)
    ) FROM {_NARROWINGS}
""")


def inherited_scale(app_id: str, bucket: str) -> str:
    """A subquery for what a batch starts from: its app's last proven estimate for that size."""
    return f"""(
        SELECT scale FROM estimates WHERE app_id = {app_id} AND bucket = {bucket} AND is_proven
        ORDER BY batch_id DESC LIMIT 1
    )"""


# A batch that CPUs leave waiting goes on trial again.
_COLUMNS = f"""
    lane.id, home.id, batch.id, batch.app_id, batch.owner_id, batch.weight,
    (SELECT weight FROM volunteers WHERE id = batch.owner_id),
    (batch.time_taken + 1e-9) / (batch.time_expected + 1e-9), batch.inputs, batch.outputs,
    batch.quorum, batch.optional_outputs, home.flops, home.memory, home.disk, home.deadline,
    batch.terms, home.terms, CASE WHEN lane.home_id IS NULL THEN '{{}}' ELSE lane.terms END,
    date_part('epoch', batch.begun_at), total - done - failed - cancelled,
    (SELECT scale FROM estimates WHERE batch_id = batch.id AND bucket = home.bucket),
    {inherited_scale("batch.app_id", "home.bucket")},
    app.label, (
        SELECT CASE WHEN verdict = 'cpu' AND now() - greatest(batch.begun_at, (
            SELECT ended_at FROM jobs WHERE batch_id = batch.id AND end_rank = batch.last_rank
        )) > make_interval(secs => app.patience) THEN NULL ELSE verdict END FROM routes
        WHERE app_id = batch.app_id AND label = app.label AND since = app.versions_changed_at
    ), date_part('epoch', app.versions_changed_at)
"""
_WIDTH = 26
_LABEL = """COALESCE(
    CASE WHEN NOT COALESCE(CAST(home.terms AS jsonb) -> 'by_hand' ? 'label', false)
        THEN CAST(batch.terms AS jsonb) ->> 'label' END,
    CAST(home.terms AS jsonb) ->> 'label', batch.name
)"""
_TABLES = f"""
    lanes lane
    CROSS JOIN LATERAL (SELECT * FROM lanes WHERE id = COALESCE(lane.home_id, lane.id) LIMIT 1) home
    CROSS JOIN LATERAL (SELECT * FROM batches WHERE id = lane.batch_id LIMIT 1) batch
    CROSS JOIN LATERAL (
        SELECT {_LABEL} AS label, versions_changed_at,
            CAST(manifest ->> 'release_after' AS float8) AS patience
        FROM apps WHERE id = batch.app_id LIMIT 1
    ) app
"""
_WAITING = f"""
    SELECT {_COLUMNS}, fresh.*, started.*, (SELECT last_value FROM started_positions),
        CASE WHEN fresh.jobs = 0 THEN (
            SELECT min(holder) FROM queue WHERE lane_id = lane.id AND holder IS NOT NULL
            HAVING min(holder) = max(holder)
        ) END
    FROM {_TABLES}
    CROSS JOIN LATERAL (
        SELECT min(position), count(*) AS jobs FROM (
            SELECT position FROM queue
            WHERE lane_id = lane.id AND attempts = 0 AND done + failed + cancelled < total
            ORDER BY position LIMIT :count_up_to
        ) counted
    ) fresh
    CROSS JOIN LATERAL (
        SELECT min(position), count(*), COALESCE(sum(copies), 0),
            CASE WHEN min(network) = max(network) THEN min(network) END
        FROM (
            SELECT position, copies, network FROM queue
            WHERE lane_id = lane.id AND attempts > 0 AND done + failed + cancelled < total
            ORDER BY position LIMIT :count_up_to
        ) counted
    ) started
    WHERE done + failed + cancelled < total AND NOT is_paused
"""
_ALL_WAITING = text(f"{_WAITING} AND lane.is_open")
_SOME_WAITING = text(f"{_WAITING} AND lane.id = ANY(:ids)")
_BY_ID = text(f"SELECT {_COLUMNS} FROM {_TABLES} WHERE lane.id = ANY(:ids)")
# A closed lane keeps its jobs' terms, in case they are run again.
_TIDY = text("""
    UPDATE lanes SET is_open = false
    WHERE is_open AND id NOT IN (SELECT lane_id FROM broadcasts) AND batch_id IN (
        SELECT id FROM batches
        WHERE id IN (SELECT batch_id FROM lanes WHERE is_open) AND done + failed + cancelled = total
        FOR UPDATE SKIP LOCKED
    )
""")


async def open_lanes(
    connection: Connection, batch_id: int, wanted: Sequence[tuple[Needs, str]]
) -> list[int]:
    """The id of the batch's lane for each of these needs and terms."""
    keys = [(needs.bucket(), terms) for needs, terms in wanted]
    easiest: dict[tuple[str, str], Needs] = {}
    for (needs, _), key in zip(wanted, keys, strict=True):
        easiest[key] = needs.easiest(easiest.get(key, needs))
    lanes = _NEW_LANES.bind((*key, *needs) for key, needs in easiest.items())
    opened = await connection.execute(_OPEN, lanes | {"batch_id": batch_id})
    ids = {(bucket, terms): lane_id for bucket, terms, lane_id in opened}
    return [ids[key] for key in keys]


async def narrow_lanes(
    connection: Connection, wanted: Collection[tuple[int, Terms]]
) -> dict[tuple[int, Terms], int]:
    """The lane for the started jobs of each home lane that have those further terms."""
    keys = {(home_id, terms.text()): (home_id, terms) for home_id, terms in wanted}
    narrowings = _NARROWINGS.bind(sorted(keys))
    rows = (await connection.execute(_NARROWED, narrowings)).all()
    if not all(lane_id for _, _, lane_id in rows):
        await connection.execute(_NARROW, narrowings)
        rows = (await connection.execute(_NARROWED, narrowings)).all()
    return {keys[home_id, terms]: lane_id for home_id, terms, lane_id in rows}


def _lane(row: Sequence[Any], first_fresh: int | None = None) -> Lane:
    share, declared = Share._make([*row[2:8], row[16]]), Needs(*row[12:16])
    if first_fresh:
        declared = declared._replace(memory=least_memory(declared, first_fresh))
    begun_at, open_jobs, own, inherited, label, verdict, changed_at = row[19:_WIDTH]
    terms = terms_in_force(*row[16:19])
    is_auto = terms.resource in (None, "auto") and terms.gpus is None
    return Lane(
        *(row[0], row[1], share, row[8], row[9], row[10], declared),
        terms=terms.for_hosts(is_cpu_bound=is_auto and verdict == "cpu"),
        optional_outputs=row[11],
        scale=Scale(*own or inherited or ()).under(terms),
        trial=Trial(share.app_id, label, changed_at) if is_auto and not verdict else None,
        narrowing=read_terms(row[18]),
        begun_at=begun_at,
        open_jobs=open_jobs,
    )


async def waiting_lanes(
    connection: Connection, count_up_to: int, ids: Collection[int] | None = None
) -> list[Lane]:
    """The lanes that hold jobs, each with its cursors at its first."""
    parameters = {"count_up_to": count_up_to} | ({} if ids is None else {"ids": list(ids)})
    lanes = []
    for row in await connection.execute(_ALL_WAITING if ids is None else _SOME_WAITING, parameters):
        first_fresh, fresh, first_started, started, *rest = row[_WIDTH:]
        copies, network, last_started, holder = rest
        if fresh or started:
            lane = _lane(row, None if started else first_fresh)
            lane.first_fresh = lane.fresh_cursor = first_fresh or LAST_POSITION
            lane.started_cursor = first_started or last_started
            lane.sole_holder = holder or None
            lane.sole_network = 0 if fresh else network or 0
            lane.fresh, lane.jobs = fresh, fresh + started
            lane.copies = fresh * lane.quorum + copies
            lane.is_plentiful = count_up_to in (fresh, started)
            lanes.append(lane)
    return lanes


async def lanes_by_id(connection: Connection, ids: Collection[int]) -> dict[int, Lane]:
    return {row[0]: _lane(row) for row in await connection.execute(_BY_ID, {"ids": list(ids)})}


async def tidy_lanes(connection: Connection) -> int:
    """Close the lanes of batches that have ended, and have web processes reload."""
    closed = (await connection.execute(_TIDY)).rowcount
    await announce_change(connection)
    return closed
