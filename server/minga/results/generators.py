"""Keeps a cushion of jobs waiting, for each app that has a generator."""

import asyncio
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson
from sqlalchemy import select, text, update

from minga.accounts.callers import Caller
from minga.apps.hook_settings import Generator
from minga.db.locks import Lock
from minga.db.tables import apps, batches
from minga.errors import MingaError
from minga.files import store as file_store
from minga.files.blobs import Arrival, arrival_at, blob_of
from minga.hooks.process import HookError
from minga.jobs.spec import job_fields
from minga.jobs.submit import Order, submit
from minga.logs import log
from minga.results.backlog import count_unsettled, count_waiting
from minga.results.hooked import Turn, Workplace, for_each_app

TURN_SIZE = 2000

_GENERATING_APPS = text("SELECT id FROM apps WHERE manifest -> 'generator' <> 'null'")


async def generate(place: Workplace, now: datetime) -> int:
    return await for_each_app(place, Lock.GENERATION, _GENERATING_APPS, _take_turn, now)


async def _take_turn(turn: Turn) -> int:
    made, error = 0, None
    try:
        if generator := turn.manifest.generator:
            made = await _top_up(turn, generator)
    except (HookError, MingaError) as fault:
        error = str(fault)
    differs = apps.c.generator_error.is_distinct_from(error)
    change = update(apps).where(apps.c.id == turn.app_id, differs).values(generator_error=error)
    async with turn.connection.begin():
        if (await turn.connection.execute(change)).rowcount and error:
            log.warning("a generator made no jobs", app=turn.manifest.name, cause=error)
    return made


async def _top_up(turn: Turn, generator: Generator) -> int:
    connection, app, cushion = turn.connection, turn.manifest, generator.cushion
    name = generator.batch or f"{app.name}-generated"
    is_the_batch = batches.c.name == name
    async with connection.begin():
        batch = (await connection.execute(select(batches).where(is_the_batch))).first()
    if batch and (batch.is_cancelled or batch.retired_at):
        raise MingaError(
            f"its batch {name!r} was cancelled or retired; name another under [generator] to go on"
        )
    async with connection.begin():
        # One snapshot, or a job on its way from a review to the queue would be missed.
        await connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
        wanted = cushion - (await count_waiting(connection, turn.app_id, cushion)).jobs
        if wanted > 0:
            wanted -= await count_unsettled(connection, turn.app_id, turn.now)
    if wanted <= 0:
        return 0

    start = batch.generated if batch else 0
    asked = {"start": start, "wanted": min(wanted, TURN_SIZE), "inputs": app.inputs}
    hook, settings = await turn.hook(), generator.model_dump() | asked
    if not (made := (await hook.call("generate", settings, [], generator.time_limit)).value):
        return 0
    specs, arrivals = await asyncio.to_thread(_read, made, app.inputs, start)
    turn.place.blobs.check_room()
    async with connection.begin():
        await file_store.record(connection, turn.place.blobs, arrivals)
        await file_store.hold(connection, [blob.sha256 for blob, _ in arrivals], turn.now)
    async with connection.begin():
        await submit(connection, Order(Caller(turn.publisher_id), app.name, name), specs)
        is_next = batches.c.generated == start
        counted = update(batches).where(is_the_batch, is_next, ~batches.c.is_cancelled)
        if not (await connection.execute(counted.values(generated=start + len(specs)))).rowcount:
            raise MingaError(f"its batch {name!r} changed meanwhile")
    return len(specs)


def _read(made: list[Any], inputs: list[str], start: int) -> tuple[list[bytes], list[Arrival]]:
    arrivals: dict[str, Arrival] = {}

    def digest_of(_name: str, path: str) -> str:
        if path not in arrivals:
            arrivals[path] = arrival_at(Path(path), blob_of(Path(path)))
        return arrivals[path].blob.sha256

    specs = []
    for number, job in enumerate(made, start):
        try:
            specs.append(orjson.dumps(job_fields(job, inputs, digest_of)))
        except (MingaError, TypeError) as error:
            raise MingaError(f"job {number}: {error}") from None
    return specs, list(arrivals.values())
