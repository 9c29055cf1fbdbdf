"""The HTTP API, which the commands and the SDK use."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Annotated

from fastapi import APIRouter, Body, Depends, HTTPException, Path, Query, Request
from fastapi.responses import FileResponse, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import ValidationError

from minga.accounts.tokens import admin_holding
from minga.actions import apps, hosts, jobs, status
from minga.apps.fields import Label, Name, Sha256
from minga.apps.manifest import Manifest, Publication, Published
from minga.apps.store import find_app
from minga.errors import MingaError, NotFoundError, describe
from minga.files import store as file_store
from minga.jobs.spec import JobSpec, Submitted
from minga.jobs.submit import submit
from minga.jobs.views import EndedJob, HostView, JobView, Status
from minga.units import GB, MB
from minga.web import results, steering
from minga.web.files import file_response
from minga.web.services import Project

MAX_JSON_SIZE = 16 * MB
MAX_STREAM_SIZE = 64 * GB
MAX_JOB_LINE = 1 * MB

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
After = Annotated[int, Query(ge=0, lt=2**31, description="The last entry of the page before")]
Limit = Annotated[int, Query(ge=1, le=1000)]


async def _admin(project: Project, bearer: _Bearer) -> int:
    if bearer:
        async with project.engine.connect() as connection:
            if admin_id := await admin_holding(connection, bearer.credentials):
                return admin_id
    raise HTTPException(
        401,
        "the token is missing or is not this project's; set MINGA_TOKEN to the contents of the "
        "project's keys/admin.token",
        {"www-authenticate": "Bearer"},
    )


router = APIRouter(prefix="/api", dependencies=[Depends(_admin)])
router.include_router(steering.router)
router.include_router(results.router)


@router.post("/files/missing")
async def missing_files(
    project: Project, digests: Annotated[list[Sha256], Body(max_length=10_000)]
) -> list[str]:
    """Which of these SHA-256 digests the project has no file for. It keeps the rest for a day."""
    async with project.engine.begin() as connection:
        found = await file_store.hold(connection, digests, datetime.now(UTC))
    return [digest for digest in digests if digest not in found]


@router.put("/files/{sha256}", status_code=204, max_body_size=MAX_STREAM_SIZE)
async def put_file(project: Project, request: Request, sha256: Sha256) -> None:
    """Store the body, for apps and jobs to refer to."""
    project.blobs.check_room(int(request.headers.get("content-length", 0)))
    async with (
        project.blobs.receiving(sha256, request.stream()) as arrival,
        project.engine.begin() as connection,
    ):
        await file_store.record(connection, project.blobs, [arrival])
        await file_store.hold(connection, [sha256], datetime.now(UTC))


@router.post("/apps")
async def publish_app(
    project: Project, admin_id: Annotated[int, Depends(_admin)], publication: Publication
) -> Published:
    async with project.engine.begin() as connection:
        now = datetime.now(UTC)
        published = await apps.add_app(connection, publication, project.identity, admin_id, now)
    project.scheduler.feeder.note_change()
    return published


@router.get("/apps/{app}")
async def get_app(project: Project, app: Name) -> Manifest:
    async with project.engine.connect() as connection:
        return (await find_app(connection, app))[1]


@router.post("/apps/{app}/jobs", max_body_size=MAX_STREAM_SIZE)
async def submit_jobs(
    project: Project,
    request: Request,
    admin_id: Annotated[int, Depends(_admin)],
    app: Name,
    batch: Label | None = None,
    broadcast: bool = False,
) -> Submitted:
    """Add a job for each line of JSON in the body: all of them, or none."""
    # Spooled first, so that a slow sender holds no transaction open.
    with TemporaryFile(dir=project.blobs.incoming) as spool:
        async for chunk in request.stream():
            spool.write(chunk)
        spool.seek(0)
        async with project.engine.begin() as connection:
            specs = _read_jobs(spool)
            submitted, lane_ids = await submit(
                connection, app, batch, admin_id, specs, is_broadcast=broadcast
            )
    # The announcement may lose the race with a client that calls at once.
    project.scheduler.feeder.note_change(lane_ids)
    return submitted


def _read_jobs(lines: IO[bytes]) -> Iterator[JobSpec]:
    for number, line in enumerate(
        filter(bytes.strip, iter(partial(lines.readline, MAX_JOB_LINE), b"")), 1
    ):
        if len(line) == MAX_JOB_LINE:
            raise MingaError(f"job {number}: its line is over {MAX_JOB_LINE // MB} MB")
        try:
            yield JobSpec.model_validate_json(line)
        except ValidationError as error:
            raise MingaError(f"job {number}: {describe(error.errors())}") from None


@router.get("/status")
async def get_status(project: Project, batch: Label | None = None) -> Status:
    async with project.engine.connect() as connection:
        return await status.status(connection, batch)


@router.get("/job")
async def get_job(project: Project, name: Annotated[str, Query(pattern=r"^[^\x00]+$")]) -> JobView:
    async with project.engine.connect() as connection:
        return await jobs.describe_job(connection, await jobs.find_job(connection, name))


@router.get("/results")
async def get_results(
    project: Project, batch: Label, after: After = 0, limit: Limit = 1000
) -> list[EndedJob]:
    """A batch's ended jobs, in the order that they ended."""
    async with project.engine.connect() as connection:
        return await jobs.ended_jobs(connection, batch, after, limit)


@router.get("/outputs/{job_id}/{position}", response_class=FileResponse)
async def get_output(
    project: Project,
    request: Request,
    job_id: Annotated[int, Path(ge=1, lt=2**63)],
    position: Annotated[int, Path(ge=0, lt=1000)],
) -> Response:
    async with project.engine.connect() as connection:
        sha256 = await jobs.accepted_output(connection, job_id, position)
        held = await file_store.locate(connection, project.blobs, sha256)
    if not (response := file_response(request, held)):
        raise NotFoundError("the server's copy is missing; run `minga check` there")
    return response


@router.get("/hosts")
async def get_hosts(project: Project, after: After = 0, limit: Limit = 1000) -> list[HostView]:
    async with project.engine.connect() as connection:
        return await hosts.list_hosts(connection, after, limit)


@router.put("/hosts/{host_id}/trusted", status_code=204)
async def set_trusted(
    project: Project,
    host_id: Annotated[int, Path(ge=1, lt=2**31)],
    is_trusted: Annotated[bool, Body()],
) -> None:
    async with project.engine.begin() as connection:
        await hosts.trust_host(connection, host_id, datetime.now(UTC), is_trusted=is_trusted)
