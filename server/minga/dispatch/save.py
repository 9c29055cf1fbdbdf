"""Writes what a group of calls has decided: one statement for tasks, queue rows and hosts."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from sqlalchemy import text

from minga.accounts.hosts import save_profiles
from minga.db.engine import Connection
from minga.db.events import announce_lanes
from minga.db.rows import Rows, array_text, same
from minga.dispatch.board import Broadcast
from minga.dispatch.host import Host
from minga.dispatch.host_store import save_idle
from minga.dispatch.planner import Placement
from minga.dispatch.stock import QueuedJob, Stock
from minga.dispatch.visit import Visit
from minga.jobs.lanes import holder_and_network
from minga.jobs.store import narrow_lanes

_TASKS = Rows(
    "task",
    """job_id bigint, attempt smallint, host_id integer, volunteer_id integer, version_id integer,
    cpus float8, gpus float8, peak_flops float8, expected_time float8, host_class text,
    is_alone boolean, hardware integer, gpu_model text, sent_to integer, turnaround real,
    rated_flops real, core_flops real, memory_bound real, disk_bound real, deadline_at float8""",
)
_STARTED = Rows(
    "started",
    """job_id bigint, lane_id integer, copies smallint, attempts smallint, holder integer,
    network integer, hardware integer, barred text""",
)
_HOSTS = Rows(
    "new",
    """id integer, cpid text, seqno integer, profile_checksum bigint, on_frac float8,
    active_frac float8, gpu_active_frac float8, usable_disk float8, asked_at float8,
    running_since float8, sent_today text, network integer, refusal text, is_idle boolean""",
)
_SAVE = text(f"""
    WITH sent AS (
        INSERT INTO tasks ({_TASKS.columns}, sent_at)
        SELECT job_id, attempt, host_id, volunteer_id, version_id, cpus, gpus, peak_flops,
            expected_time, host_class, is_alone, hardware, gpu_model, sent_to, turnaround,
            rated_flops, core_flops, memory_bound, disk_bound, to_timestamp(deadline_at), :now
        FROM {_TASKS}
    ), used_up AS (
        DELETE FROM queue WHERE job_id = ANY(:used_up)
    ), still_wanted AS (
        UPDATE queue SET position = nextval('started_positions'), started_at = :now,
            lane_id = started.lane_id, copies = started.copies, attempts = started.attempts,
            holder = started.holder, network = started.network, hardware = started.hardware,
            barred = CAST(started.barred AS integer[])
        FROM {_STARTED} WHERE {same("queue.job_id", "started.job_id")}
    )
    UPDATE hosts SET cpid = new.cpid, seqno = new.seqno, profile_checksum = new.profile_checksum,
        on_frac = new.on_frac, active_frac = new.active_frac, gpu_active_frac = new.gpu_active_frac,
        usable_disk = new.usable_disk, seen_at = :now, asked_at = to_timestamp(new.asked_at),
        running_since = to_timestamp(floor(new.running_since)), sent_today = new.sent_today,
        network = new.network, is_idle = new.is_idle, has_mail = false,
        refusal = COALESCE(new.refusal, hosts.refusal)
    FROM {_HOSTS} WHERE {same("hosts.id", "new.id")}
""")
_CPIDS = Rows("new", "id integer, cpid text")
_ADOPT_CPIDS = text(f"""
    UPDATE volunteers SET cpid = new.cpid FROM {_CPIDS} WHERE volunteers.id = (
        SELECT id FROM volunteers WHERE id = new.id FOR NO KEY UPDATE SKIP LOCKED
    )
""")
# The share lock keeps a batch that is being cancelled from gaining a job.
_JOB_FROM_BROADCAST = text("""
    WITH broadcast AS (
        SELECT *, (SELECT batch_id FROM lanes WHERE id = lane_id) FROM broadcasts WHERE id = :id
        FOR KEY SHARE SKIP LOCKED
    ), had AS (
        UPDATE hosts SET broadcasts_had = array_append(broadcasts_had, broadcast.id)
        FROM broadcast WHERE hosts.id = :host_id
    ), counted AS (
        UPDATE batches SET total = total + 1 FROM broadcast WHERE batches.id = batch_id
    ), used AS (
        UPDATE inputs SET uses = uses + cardinality(array_positions(input_ids, file_id))
        FROM broadcast WHERE file_id = ANY(input_ids) AND inputs.batch_id = broadcast.batch_id
    )
    INSERT INTO jobs
        (batch_id, lane_id, name, command_line, input_ids, flops, memory, disk, deadline)
    SELECT batch_id, lane_id, :name, command_line, input_ids, flops, memory, disk, deadline
    FROM broadcast RETURNING id
""")


async def job_from_broadcast(
    connection: Connection, broadcast: Broadcast, host_id: int
) -> QueuedJob | None:
    name = f"{broadcast.job.name.encode()[:180].decode(errors='ignore')}-host{host_id}"
    values = {"id": broadcast.id, "host_id": host_id, "name": name}
    job_id = await connection.scalar(_JOB_FROM_BROADCAST, values)
    return replace(broadcast.job, id=job_id, name=name) if job_id else None


async def save(
    connection: Connection, visits: Sequence[Visit], stock: Stock, now: datetime
) -> list[int]:
    """Return the lanes that jobs have moved to."""
    moved = await _lanes_of_committed(connection, stock)
    used_up, started = [], []
    for lane, job in stock.taken.values():
        if job.copies:
            held = job.copies, job.attempts, *holder_and_network(job.barred), job.hardware
            started.append((job.id, moved.get(job.id, lane.id), *held, array_text(job.barred)))
        else:
            used_up.append(job.id)
    tasks = [_task_row(visit.host, each) for visit in visits for each in visit.planner.plan.new]
    idle = {visit.host.id: visit.idle_devices() for visit in visits}
    hosts = [(*visit.host_row(), bool(idle[visit.host.id])) for visit in visits]
    await connection.execute(
        _SAVE,
        _TASKS.bind(tasks)
        | _STARTED.bind(started)
        | _HOSTS.bind(hosts)
        | {"used_up": used_up, "now": now},
    )
    if changed := {
        v.host.id: idle[v.host.id] for v in visits if idle[v.host.id] or v.stored.is_idle
    }:
        await save_idle(connection, changed, now)
    if profiles := {v.host.id: v.host.profile for v in visits if v.has_new_profile}:
        await save_profiles(connection, profiles)
    if cpids := {v.host.volunteer_id: v.request.volunteer_cpid for v in visits if v.has_older_cpid}:
        await connection.execute(_ADOPT_CPIDS, _CPIDS.bind(cpids.items()))
    return list(set(moved.values()))


def _task_row(host: Host, placement: Placement) -> tuple[object, ...]:
    _, job, attempt, offer, deadline_at, needs, turnaround, _, host_class, is_alone = placement
    use = offer.use
    return (
        job.id, attempt, host.id, host.volunteer_id, offer.version.id, use.cpus, use.gpus,
        use.peak_flops, needs.flops * offer.pace, host_class, is_alone, offer.hardware,
        offer.gpu_model, host.network, min(turnaround, 1e9), use.flops, offer.core_flops,
        placement.memory_bound, placement.disk_bound, deadline_at,
    )  # fmt: skip


async def _lanes_of_committed(connection: Connection, stock: Stock) -> dict[int, int]:
    """The new lane of each job that its first task has just committed."""
    wanted = {
        job.id: (lane.home_id, job.narrowed_to)
        for lane, job in stock.taken.values()
        if job.copies and job.narrowed_to
    }
    if not wanted:
        return {}
    lane_ids = await narrow_lanes(connection, set(wanted.values()))
    await announce_lanes(connection, lane_ids.values(), only_retries=True)
    return {job_id: lane_ids[key] for job_id, key in wanted.items()}
