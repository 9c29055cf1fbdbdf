"""The remote calls that make batches and jobs, and that take in their files."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import orjson
from lxml import etree
from sqlalchemy import Row, update

from minga.actions import inputs
from minga.apps.fields import check_label
from minga.apps.manifest import Manifest
from minga.apps.store import find_app
from minga.apps.templates import (
    JOB_PARAMETERS,
    Settings,
    input_settings,
    job_settings,
    output_settings,
)
from minga.boinc import descriptions
from minga.boinc.descriptions import Description
from minga.boinc.remote.call import Call, whole_number
from minga.credit.totals import project_flops
from minga.db import tables
from minga.dispatch.policy import TYPICAL_CORE_FLOPS
from minga.errors import MingaError
from minga.files import staging
from minga.files.blobs import Arrival
from minga.jobs.spec import Stored, job_fields
from minga.jobs.submit import Order, create_batch, submit
from minga.lookups.earners import team_name
from minga.protocol.documents import Fields
from minga.protocol.hand_written import Section
from minga.units import DAY

SUCCESS: Fields = {"success": 1}
_LATEST = 366 * DAY * 100


def _label(name: str) -> str:
    try:
        return check_label(name)
    except ValueError as error:
        raise MingaError(str(error)) from None


async def _new_batch(call: Call, given: Section) -> Row[Any]:
    name = given.text("batch_name")
    order = Order(call.caller, given.text("app_name"), _label(name) if name else None)
    if (batch := await create_batch(call.connection, order)).total:
        raise MingaError(f"the batch {name!r} has jobs already; choose another name")
    numbered = update(tables.batches).values(is_numbered=True)
    await call.connection.execute(numbered.where(tables.batches.c.id == batch.id))
    await _set_expiry(call, batch, given)
    return batch


async def _set_expiry(call: Call, batch: Row[Any], given: Section) -> None:
    """Minga counts from each job's end, so none is deleted sooner than was asked."""
    until = datetime.fromtimestamp(min(whole_number(given, "expire_time"), _LATEST), UTC)
    seconds = max(1, (until - batch.created_at).total_seconds()) if until.timestamp() else None
    change = update(tables.batches).where(tables.batches.c.id == batch.id)
    await call.connection.execute(change.values(expire_after=seconds))


async def create(call: Call) -> Fields:
    batch = await _new_batch(call, call.request)
    await call.allow_outputs([batch.id])
    await call.audit(batch.name)
    return {"batch_id": batch.id}


async def set_expire_time(call: Call) -> Fields:
    await _set_expiry(call, batch := await call.batch(), call.request)
    await call.audit(batch.name)
    return SUCCESS


def _parameters(*places: Section | None) -> Settings:
    """Later places stand above earlier ones."""
    settings: Settings = {}
    for place in filter(None, places):
        tags = {child.tag for child in place.each()} & JOB_PARAMETERS.keys()
        settings |= job_settings({tag: place.number(tag) for tag in tags})
    return settings


def _templates(given: Section, jobs: Sequence[Section], app: Manifest) -> list[Settings]:
    """The input's and the output's. Each is empty if the jobs bring none."""
    found = []
    for kind, ending, read in (("input", "in", input_settings), ("output", "out", output_settings)):
        named = given.text(f"{kind}_template_filename").removeprefix("templates/")
        if named not in ("", f"{app.name}_{ending}"):
            raise MingaError(f"the server reads no template by name; put {named} in each <job>")
        own = [job.one(f"{kind}_template") for job in jobs]
        distinct = {each and etree.tostring(each.element, with_tail=False): each for each in own}
        settings = [read(each) if each else {} for each in distinct.values()]
        shapes = {repr({**each, "job": None, "args": None}) for each in settings}
        if len(shapes) > 1:
            raise MingaError(
                f"the jobs' {kind} templates name different files; use a batch for each"
            )
        found.append(settings[0] if settings else {})
    return found


def _batch_part(call: Call) -> tuple[Section, list[Section]]:
    if not (given := call.request.one("batch")):
        raise MingaError("the request has no <batch>")
    return given, list(given.each("job"))


def _file(call: Call, file: Section, inline: list[Arrival]) -> str:
    match mode := file.text("mode"):
        case "local_staged":
            return _label(file.text("source"))
        case "remote":
            return descriptions.remote_file(
                file.text("url"), file.number("nbytes") or 0, file.text("md5")
            )
        case "inline":
            source = file.one("source")
            inline.append(call.blobs.arrival_of(((source and source.element.text) or "").encode()))
            return Stored(inline[-1].blob.sha256)
    raise MingaError(
        f"the server reads no path, address or sandbox for a caller, so there is no mode {mode!r}; "
        "upload the file and use local_staged, or use inline or remote"
    )


def _described(call: Call, job: Section, shared: Settings, inline: list[Arrival]) -> Description:
    own = input_settings(template) if (template := job.one("input_template")) else {}
    return Description(
        job.text("name"),
        job.text("command_line") or own.get("args", ""),
        [_file(call, file, inline) for file in job.each("input_file")],
        shared | _parameters(job) | own.get("job", {}),
    )


async def submit_batch(call: Call) -> Fields:
    connection, caller, (given, jobs) = call.connection, call.caller, _batch_part(call)
    _, app = await find_app(connection, given.text("app_name"), caller.app_ids)
    layout = descriptions.layout_from(app, *await asyncio.to_thread(_templates, given, jobs, app))
    layout.pop("args", None)
    app = app.with_layout(layout)
    batch = await (
        call.batch(given) if whole_number(given, "batch_id") else _new_batch(call, given)
    )
    shared, inline = _parameters(given, given.one("job_params")), list[Arrival]()
    try:
        described = await asyncio.to_thread(
            list, (_described(call, job, shared, inline) for job in jobs)
        )
        await inputs.keep_files(connection, call.blobs, inline, caller, call.now)
    finally:
        for arrival in inline:
            arrival.discard()
    for job, each in zip(jobs, described, strict=True):
        if job.element.find("target_team") is not None and (
            team := whole_number(job, "target_team")
        ):
            each.settings["team"] = await team_name(connection, team)
    sources = [descriptions.sources_of(job, app) for job in described]
    names = descriptions.staged_names(sources, app)
    digests = await inputs.staged_digests(connection, caller, app, *names, call.now)
    lines = (
        orjson.dumps(job_fields(descriptions.as_job(job, own, app, digests), app.inputs, _unread))
        for job, own in zip(described, sources, strict=True)
    )
    submitted, _ = await submit(
        connection, Order(caller, app.name, batch.name, layout=layout), lines
    )
    await call.allow_outputs([batch.id])
    await call.audit(f"{submitted.jobs:,} jobs to {batch.name}")
    return {"batch_id": batch.id}


def _unread(name: str, source: object) -> str:
    raise MingaError(f"{source!r:.200}, for {name}, is not an address that starts with http")


async def estimate_batch(call: Call) -> Fields:
    """As if the project had no other work."""
    given, jobs = _batch_part(call)
    _, app = await find_app(call.connection, given.text("app_name"), call.caller.app_ids)
    shared = {"flops": app.job.flops} | _parameters(given, given.one("job_params"))
    sizes = [(shared | _parameters(job))["flops"] for job in jobs]
    speed = max(await project_flops(call.connection, call.now), TYPICAL_CORE_FLOPS)
    longest = max(sizes, default=0) / TYPICAL_CORE_FLOPS
    return {"seconds": float(max(app.quorum * sum(sizes) / speed, longest))}


def _names(call: Call) -> list[str]:
    return [_label(each.value) for each in call.request.each("phys_name")]


async def query_files(call: Call) -> Fields:
    staged = await staging.find_staged(call.connection, call.caller.only_own, names := _names(call))
    digests = {name: sha256 for name, (_, sha256) in staged.items()}
    # The caller will not send these again, so they must last until its jobs have come.
    await staging.stage(call.connection, call.caller.only_own, digests, call.now)
    return {"absent_files": {"file": [n for n, name in enumerate(names) if name not in staged]}}


async def upload_files(call: Call) -> Fields:
    names, arrivals = _names(call), []
    try:
        for number, name in enumerate(names):
            if not (file := call.files.get(f"file_{number}")):
                raise MingaError(f"the request has no part file_{number}, for {name!r}")
            arrivals.append(await asyncio.to_thread(call.blobs.arrival_from, file))
        await inputs.keep_files(call.connection, call.blobs, arrivals, call.caller, call.now)
    finally:
        for arrival in arrivals:
            arrival.discard()
    digests = {name: each.blob.sha256 for name, each in zip(names, arrivals, strict=True)}
    if len({*zip(names, (each.blob for each in arrivals), strict=True)}) > len(digests):
        raise MingaError("two different files have the same name")
    await staging.stage(call.connection, call.caller.only_own, digests, call.now)
    return SUCCESS
