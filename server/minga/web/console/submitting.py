"""Submits a batch from a form. Inputs are only ever the files that came with it, or URLs."""

import asyncio
import re
import shutil
import unicodedata
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from hashlib import sha256
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any

import orjson
from fastapi.responses import Response
from starlette.datastructures import UploadFile

from minga.actions.inputs import keep_files
from minga.apps.fields import check_label
from minga.errors import MingaError
from minga.files.blobs import Arrival
from minga.jobs.spec import job_fields, place_of
from minga.jobs.status import find_batch
from minga.jobs.submit import Order, check_may_submit, submit
from minga.lookups.apps import list_apps
from minga.sdk.gathering import gather_jobs
from minga.sdk.sweeps import values_in
from minga.units import GB, MB, counted, settings_from
from minga.web.pages.guards import Staff, page_router
from minga.web.pages.visitor import Visitor
from minga.web.parameters import AnyName

MAX_UPLOAD, MAX_JOBS, MAX_LINES_SIZE, MAX_TEXT = 1 * GB, 100_000, 64 * MB, 2000
MAX_SWEPT = 10
_TOO_MUCH = f"this page takes up to {MAX_JOBS:,} jobs at a time; use `minga submit` for more"

router = page_router("/submit")


@router.get("")
async def submit_form(staff: Staff, app: AnyName = "") -> Response:
    async with staff.engine.connect() as connection:
        apps = await list_apps(connection, staff.caller.app_ids)
    return staff.page("console/submit", apps=apps, chosen=app)


@router.post("", max_body_size=MAX_UPLOAD)
async def submit_batch(staff: Staff) -> Response:
    caller, blobs, app = staff.caller, staff.project.blobs, staff.text("app")
    try:
        name = check_label(given) if (given := staff.text("batch").strip()) else None
    except ValueError as error:
        raise MingaError(str(error)) from None
    async with staff.engine.connect() as connection:
        inputs = (await check_may_submit(connection, Order(caller, app)))[1].inputs
    if any(each.endswith("/") for each in inputs):
        raise MingaError("this app takes a folder, which a form cannot send; use `minga submit`")
    async with AsyncExitStack() as stack:
        arrivals: dict[str, Arrival] = {}
        for upload in _uploads(staff, "files"):
            if (file := _bare_name(upload.filename)) in arrivals:
                raise MingaError(f"two of the files are named {file!r}; rename one")
            arrivals[file] = await stack.enter_async_context(blobs.receiving(None, _chunks(upload)))
        scratch = Path(stack.enter_context(TemporaryDirectory(dir=blobs.incoming)))
        lines = await asyncio.to_thread(_job_lines, staff, inputs, arrivals, scratch)
        # A form that is sent twice adds its jobs once.
        digest = sha256(b"".join([repr((app, name)).encode(), *lines])).hexdigest()
        key = "page-" + sha256(f"{staff.text('_once')}{digest}".encode()).hexdigest()
        async with staff.changing() as connection:
            await keep_files(connection, blobs, list(arrivals.values()), caller, staff.now)
        async with staff.changing() as connection:
            made, _ = await submit(connection, Order(caller, app, name, False, key, digest), lines)
            page = f"admin/batches/{(await find_batch(connection, made.batch, None)).id}"
            if made.is_repeat:
                return staff.go(page, "These jobs were submitted already, so none was added")
            did = f"Submitted {counted(made.jobs, 'job')} to the batch {made.batch}"
            return await staff.logged(connection, did, page)


def _uploads(staff: Visitor, field: str) -> list[UploadFile]:
    return [f for f in staff.form.getlist(field) if isinstance(f, UploadFile) and f.filename]


async def _chunks(upload: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await upload.read(MB):
        yield chunk


def _bare_name(written: object) -> str:
    """A browser sends no folders, so a table's paths count by their last part."""
    name = unicodedata.normalize("NFC", PureWindowsPath(str(written).strip()).name)
    if name in ("", "..") or not name.isprintable() or len(name.encode()) > 250:
        raise MingaError(f"{str(written)[:80]!r} cannot be the name of a file")
    return name


def _job_lines(
    staff: Visitor, inputs: Sequence[str], arrivals: Mapping[str, Arrival], scratch: Path
) -> list[bytes]:
    def reference(_: str, written: object) -> str:
        if arrival := arrivals.get(name := _bare_name(written)):
            return arrival.blob.sha256
        raise MingaError(f"{name!r} is not among the files; choose it too")

    lines, size = [], 0
    try:
        for number, job in enumerate(_described(staff, inputs, list(arrivals), scratch), 1):
            try:
                lines.append(orjson.dumps(job_fields(job, inputs, reference)))
            except MingaError as error:
                raise MingaError(f"{place_of(job, number)}: {error}") from None
            if number > MAX_JOBS or (size := size + len(lines[-1])) > MAX_LINES_SIZE:
                raise MingaError(_TOO_MUCH)
    except MingaError as error:
        raise MingaError(str(error).replace(f"{scratch}/", "")) from None
    return lines


def _described(
    staff: Visitor, inputs: Sequence[str], files: list[str], scratch: Path
) -> Iterable[Mapping[str, Any]]:
    args, swept, shared = texts = [staff.text(f).strip() for f in ("args", "sweep", "settings")]
    if max(map(len, texts)) > MAX_TEXT or len(swept.splitlines()) > MAX_SWEPT:
        raise MingaError(f"a box takes {MAX_TEXT:,} characters, and a sweep {MAX_SWEPT} names")
    # Python's patterns can also reach into objects, and pad to any width.
    if re.search(r"[{}]", re.sub(r"\{\{|\}\}|\{[\w -]+\}", "", args)):
        raise MingaError("between braces, give only a name; write {{ or }} for a brace")
    settings, axes = (settings_from(filter(str.strip, t.splitlines())) for t in (shared, swept))
    if not all(re.fullmatch(r"[\w -]+", key) for key in axes):
        raise MingaError("a swept name may hold only letters, digits, _ and -")
    parameters = {key: values_in(text or "", MAX_JOBS) for key, text in axes.items()}
    table = None
    for upload in _uploads(staff, "table")[:1]:
        with (table := scratch / _bare_name(upload.filename)).open("wb") as file:
            shutil.copyfileobj(upload.file, file)
    if not (files or table or parameters or args):
        raise MingaError("choose some files or a table, or give a sweep or arguments")
    named = {value for key in inputs for value in (settings.get(key), *parameters.get(key, ()))}
    own = [scratch / name for name in files if name not in named]
    return gather_jobs(inputs, own, table, parameters, args or None, settings, find=str)
