"""A job's story, and the results of jobs that have ended."""

from typing import Any

from sqlalchemy import Row, exists, select, text

from minga.actions.status import SET_ASIDE, find_batch
from minga.apps.manifest import version_label
from minga.credit.explanation import explain
from minga.db.engine import Connection
from minga.db.states import JobState, TaskState
from minga.db.tables import (
    apps,
    batches,
    deliveries,
    grants,
    jobs,
    queue,
    tasks,
    trickles,
    versions,
)
from minga.errors import MingaError, NotFoundError
from minga.jobs.views import EndedJob, Grant, JobView, OutputView, TaskView, TrickleView
from minga.protocol.names import job_id_in, task_name, workunit_name
from minga.results.causes import cause_of

_JOBS = select(
    jobs,
    batches.c.name.label("batch"),
    batches.c.outputs,
    apps.c.name.label("app"),
    exists().where(queue.c.job_id == jobs.c.id).label("is_queued"),
).select_from(jobs.join(batches).join(apps))
_ACCEPTED = """
    FROM outputs JOIN files ON files.id = file_id
    WHERE job_id = job.id AND attempt = job.accepted_attempt
"""
_ENDED = text(f"""
    SELECT job.id, end_rank, job.name, state, failure, batches.outputs AS names,
        ARRAY(SELECT (position, sha256, size) {_ACCEPTED} ORDER BY position) AS files,
        CASE WHEN run_from > 0 THEN ARRAY(
            SELECT sha256 FROM outputs JOIN files ON files.id = file_id
            WHERE job_id = job.id AND attempt < run_from
        ) END AS recalled
    FROM jobs job JOIN batches ON batches.id = batch_id
    WHERE batch_id = :batch_id AND end_rank > :after ORDER BY end_rank LIMIT :limit
""")
_SET_ASIDE_FOR = text(f"SELECT error FROM ({SET_ASIDE}) aside WHERE job_id = :id")
_OUTPUT = text(f"""
    SELECT (SELECT sha256 {_ACCEPTED} AND position = :position) FROM jobs job WHERE id = :job_id
""")


async def find_job(connection: Connection, name: str) -> Row[Any]:
    """By its name, as `batch/name`, or by the name that a client shows for it or for its task."""
    batch, _, own_name = name.rpartition("/")
    query = _JOBS.where(jobs.c.name == own_name)
    if batch:
        query = query.where(jobs.c.batch_id == await find_batch(connection, batch))
    found = (await connection.execute(query.order_by(jobs.c.id.desc()).limit(5))).all()
    if not found and (job_id := job_id_in(name)):
        found = (await connection.execute(_JOBS.where(jobs.c.id == job_id))).all()
    if not found:
        raise NotFoundError(
            f"there is no job {name!r}; a job is named after its file or its row, and is gone "
            "once it has been retired or has expired"
        )
    if len(found) > 1:
        choices = ", ".join(f"{job.batch}/{name}" for job in found)
        raise MingaError(f"several batches have a job {name!r}; say which, as in {choices}")
    return found[0]


def _grant(row: Row[Any]) -> Grant:
    grant = Grant(**row._asdict())
    grant.explanation = explain(grant)
    return grant


async def describe_job(connection: Connection, job: Row[Any]) -> JobView:
    workunit = workunit_name(job.name, job.id)
    rows = await connection.execute(
        select(
            tasks,
            versions.c.number,
            versions.c.platform,
            versions.c.plan_class,
        )
        .select_from(tasks.join(versions, versions.c.id == tasks.c.version_id))
        .where(tasks.c.job_id == job.id)
        .order_by(tasks.c.attempt)
    )
    messages = select(trickles).where(trickles.c.job_id == job.id).order_by(trickles.c.sent_at)
    mail = (await connection.execute(messages)).all()
    granted = await connection.execute(select(grants).where(grants.c.job_id == job.id))
    paid = {grant.attempt: grant for grant in granted}
    views = [
        TaskView(
            name=task_name(workunit, task.attempt),
            cause=cause_of(task.state, task.exit_status, task.stderr, task.objection, job.outputs),
            credit=paid[task.attempt].credit if task.attempt in paid else 0,
            grant=_grant(paid[task.attempt]) if task.attempt in paid else None,
            trickles=[TrickleView(**m._mapping) for m in mail if m.attempt == task.attempt],
            host=task.host_id,
            volunteer=task.volunteer_id,
            version=version_label(task.number, task.platform, task.plan_class),
            **task._mapping,
        )
        for task in rows
    ]
    state = job.state
    if state == JobState.OPEN:
        is_running = not job.is_queued or any(task.state == TaskState.RUNNING for task in views)
        state = "running" if is_running else "waiting"
    accepted = job.accepted_attempt
    return JobView(
        name=job.name,
        batch=job.batch,
        app=job.app,
        state=state,
        failure=job.failure,
        set_aside_for=await connection.scalar(_SET_ASIDE_FOR, {"id": job.id}),
        undelivered_for=await connection.scalar(
            select(deliveries.c.error).where(deliveries.c.job_id == job.id)
        ),
        accepted_task=None if accepted is None else task_name(workunit, accepted),
        command_line=job.command_line,
        tasks=views,
    )


async def ended_jobs(connection: Connection, batch: str, after: int, limit: int) -> list[EndedJob]:
    """In the order that they ended, from the one after that rank."""
    page = {"batch_id": await find_batch(connection, batch), "after": after, "limit": limit}
    if await connection.scalar(select(batches.c.retired_at).where(batches.c.name == batch)):
        raise MingaError(f"the batch {batch!r} has been retired, and its results are gone")
    return [
        EndedJob(
            rank=job.end_rank,
            name=job.name,
            state=job.state,
            failure=job.failure,
            outputs=[
                OutputView(
                    name=job.names[position],
                    sha256=sha256,
                    size=size,
                    path=f"outputs/{job.id}/{position}",
                )
                for position, sha256, size in job.files
            ],
            recalled=job.recalled or [],
        )
        for job in await connection.execute(_ENDED, page)
    ]


async def accepted_output(connection: Connection, job_id: int, position: int) -> str:
    """Its SHA-256."""
    sha256: str | None = await connection.scalar(_OUTPUT, {"job_id": job_id, "position": position})
    if not sha256:
        raise NotFoundError("that job has no such accepted output")
    return sha256
