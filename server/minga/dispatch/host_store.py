"""The scheduler's statements about hosts and their tasks, each for a whole group of calls.

Hosts are locked first and tasks second, each in the order of their keys.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.rows import Rows, array_text, same
from minga.db.states import COUNTING, REPORTABLE, TaskState, sql_list
from minga.dispatch.host import Running
from minga.dispatch.planner import Placement
from minga.dispatch.stock import QueuedJob
from minga.protocol.names import TaskKey, output_position
from minga.protocol.request import Report


class StoredHost(NamedTuple):
    id: int
    volunteer_id: int
    is_trusted: bool
    seqno: int
    profile_checksum: int
    asked_at: float | None
    running_since: datetime | None
    sent_today: str
    created_at: float
    account_key: str
    weak_key: str
    volunteer_name: str
    email: str
    volunteer_cpid: str
    volunteer_created_at: float
    volunteer_credit: tuple[float, float, datetime] | None
    host_credit: tuple[float, float, datetime] | None
    standings: list[tuple[int, int, float, int]]


class HostUpdate(NamedTuple):
    id: int
    cpid: str
    seqno: int
    profile_checksum: int
    on_frac: float
    active_frac: float
    gpu_active_frac: float
    usable_disk: float
    asked_at: float | None
    running_since: float | None
    sent_today: str


_LOCK_HOSTS = text("""
    SELECT host.id, host.volunteer_id, host.is_trusted, host.seqno, host.profile_checksum,
        date_part('epoch', host.asked_at), host.running_since, host.sent_today,
        date_part('epoch', host.created_at),
        volunteer.account_key, volunteer.weak_key, volunteer.name, volunteer.email, volunteer.cpid,
        date_part('epoch', volunteer.created_at),
        (SELECT (total, recent, updated_at) FROM volunteer_credit WHERE id = host.volunteer_id),
        (SELECT (total, recent, updated_at) FROM host_credit WHERE id = host.id),
        ARRAY(
            SELECT (version_id, pace_samples, pace_mean, quota_change) FROM track_records
            WHERE host_id = host.id
        )
    FROM (SELECT * FROM hosts WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE) host
    CROSS JOIN LATERAL (SELECT * FROM volunteers WHERE id = host.volunteer_id LIMIT 1) volunteer
""")

_REPORTS = Rows(
    "report",
    """job_id bigint, attempt smallint, host_id integer, volunteer_id integer, state task_state,
    exit_status integer, cpu_time float8, elapsed_time float8, peak_working_set bigint,
    peak_swap bigint, peak_disk bigint, reported_outputs text, stderr text""",
)
_CALLERS = Rows("caller", "host_id integer, running_since timestamptz")
# Another host of the same volunteer, such as a restored client, may report a task only as finished
# and uploaded. So neither its errors nor a log that imitates a report can undo the owner's work.
# The SELECT sees the tasks as they were before the reports.
_REPORT_AND_LIST = text(f"""
    WITH reported AS (
        UPDATE tasks SET
            state = CASE
                WHEN tasks.state <> 'running' AND report.state = 'returned' AND EXISTS (
                    SELECT FROM tasks other
                    WHERE other.job_id = tasks.job_id AND other.volunteer_id = tasks.volunteer_id
                        AND other.state IN {sql_list(COUNTING)} OFFSET 0
                ) THEN 'unused' ELSE report.state
            END,
            reported_at = :now, exit_status = report.exit_status, cpu_time = report.cpu_time,
            elapsed_time = report.elapsed_time, peak_working_set = report.peak_working_set,
            peak_swap = report.peak_swap, peak_disk = report.peak_disk,
            reported_outputs = report.reported_outputs, stderr = report.stderr
        FROM {_REPORTS}
        WHERE {same("tasks.job_id", "report.job_id")} AND tasks.attempt = report.attempt
            AND tasks.volunteer_id = report.volunteer_id AND tasks.state IN {sql_list(REPORTABLE)}
            AND (tasks.host_id = report.host_id OR report.state = 'returned' AND (
                SELECT count(*) FROM outputs
                WHERE job_id = tasks.job_id AND attempt = tasks.attempt
            ) = (
                SELECT (SELECT cardinality(outputs) FROM batches WHERE id = batch_id) FROM jobs
                WHERE id = tasks.job_id
            ))
        RETURNING tasks.job_id
    ), listed AS (
        INSERT INTO reviews (job_id, due_at) SELECT job_id, :now FROM reported
    )
    SELECT caller.host_id, task.* FROM {_CALLERS} CROSS JOIN LATERAL (
        SELECT job_id, attempt, version_id, date_part('epoch', sent_at),
            date_part('epoch', deadline_at)
        FROM tasks
        WHERE state = 'running' AND host_id = caller.host_id AND sent_at >= caller.running_since
        OFFSET 0
    ) task
""")

_TASKS = Rows(
    "task",
    """job_id bigint, attempt smallint, host_id integer, volunteer_id integer, version_id integer,
    cpus float8, gpus float8, peak_flops float8, expected_time float8, deadline_at float8""",
)
_STARTED = Rows(
    "started", "job_id bigint, copies smallint, attempts smallint, holder integer, barred text"
)
_HOSTS = Rows(
    "new",
    """id integer, cpid text, seqno integer, profile_checksum bigint, on_frac float8,
    active_frac float8, gpu_active_frac float8, usable_disk float8, asked_at float8,
    running_since float8, sent_today text""",
)
_SAVE = text(f"""
    WITH sent AS (
        INSERT INTO tasks ({_TASKS.columns}, sent_at)
        SELECT job_id, attempt, host_id, volunteer_id, version_id, cpus, gpus, peak_flops,
            expected_time, to_timestamp(deadline_at), :now
        FROM {_TASKS}
    ), used_up AS (
        DELETE FROM queue WHERE job_id = ANY(:used_up)
    ), still_wanted AS (
        UPDATE queue SET position = nextval('started_positions'), copies = started.copies,
            attempts = started.attempts, holder = started.holder,
            barred = CAST(started.barred AS integer[])
        FROM {_STARTED} WHERE {same("queue.job_id", "started.job_id")}
    )
    UPDATE hosts SET cpid = new.cpid, seqno = new.seqno, profile_checksum = new.profile_checksum,
        on_frac = new.on_frac, active_frac = new.active_frac, gpu_active_frac = new.gpu_active_frac,
        usable_disk = new.usable_disk, seen_at = :now, asked_at = to_timestamp(new.asked_at),
        running_since = to_timestamp(floor(new.running_since)), sent_today = new.sent_today
    FROM {_HOSTS} WHERE {same("hosts.id", "new.id")}
""")

_LOST = Rows("lost", "job_id bigint, attempt smallint, deadline_at float8")
_SETTLE_LOST = text(f"""
    WITH settled AS (
        UPDATE tasks SET
            state = CASE WHEN lost.deadline_at IS NULL THEN 'lost' ELSE tasks.state END,
            deadline_at = COALESCE(to_timestamp(lost.deadline_at), tasks.deadline_at)
        FROM {_LOST}
        WHERE {same("tasks.job_id", "lost.job_id")} AND tasks.attempt = lost.attempt
            AND COALESCE(tasks.state = 'running', false)
        RETURNING tasks.job_id, tasks.state
    )
    INSERT INTO reviews (job_id, due_at) SELECT job_id, :now FROM settled WHERE state = 'lost'
""")


async def lock_hosts(connection: Connection, ids: list[int]) -> dict[int, StoredHost]:
    rows = await connection.execute(_LOCK_HOSTS, {"ids": ids})
    return {row[0]: StoredHost(*row) for row in rows.all()}


def report_row(key: TaskKey, host: StoredHost, report: Report) -> tuple[object, ...]:
    if report.is_success:
        state = TaskState.RETURNED
    else:
        state = TaskState.ABORTED if report.was_given_up else TaskState.ERROR
    outputs = [
        f"{position}:{md5}"
        for name, md5 in report.outputs
        if (position := output_position(name, report.name))
    ]
    return (
        *key,
        host.id,
        host.volunteer_id,
        state,
        report.exit_status,
        report.cpu_time,
        report.elapsed_time,
        report.peak_working_set or None,
        report.peak_swap or None,
        report.peak_disk or None,
        " ".join(outputs),
        report.stderr,
    )


async def record_reports(
    connection: Connection,
    reports: list[tuple[object, ...]],
    hosts: Iterable[StoredHost],
    now: datetime,
) -> dict[int, list[Running]]:
    """Store the reports, and return what each host was running before them.

    A report that is repeated, unknown or from another volunteer changes nothing.
    """
    reports.sort(key=lambda report: report[:2])
    callers = ((host.id, host.running_since) for host in hosts if host.running_since)
    rows = await connection.execute(
        _REPORT_AND_LIST, _REPORTS.bind(reports) | _CALLERS.bind(callers) | {"now": now}
    )
    running: defaultdict[int, list[Running]] = defaultdict(list)
    for host_id, job_id, attempt, version_id, sent_at, deadline_at in rows.all():
        running[host_id].append(Running(TaskKey(job_id, attempt), version_id, sent_at, deadline_at))
    return running


async def settle_lost(
    connection: Connection, deadlines: dict[TaskKey, float | None], now: datetime
) -> None:
    """Give each lost task its new deadline, or end it if it has none."""
    lost = _LOST.bind((*key, deadlines[key]) for key in sorted(deadlines))
    await connection.execute(_SETTLE_LOST, lost | {"now": now})


def task_row(host_id: int, volunteer_id: int, placement: Placement) -> tuple[object, ...]:
    _, job, attempt, offer, deadline_at = placement
    return (
        job.id,
        attempt,
        host_id,
        volunteer_id,
        offer.version_id,
        offer.run.cpus,
        offer.run.gpus,
        offer.peak_flops,
        job.flops * offer.pace,
        deadline_at,
    )


async def save(
    connection: Connection,
    hosts: Sequence[HostUpdate],
    tasks: Sequence[tuple[object, ...]],
    taken: Iterable[QueuedJob],
    now: datetime,
) -> None:
    used_up, started = [], []
    for job in taken:
        if job.copies:
            barred = array_text(job.barred)
            started.append((job.id, job.copies, job.attempts, job.barred[0], barred))
        else:
            used_up.append(job.id)
    await connection.execute(
        _SAVE,
        _TASKS.bind(tasks)
        | _STARTED.bind(started)
        | _HOSTS.bind(hosts)
        | {"used_up": used_up, "now": now},
    )
