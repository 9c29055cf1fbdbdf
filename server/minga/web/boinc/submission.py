"""The addresses of BOINC's remote job submission. A token stands in for the account key."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from datetime import UTC, datetime
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Request
from fastapi.responses import Response
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import FormParser, MultiPartException, MultiPartParser

from minga.accounts.callers import Caller, Scope
from minga.accounts.tokens import caller_holding
from minga.boinc.remote import queries, submitting
from minga.boinc.remote.call import Call
from minga.db.engine import DATABASE_ERRORS
from minga.errors import ForbiddenError, MingaError, suggest
from minga.protocol.documents import Fields, Verbatim
from minga.protocol.hand_written import read_section
from minga.units import GB, KB, MB, show_size
from minga.web.boinc.replies import xml
from minga.web.errors import problem_of
from minga.web.services import Project, Services

MAX_REQUEST, MAX_FILES, MAX_BODY = 32 * MB, 1000, 16 * GB
_START = 64 * KB
_TOKEN = re.compile(rb"<authenticator>[\s+]*([\w-]*)[\s+]*</authenticator>")
_ROOT = re.compile(rb"<(\w+)>")
_OPERATIONS: dict[str, tuple[Scope, Callable[[Call], Awaitable[Fields | Verbatim]]]] = {
    "create_batch": ("submit", submitting.create),
    "submit_batch": ("submit", submitting.submit_batch),
    "set_expire_time": ("submit", submitting.set_expire_time),
    "query_files": ("submit", submitting.query_files),
    "upload_files": ("submit", submitting.upload_files),
    "abort_batch": ("submit", queries.abort_batch),
    "abort_jobs": ("submit", queries.abort_jobs),
    "retire_batch": ("submit", queries.retire),
    "estimate_batch": ("read", submitting.estimate_batch),
    "query_batches": ("read", queries.query_batches),
    "query_batch": ("read", queries.query_batch),
    "query_batch2": ("read", queries.query_batch2),
    "query_job": ("read", queries.query_job),
    "query_completed_job": ("read", queries.query_completed_job),
    "get_templates": ("read", queries.get_templates),
    "ping": ("read", queries.ping),
}

router = APIRouter(max_body_size=MAX_BODY)


@router.post("/submit_rpc_handler.php")
@router.post("/job_file.php")
async def remote_call(project: Project, request: Request) -> Response:
    """The token comes early in the body, and is checked before the rest is taken in."""
    chunks, start = request.stream(), b""
    async for chunk in chunks:
        if len(start := start + chunk) > _START:
            break
    plain = unquote_to_bytes(start[:_START])
    operation = root[1].decode() if (root := _ROOT.search(plain)) else "error"
    token = found[1].decode() if (found := _TOKEN.search(plain)) else ""

    async def whole(quota: float | None) -> AsyncGenerator[bytes]:
        yield start
        size = 0
        async for chunk in chunks:
            project.blobs.check_room(size := size + len(chunk))
            if quota is not None and size > quota + MAX_REQUEST:
                raise ForbiddenError(f"that is over your quota of {show_size(quota)}")
            yield chunk
        yield b""

    try:
        if operation == "ping" and not token:
            return xml(operation, submitting.SUCCESS)
        caller = await _caller(project, operation, token)
        form = await _form(
            request, whole(caller.max_storage), MAX_FILES * (operation == "upload_files")
        )
        try:
            return xml(operation, await _answer(project, operation, token, caller, form))
        finally:
            await form.close()
    except (MingaError, *DATABASE_ERRORS) as error:
        return xml(operation, {"error": {"error_num": -1, "error_msg": problem_of(error)[0]}})


async def _caller(project: Services, operation: str, token: str) -> Caller:
    if operation not in _OPERATIONS:
        raise MingaError(
            f"there is no call {operation[:50]!r}; {suggest(operation[:50], _OPERATIONS)}"
        )
    async with project.engine.connect() as connection:
        if not (caller := await caller_holding(connection, token)):
            raise ForbiddenError(
                "the authenticator must be a token from `minga token create` or the console; an "
                "account key does not serve"
            )
    caller.require(_OPERATIONS[operation][0])
    return caller


class _Parts(MultiPartParser):
    spool_max_size = 16 * KB


async def _form(request: Request, body: AsyncGenerator[bytes], max_files: int) -> FormData:
    limits = {"max_fields": 10, "max_part_size": MAX_REQUEST}
    try:
        if request.headers.get("content-type", "").startswith("multipart/"):
            return await _Parts(request.headers, body, max_files=max_files, **limits).parse()
        return await FormParser(request.headers, body, **limits).parse()
    except MultiPartException as error:
        raise MingaError(f"the form cannot be read: {error.message}") from None


async def _answer(
    project: Services, operation: str, token: str, caller: Caller, form: FormData
) -> Fields | Verbatim:
    if not isinstance(text := form.get("request"), str):
        raise MingaError("the form has no field named request")
    section = await asyncio.to_thread(read_section, text.encode(), "the request", operation, [])
    files = {name: part.file for name, part in form.items() if isinstance(part, UploadFile)}
    async with project.engine.begin() as connection:
        call = Call(section, token, caller, connection, project.blobs, datetime.now(UTC), files)
        answer = await _OPERATIONS[operation][1](call)
    if operation == "submit_batch":
        project.scheduler.feeder.note_change()
    return answer
