"""The part of the API that takes inputs and gives outputs."""

import asyncio
from base64 import b64encode
from datetime import UTC, datetime
from pathlib import Path as FilePath
from typing import Annotated

from fastapi import APIRouter, Body, Path, Request
from fastapi.responses import FileResponse, Response
from pydantic import Base64Bytes, Field

from minga.actions import inputs
from minga.actions.listings import find_outputs
from minga.apps.fields import Label, Name, Sha256
from minga.apps.store import find_app
from minga.errors import MingaError, NotFoundError
from minga.files import staging
from minga.jobs.views import BUNDLE_SIZE
from minga.units import MB
from minga.web.api.auth import Reader, Submitter
from minga.web.parameters import MAX_STREAM_SIZE
from minga.web.services import Project
from minga.web.serving import file_response

_OUTPUT_ID = r"^[0-9]{1,18}/[0-9]{1,3}(/[0-9]{1,4})?$"
_Names = Annotated[list[Label], Body(max_length=10_000)]

router = APIRouter()


@router.post("/files/missing")
async def missing_files(
    project: Project, who: Submitter, digests: Annotated[list[Sha256], Body(max_length=10_000)]
) -> list[str]:
    """Which of these SHA-256 digests you must send. The rest are kept for a day."""
    async with project.engine.begin() as connection:
        return await inputs.missing_files(connection, digests, who, datetime.now(UTC))


@router.put("/files/{sha256}", status_code=204, max_body_size=MAX_STREAM_SIZE)
async def put_file(project: Project, request: Request, who: Submitter, sha256: Sha256) -> None:
    """Store the body, for apps and jobs to refer to."""
    size = int(request.headers.get("content-length", 0))
    project.blobs.check_room(size)
    if who.max_storage is not None:
        if "content-length" not in request.headers:
            raise MingaError("send the file with a Content-Length, for your quota's sake")
        async with project.engine.connect() as connection:
            await inputs.check_storage(connection, who, size)
    async with project.blobs.receiving(sha256, request.stream()) as arrival:
        await project.blobs.send_ahead(arrival)
        async with project.engine.begin() as connection:
            await inputs.keep_files(connection, project.blobs, [arrival], who, datetime.now(UTC))


@router.post("/files")
async def put_files(
    project: Project,
    who: Submitter,
    contents: Annotated[list[Base64Bytes], Body(max_length=10_000)],
) -> list[str]:
    """Store many small files at once, and return their SHA-256 digests."""
    project.blobs.check_room(sum(map(len, contents)))
    arrivals = await asyncio.to_thread(
        lambda: [project.blobs.arrival_of(each) for each in contents]
    )
    try:
        async with project.engine.begin() as connection:
            await inputs.keep_files(connection, project.blobs, arrivals, who, datetime.now(UTC))
    finally:
        for arrival in arrivals:
            arrival.discard()
    return [blob.sha256 for blob, _ in arrivals]


@router.put("/staged", status_code=204)
async def stage_files(
    project: Project,
    who: Submitter,
    digests: Annotated[dict[Label, Sha256], Body(max_length=10_000)],
) -> None:
    """Name files that you have sent, for BOINC's tools."""
    async with project.engine.begin() as connection:
        await staging.stage(connection, who.only_own, digests, datetime.now(UTC))


@router.delete("/staged", status_code=204)
async def unstage_file(project: Project, who: Submitter, name: Label) -> None:
    async with project.engine.begin() as connection:
        await staging.unstage(connection, who.only_own, name, datetime.now(UTC))


@router.post("/staged/digests")
async def staged_digests(
    project: Project, who: Submitter, app: Name, names: _Names, kept: _Names
) -> dict[str, str]:
    """The SHA-256 of staged files, for jobs of an app. Those in `kept` will outlast the jobs."""
    async with project.engine.begin() as connection:
        _, manifest = await find_app(connection, app, who.app_ids)
        return await inputs.staged_digests(
            connection, who, manifest, names, kept, datetime.now(UTC)
        )


@router.get("/outputs/{output_id:path}", response_class=FileResponse)
async def get_output(
    project: Project,
    request: Request,
    who: Reader,
    output_id: Annotated[str, Path(pattern=_OUTPUT_ID)],
) -> Response:
    """`Range` resumes it."""
    async with project.engine.connect() as connection:
        found = await find_outputs(connection, project.blobs, [output_id], who.only_own)
    if not found:
        raise NotFoundError("that job has no such output")
    if not (response := file_response(request, found[output_id][0])):
        raise NotFoundError("the server's copy is missing; run `minga check` there")
    return response


@router.post("/outputs")
async def get_outputs(
    project: Project,
    who: Reader,
    ids: Annotated[list[Annotated[str, Field(pattern=_OUTPUT_ID)]], Body(max_length=1000)],
) -> dict[str, str]:
    """Many small outputs at once, in Base64, by their ids. Any that are gone are left out."""
    async with project.engine.connect() as connection:
        found = await find_outputs(connection, project.blobs, ids, who.only_own)
    if sum(size for _, size in found.values()) > BUNDLE_SIZE:
        raise MingaError(f"those hold over {BUNDLE_SIZE // MB} MB; ask for fewer")

    def read() -> dict[str, str]:
        return {
            name: b64encode(held.read_bytes() if isinstance(held, FilePath) else held).decode()
            for name, (held, _) in found.items()
            if isinstance(held, bytes) or held.is_file()
        }

    return await asyncio.to_thread(read)
