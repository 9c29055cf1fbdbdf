"""What the site and the console both show of a host and of a task."""

from typing import Annotated, Any

from fastapi import Query

from minga.actions import jobs, why
from minga.db.engine import Connection
from minga.errors import NotFoundError
from minga.lookups import earners, tasks
from minga.protocol.names import task_name, workunit_name
from minga.web.pages.rendering import PAGE_SIZE
from minga.web.pages.visitor import Visitor

TaskCursor = Annotated[str, Query(pattern=tasks.CURSOR)]


async def host_facts(visitor: Visitor, host_id: int, before: str) -> dict[str, Any]:
    board, quota = (
        await visitor.project.scheduler.feeder.board(),
        visitor.settings.limits.daily_quota,
    )
    async with visitor.engine.connect() as connection:
        return {
            "host": (host := await earners.one(connection, "host", host_id)),
            "why": await why.why_host(connection, board, host_id, visitor.now),
            "records": await tasks.track_records(connection, host, quota, visitor.now),
            "tasks": await tasks.tasks_of(connection, [host_id], before, PAGE_SIZE),
        }


async def task_facts(
    connection: Connection,
    job_id: int,
    attempt: int,
    *,
    owner_id: int | None = None,
    volunteer_id: int | None = None,
) -> dict[str, Any]:
    missing = NotFoundError("there is no such task, or it has been deleted with its job")
    try:
        row = await jobs.find_job_by_id(connection, job_id, owner_id)
    except NotFoundError:
        raise missing from None
    job, name = (
        await jobs.describe_job(connection, row),
        task_name(workunit_name(row.name, job_id), attempt),
    )
    for task in job.tasks:
        if task.name == name and volunteer_id in (None, task.volunteer):
            return {"row": row, "job": job, "task": task}
    raise missing
