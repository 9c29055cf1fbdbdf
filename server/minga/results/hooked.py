"""Gives each app its turn at a duty that runs hooks, one turn at a time across all processes."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from time import monotonic

from sqlalchemy import TextClause, text

from minga.apps.manifest import Manifest, read_manifest
from minga.db.engine import Connection, Engine
from minga.db.locks import Lock, if_free
from minga.files.blobs import BlobStore
from minga.hooks.process import HookProcess, HookProcesses
from minga.settings import Settings
from minga.units import HOUR

TURN_LASTS = 1.0
FIRST_RETRY = 5

_APP = text("SELECT CAST(manifest AS text), code_id, publisher_id FROM apps WHERE id = :id")
_CODE = text("SELECT sha256, content FROM files WHERE id = :id")


@dataclass(frozen=True)
class Workplace:
    """What the duties of one process share."""

    settings: Settings
    secret: bytes
    engine: Engine
    blobs: BlobStore
    hooks: HookProcesses


@dataclass
class Turn:
    """Its connection is in no transaction while a hook runs."""

    place: Workplace
    connection: Connection
    lock: Lock
    app_id: int
    manifest: Manifest
    code_id: int | None
    publisher_id: int
    now: datetime
    started: float = field(default_factory=monotonic)

    @property
    def is_over(self) -> bool:
        return monotonic() > self.started + TURN_LASTS

    def retry_at(self, failed_before: int) -> datetime:
        wait = min(FIRST_RETRY * 2 ** min(failed_before, 20), HOUR)
        return self.now + timedelta(seconds=monotonic() - self.started + wait)

    async def hook(self) -> HookProcess:
        hooks, key = self.place.hooks, (self.lock, self.app_id)
        hook, is_new = await hooks.get(key, self.code_id)
        if is_new and self.code_id:
            try:
                async with self.connection.begin():
                    code = (await self.connection.execute(_CODE, {"id": self.code_id})).one()
                await asyncio.to_thread(hook.install, await self.place.blobs.place_of(*code))
            except BaseException:
                await hooks.close(key)
                raise
        return hook


async def for_each_app(
    place: Workplace,
    lock: Lock,
    waiting_apps: TextClause,
    work: Callable[[Turn], Awaitable[int]],
    now: datetime,
) -> int:
    """An app whose hook is busy or hangs is left to the pass that has it."""
    await place.hooks.close_idle()
    async with place.engine.connect() as connection:
        ids = list(await connection.scalars(waiting_apps, {"now": now}))
    count, faults = 0, []
    for app_id in random.sample(ids, len(ids)):
        try:
            async with (
                place.engine.connect() as connection,
                if_free(connection, lock, str(app_id)) as is_ours,
            ):
                if is_ours:
                    async with connection.begin():
                        app = (await connection.execute(_APP, {"id": app_id})).one()
                    facts = read_manifest(app.manifest), app.code_id, app.publisher_id
                    count += await work(Turn(place, connection, lock, app_id, *facts, now))
        except Exception as fault:
            faults.append(fault)
    if faults:
        raise faults[0]
    return count
