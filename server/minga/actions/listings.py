"""A batch's jobs, a page at a time, and their accepted outputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Row, text

from minga.db.engine import Connection
from minga.db.rows import Rows
from minga.errors import MingaError
from minga.files.blobs import BlobStore
from minga.jobs.views import EndedJob, JobUsage, OutputView, ReopenedJob
from minga.protocol.command_line import split_arguments

_RESULTS = """
    SELECT id, end_rank, name, state, failure, command_line,
        ARRAY(
            SELECT (SELECT (position, sha256, size) FROM files WHERE id = file_id) FROM outputs
            WHERE job_id = job.id AND attempt = job.accepted_attempt ORDER BY position
        ) AS files,
        CASE WHEN run_from > 0 THEN ARRAY(
            SELECT (SELECT sha256 FROM files WHERE id = file_id) FROM outputs
            WHERE job_id = job.id AND attempt < run_from
        ) END AS recalled
    FROM jobs job WHERE batch_id = :batch_id
"""
_ENDED = text(f"{_RESULTS} AND end_rank > :after ORDER BY end_rank LIMIT :limit")
_REOPENED = text(f"""
    {_RESULTS} AND end_rank IS NULL AND run_from > 0 AND id > :after ORDER BY id + 0 LIMIT :limit
""")
_USAGE = text("""
    SELECT id, name, command_line AS args, failure, ended_at, usage.*,
        CASE WHEN state <> 'open' THEN CAST(state AS text)
            WHEN NOT is_out AND EXISTS (SELECT FROM queue WHERE job_id = job.id) THEN 'waiting'
            WHEN tasks = 0 THEN 'cancelled' ELSE 'running'
        END AS state
    FROM (
        SELECT * FROM jobs WHERE batch_id = :batch_id AND id > :after ORDER BY id LIMIT :limit
    ) job, LATERAL (
        SELECT count(*) AS tasks, COALESCE(bool_or(state = 'running'), false) AS is_out,
            min(host_id) FILTER (WHERE attempt = accepted_attempt) AS host,
            sum(elapsed_time) AS elapsed_time, sum(cpu_time) AS cpu_time, sum(credit) AS credit,
            max(peak_working_set) AS peak_working_set, max(peak_swap) AS peak_swap,
            max(peak_disk) AS peak_disk
        FROM (
            SELECT *, (SELECT credit FROM grants WHERE job_id = job.id AND attempt = task.attempt)
            FROM tasks task WHERE job_id = job.id
        ) task
    ) usage ORDER BY id
""")
_WANTED = Rows("wanted", "id text, job bigint, place smallint, attempt smallint")
_OUTPUTS = text(f"""
    SELECT wanted.id, file.* FROM {_WANTED}, LATERAL (
        SELECT sha256, content, size FROM jobs
        JOIN outputs ON job_id = jobs.id AND position = wanted.place
            AND outputs.attempt = COALESCE(wanted.attempt, accepted_attempt)
        JOIN files ON files.id = file_id
        WHERE jobs.id = wanted.job AND (
            SELECT owner_id = COALESCE(:owner, owner_id) FROM batches WHERE id = batch_id
        ) LIMIT 1
    ) file
""")


def _page(batch: Row[Any], after: int, limit: int) -> dict[str, int]:
    if batch.retired_at:
        raise MingaError(f"the batch {batch.name!r} has been retired, and its jobs are gone")
    return {"batch_id": batch.id, "after": after, "limit": limit}


async def ended_jobs(
    connection: Connection, batch: Row[Any], after: int, limit: int
) -> list[EndedJob]:
    """In the order that they ended, from the one after that rank."""
    rows = await connection.execute(_ENDED, _page(batch, after, limit))
    return [_ended(batch, job) for job in rows]


def _ended(batch: Row[Any], job: Row[Any]) -> EndedJob:
    return EndedJob(
        id=job.id,
        rank=job.end_rank,
        name=job.name,
        state=job.state,
        failure=job.failure,
        args=split_arguments(job.command_line),
        outputs=[
            OutputView(name=batch.outputs[place], sha256=sha256, size=size, id=f"{job.id}/{place}")
            for place, sha256, size in job.files
        ],
        recalled=job.recalled or [],
    )


async def reopened_jobs(
    connection: Connection, batch: Row[Any], after: int, limit: int
) -> list[ReopenedJob]:
    """Those that had ended and are open again, from the one after that id."""
    if batch.last_rank == batch.done + batch.failed + batch.cancelled:
        return []
    rows = await connection.execute(_REOPENED, _page(batch, after, limit))
    return [ReopenedJob(**row._asdict()) for row in rows]


async def job_usage(
    connection: Connection, batch: Row[Any], after: int, limit: int
) -> list[JobUsage]:
    """In the order of submission, from the one after that id."""
    rows = await connection.execute(_USAGE, _page(batch, after, limit))
    return [JobUsage(**row._asdict()) for row in rows]


async def find_outputs(
    connection: Connection, blobs: BlobStore, ids: Sequence[str], owner_id: int | None
) -> dict[str, tuple[Path | bytes, int]]:
    """Where each is held, and its size. An id is JOB/POSITION, and /ATTEMPT if not the accepted."""
    wanted = ((each, *map(int, each.split("/")), None)[:4] for each in ids)
    rows = await connection.execute(_OUTPUTS, _WANTED.bind(wanted) | {"owner": owner_id})
    return {row.id: (await blobs.place_of(row.sha256, row.content), row.size) for row in rows}
