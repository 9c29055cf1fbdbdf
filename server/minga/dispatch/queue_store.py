"""Claims jobs from the queue. No statement here waits for a lock."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.rows import Rows, array_text
from minga.db.states import COUNTING, sql_list
from minga.dispatch.stock import Claim, QueuedJob, Want
from minga.files.blobs import Blob
from minga.jobs.lanes import last_position

UNLIKE_WAIT = 600
"""The seconds for which a started job may be passed over by hardware like its first."""

_NO_NETWORK = 2**31 - 1
_JOB_DETAILS = """
    job.id, job.name, job.command_line,
    ARRAY(
        SELECT (SELECT concat_ws(' ', sha256, md5, size, url) FROM files WHERE id = input)
        FROM unnest(job.input_ids) input
    ),
    job.flops, job.memory, job.disk, job.deadline
"""
_ROW = "job_id, position, copies, attempts, barred, hardware, started_at"
# A late report bars its volunteer before the life cycle has had time to say so.
_SELECT_CLAIMED = f"""
    SELECT asked.number, {_JOB_DETAILS}, queued.position, queued.copies, queued.attempts,
        CASE WHEN queued.attempts = 0 THEN queued.barred ELSE queued.barred || ARRAY(
            SELECT volunteer_id FROM tasks
            WHERE job_id = job.id AND state IN {sql_list(COUNTING)} AND volunteer_id <> ALL(barred)
        ) END,
        queued.hardware, COALESCE(queued.started_at < now() - interval '{UNLIKE_WAIT} s', false)
    FROM {{asked}} CROSS JOIN LATERAL ({{parts}} LIMIT asked.rows) queued
    CROSS JOIN LATERAL (SELECT * FROM jobs WHERE id = queued.job_id LIMIT 1) job
"""


def _claiming(asked: Rows, *parts: str) -> str:
    """Take rows from each part in turn, until there are enough. Only those are locked."""
    selects = (
        f"SELECT * FROM (SELECT {_ROW} FROM queue WHERE lane_id = asked.lane_id AND {part} "
        "FOR UPDATE SKIP LOCKED) part"
        for part in parts
    )
    return _SELECT_CLAIMED.format(asked=asked, parts=" UNION ALL ".join(selects))


_CLAIMS = Rows(
    "asked",
    """number integer, lane_id integer, started_from bigint, fresh_from bigint, rows integer,
    fresh_rows integer""",
)
_CLAIM = text(
    _claiming(
        _CLAIMS,
        "attempts > 0 AND position >= asked.started_from ORDER BY position",
        "attempts = 0 AND position >= asked.fresh_from ORDER BY position LIMIT asked.fresh_rows",
    )
)

_SEARCHES = Rows(
    "asked",
    """number integer, lane_id integer, fresh_from bigint, fresh_to bigint, rows integer,
    volunteer_id integer, network integer, fresh_only boolean, memory float8, disk float8,
    wait float8, wall_pace float8, first_id bigint, last_id bigint, held_jobs text""",
)
_FITS = """
    job_id <> ALL(:claimed) AND asked.volunteer_id <> ALL(barred) AND asked.network <> ALL(barred)
    AND job_id + 0 BETWEEN asked.first_id AND asked.last_id AND (
        SELECT memory <= asked.memory AND disk <= asked.disk
            AND asked.wait + flops * asked.wall_pace <= deadline
        FROM jobs WHERE id = queue.job_id
    ) AND job_id <> ALL(CAST(asked.held_jobs AS bigint[]))
"""
# `+ 0` keeps the planner off the primary key. The ranges of holders and networks pass over the
# volunteer's and the network's own jobs without reading them.
_SEARCH = text(
    _claiming(
        _SEARCHES,
        *(
            f"""NOT asked.fresh_only AND holder {holders} asked.volunteer_id
            AND network {networks} asked.network AND {_FITS}"""
            for holders, networks in product("<>", "<>")
        ),
        f"""attempts = 0 AND position BETWEEN asked.fresh_from AND asked.fresh_to AND {_FITS}
        ORDER BY position""",
    )
)
_OPEN_JOBS = text(f"""
    SELECT job.lane_id, {_JOB_DETAILS}, 0, 0, 0, CAST('{{}}' AS integer[])
    FROM jobs job WHERE id = ANY(:ids) AND state = 'open'
""")
_BROADCASTS = text(f"""
    SELECT job.lane_id, {_JOB_DETAILS}, 0, 0, 1, CAST('{{}}' AS integer[]) FROM broadcasts job
    WHERE NOT (
        SELECT (SELECT is_paused FROM batches WHERE id = batch_id) FROM lanes WHERE id = lane_id
    )
    ORDER BY job.id
""")


def _job(row: Sequence[Any]) -> QueuedJob:
    _, job_id, name, command_line, inputs, *rest = row
    blobs = [Blob(f[0], f[1], int(f[2]), *f[3:]) for f in map(str.split, inputs)]
    return QueuedJob(job_id, name, command_line, blobs, *rest)


def _grouped(rows: Sequence[Sequence[Any]], count: int) -> list[list[QueuedJob]]:
    jobs: list[list[QueuedJob]] = [[] for _ in range(count)]
    for row in rows:
        jobs[row[0]].append(_job(row))
    return jobs


async def claim(connection: Connection, claims: Sequence[Claim]) -> list[list[QueuedJob]]:
    asked = _CLAIMS.bind((number, *claim) for number, claim in enumerate(claims))
    return _grouped((await connection.execute(_CLAIM, asked)).all(), len(claims))


async def search(
    connection: Connection, wants: Sequence[Want], claimed: list[int]
) -> list[list[QueuedJob]]:
    asked = _SEARCHES.bind(
        (
            number,
            lane.id,
            lane.first_fresh,
            last_position(lane.declared, fit.memory),
            count,
            fit.volunteer_id,
            fit.network or _NO_NETWORK,
            *fit[4:],
            array_text(fit.held_jobs),
        )
        for number, (_, lane, count, fit) in enumerate(wants)
    )
    rows = await connection.execute(_SEARCH, asked | {"claimed": claimed})
    return _grouped(rows.all(), len(wants))


async def open_jobs(connection: Connection, ids: list[int]) -> dict[int, tuple[int, QueuedJob]]:
    """Each job that has not ended, with its lane's id."""
    return {
        row.id: (row[0], _job(row)) for row in await connection.execute(_OPEN_JOBS, {"ids": ids})
    }


async def broadcasts(connection: Connection) -> list[tuple[int, QueuedJob]]:
    """Each with its lane's id."""
    return [(row[0], _job(row)) for row in await connection.execute(_BROADCASTS)]
