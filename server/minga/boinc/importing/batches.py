"""Finds each imported job a batch. One of BOINC's is split if its jobs differ in their files."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import insert, update

from minga.boinc.descriptions import shape_ending
from minga.boinc.importing.app_settings import OldApp
from minga.boinc.importing.move import Move
from minga.boinc.importing.source import words
from minga.db import tables
from minga.db.loading import restart_ids
from minga.db.states import JobState
from minga.errors import MingaError

MAX_BATCHES = 200_000
_BATCHES = """
    SELECT batch.id, app_id, batch.name, user.id, batch.create_time, state, expire_time
    FROM batch LEFT JOIN user ON user.id = user_id WHERE state < 4
"""
_ABORTED = 3


class Shape(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    optional_outputs: tuple[str, ...]
    quorum: int


@dataclass(slots=True)
class NewBatch:
    id: int
    counts: Counter[JobState] = field(default_factory=Counter)
    last_rank: int = 0


class Batches:
    def __init__(self, move: Move, apps: Mapping[int, OldApp], admin: int) -> None:
        self._move, self._apps, self._admin = move, apps, admin
        self._listed: dict[int, tuple[Any, ...]] = {}
        self._made: dict[tuple[int, int, Shape], NewBatch] = {}
        self._names: set[str] = set()
        self._ids: set[int] = set()

    async def start(self) -> None:
        source = self._move.source
        self._listed = {row[0]: row for row in await source.rows(_BATCHES) if row[1] in self._apps}
        last = await source.value("SELECT max(id) FROM batch") or 0
        await restart_ids(self._move.connection, tables.batches, least=last)

    async def batch_for(self, app_id: int, number: int, shape: Shape) -> NewBatch:
        if not (batch := self._made.get(key := (app_id, number, shape))):
            if len(self._made) == MAX_BATCHES:
                raise MingaError(
                    f"the jobs have over {MAX_BATCHES:,} different batches and lists of open "
                    "names; let BOINC finish some first"
                )
            batch = self._made[key] = NewBatch(await self._insert(*key))
        return batch

    async def _insert(self, app_id: int, number: int, shape: Shape) -> int:
        app, lists = self._apps[app_id].manifest, (*map(list, shape[:3]), shape.quorum)
        name = f"{app.name}-{number or 'imported'}{shape_ending(app, *lists)}"
        values: dict[str, Any] = {"owner_id": self._admin}
        if (row := self._listed.get(number)) and row[1] == app_id:
            values = {"owner_id": row[3] or self._admin, "created_at": self._move.past(row[4])}
            values["is_cancelled"] = row[5] == _ABORTED
            values["expire_after"] = max(1, row[6] - row[4]) if row[6] > 0 else None
            if number not in self._ids:
                self._ids.add(number)
                values |= {"id": number, "is_numbered": True}
                own = "".join(
                    c if c.isprintable() and c not in "/\\" else "-" for c in words(row[2])
                )
                name = own.encode()[:180].decode(errors="ignore").strip(". ") or name
        while name in self._names:
            name = f"{name}-{number}"
        self._names.add(name)
        values |= dict(zip(Shape._fields, lists, strict=True))
        new = insert(tables.batches).values(name=name, app_id=app_id, is_broadcast=False, **values)
        made = await self._move.connection.execute(new.returning(tables.batches.c.id))
        return int(made.scalar_one())

    async def finish(self, gone: Mapping[int, int]) -> None:
        """One with no jobs here moves too, and jobs that are done and gone still count in it."""
        for number, app_id, *_ in list(self._listed.values()):
            if number not in self._ids:
                app = self._apps[app_id].manifest
                names = (*map(tuple, (app.inputs, app.outputs, app.optional_outputs)), app.quorum)
                await self.batch_for(app_id, number, Shape._make(names))
        for batch in self._made.values():
            purged = gone.get(batch.id, 0) if batch.id in self._ids else 0
            batch.counts[JobState.DONE] += purged
            counts = {state.value: n for state, n in batch.counts.items() if state != JobState.OPEN}
            counts |= {"total": batch.counts.total(), "last_rank": batch.last_rank + purged}
            change = update(tables.batches).where(tables.batches.c.id == batch.id)
            await self._move.connection.execute(change.values(purged=purged, **counts))
