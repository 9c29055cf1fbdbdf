"""Adds jobs to a batch. They are sendable as soon as the transaction commits."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import asyncpg
from sqlalchemy import Row, case, func, insert, select, text, update

from minga.accounts.callers import Caller
from minga.apps.manifest import Manifest, VersionKind, oddest_arguments
from minga.apps.store import find_app
from minga.db.engine import COPY_NULL, Connection, copy_rows
from minga.db.events import announce_lanes
from minga.db.locks import Lock, acquire
from minga.db.tables import batches, submissions, versions
from minga.errors import ForbiddenError, MingaError
from minga.files import store as file_store
from minga.jobs.drafts import Demand, Drafter, Drafts, place_of_line
from minga.jobs.inputs import use_inputs
from minga.jobs.lanes import Needs, Terms, first_position
from minga.jobs.placement import check_terms
from minga.jobs.store import open_lanes
from minga.jobs.views import Submitted
from minga.protocol.command_line import Oddness
from minga.units import MB

MAX_BROADCASTS = 100
MAX_LANES = 20_000
"""In one submission. Every web process holds every lane in memory."""

_CHUNK_JOBS, _CHUNK_BYTES = 10_000, 4 * MB
_SHARED_COLUMNS = ("name", "command_line", "input_ids", "lane_id", *Needs._fields)
_JOB_COLUMNS = (*_SHARED_COLUMNS, "id", "credit", "batch_id")
_NEW_IDS = text("SELECT ARRAY(SELECT nextval('jobs_id_seq') FROM generate_series(1, :count))")
_OPEN_JOBS = text("""
    SELECT COALESCE(sum(total - done - failed - cancelled), 0) FROM batches WHERE owner_id = :id
""")


@dataclass(frozen=True)
class Order:
    caller: Caller
    app: str
    batch: str | None = None
    """One that exists already grows."""
    is_broadcast: bool = False
    key: str | None = None
    """An order that is repeated under its key adds nothing."""
    sha256: str = ""
    layout: Mapping[str, Any] = field(default_factory=dict)
    """Those of the app's settings that are different for these jobs."""


async def submit(
    connection: Connection, order: Order, lines: Iterable[bytes]
) -> tuple[Submitted, set[int]]:
    """Each line is a job in JSON. The lanes that were announced are returned too."""
    caller = order.caller
    app_id, manifest = await check_may_submit(connection, order)
    if caller.max_jobs is not None:
        await acquire(connection, Lock.QUOTA, str(caller.id))
    await acquire(connection, Lock.SUBMISSION, order.batch or manifest.name)
    if earlier := await _repeated(connection, order):
        return earlier, set()

    batch = await _open_batch(connection, order, app_id, manifest)
    oddest = await _oddest_arguments(connection, app_id)
    drafter = Drafter(manifest, batch.name, batch.total, oddest, is_admin=caller.is_admin)
    writer, chunks = _Writer(connection, batch, caller), _chunks(lines)

    def draft_more() -> asyncio.Task[Drafts]:
        """In a thread, so that the database works meanwhile and clients are still answered."""
        return asyncio.create_task(asyncio.to_thread(lambda: drafter.draft(next(chunks))))

    coming = draft_more()
    try:
        while (drafts := await coming).names:
            coming = draft_more()
            await writer.write(drafts)
    finally:
        await asyncio.gather(coming, return_exceptions=True)
    if not writer.count:
        raise MingaError("there are no jobs to submit; give files or a table with rows")

    lane_ids = set() if order.is_broadcast else writer.lane_ids
    if not order.is_broadcast:
        grown = update(batches).where(batches.c.id == batch.id)
        had_ended = batches.c.done + batches.c.failed + batches.c.cancelled == batches.c.total
        begun_at = case((had_ended, func.now()), else_=batches.c.begun_at)
        await connection.execute(
            grown.values(total=batches.c.total + writer.count, begun_at=begun_at)
        )
    facts = {"jobs": writer.count, "first_job_id": writer.first_id, "last_job_id": writer.last_id}
    if order.key:
        made = {
            "owner_id": caller.id,
            "key": order.key,
            "sha256": order.sha256,
            "batch_id": batch.id,
        }
        await connection.execute(insert(submissions).values(made | facts))
    await announce_lanes(connection, lane_ids)
    return Submitted(batch=batch.name, **facts), lane_ids


async def check_may_submit(connection: Connection, order: Order) -> tuple[int, Manifest]:
    if order.is_broadcast and not order.caller.is_admin:
        raise ForbiddenError("only an admin may broadcast")
    app_id, manifest = await find_app(connection, order.app, order.caller.app_ids)
    laid_out = manifest.with_layout(order.layout)
    # An input under a name of the submitter's choosing could take the place of a library.
    for key in () if order.caller.is_admin else sorted(order.layout):
        if getattr(laid_out, key) != getattr(manifest, key):
            raise ForbiddenError(f"only an admin may submit jobs with other {key} than the app's")
    return app_id, laid_out


async def create_batch(connection: Connection, order: Order) -> Row[Any]:
    """One with no jobs yet."""
    app_id, manifest = await check_may_submit(connection, order)
    await acquire(connection, Lock.SUBMISSION, order.batch or manifest.name)
    return await _open_batch(connection, order, app_id, manifest)


async def check_job_quota(connection: Connection, caller: Caller, more: int) -> None:
    """The caller's quota lock must be held."""
    if (most := caller.max_jobs) is not None:
        held = (await connection.execute(_OPEN_JOBS, {"id": caller.id})).scalar_one()
        if held + more > most:
            raise ForbiddenError(
                f"your quota is {most:,} open jobs, and you have {held:,}; submit fewer, or wait "
                "for some to end"
            )


def _chunks(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The last is empty."""
    chunk, size = [], 0
    for line in lines:
        chunk.append(line)
        size += len(line)
        if len(chunk) == _CHUNK_JOBS or size > _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    yield from (chunk, [])


async def _repeated(connection: Connection, order: Order) -> Submitted | None:
    query = (
        select(submissions, batches.c.name.label("batch"), batches.c.retired_at)
        .add_columns(batches.c.is_cancelled)
        .join(batches, batches.c.id == submissions.c.batch_id)
        .where(submissions.c.owner_id == order.caller.id, submissions.c.key == order.key)
    )
    if not order.key or not (row := (await connection.execute(query)).first()):
        return None
    if row.sha256 != order.sha256:
        raise MingaError(f"the key {order.key!r} was used for other jobs; choose another")
    if row.retired_at or row.is_cancelled:
        raise MingaError(
            f"these jobs were submitted to the batch {row.batch!r}, which has been "
            f"{'retired' if row.retired_at else 'cancelled'}; choose another name"
        )
    return Submitted(**row._asdict(), is_repeat=True)


async def _oddest_arguments(connection: Connection, app_id: int) -> Oddness:
    query = select(versions.c.kind, versions.c.platform).where(
        versions.c.app_id == app_id, versions.c.number > 0, versions.c.stage != "deprecated"
    )
    rows = await connection.execute(query)
    carried = (oddest_arguments(VersionKind(kind), platform) for kind, platform in rows)
    return max(carried, default=Oddness.UNIX_ONLY)


async def _free_name(connection: Connection, app: str) -> str:
    alike = batches.c.name.startswith(f"{app}-", autoescape=True)
    number = (await connection.execute(select(func.count()).where(alike))).scalar_one() + 1
    while await connection.scalar(select(batches.c.id).where(batches.c.name == f"{app}-{number}")):
        number += 1
    return f"{app}-{number}"


async def _open_batch(
    connection: Connection, order: Order, app_id: int, manifest: Manifest
) -> Row[Any]:
    name = order.batch or await _free_name(connection, manifest.name)
    shape = manifest.model_dump(include={"inputs", "outputs", "optional_outputs", "quorum"})
    if order.is_broadcast:
        shape["quorum"] = 1
    # The weakest lock keeps the batch's lanes from being tidied away, and holds up no result.
    existing = select(batches).where(batches.c.name == name)
    row = (await connection.execute(existing.with_for_update(read=True, key_share=True))).first()
    if row is None:
        own = {"app_id": app_id, "owner_id": order.caller.id, "is_broadcast": order.is_broadcast}
        new = insert(batches).values(name=name, **own, **shape)
        return (await connection.execute(new.returning(batches))).one()
    if order.caller.only_own not in (None, row.owner_id):
        problem = f"the name {name!r} is taken"
    elif row.retired_at:
        problem = f"the batch {name!r} has been retired"
    elif row.app_id != app_id:
        problem = f"the batch {name!r} belongs to another app"
    elif order.is_broadcast or row.is_broadcast:
        problem = f"a broadcast needs a batch to itself, and {name!r} exists"
    elif all(getattr(row, key) == value for key, value in shape.items()):
        return row
    elif row.total:
        problem = f"the app's inputs, outputs or quorum have changed since the batch {name!r} began"
    else:
        reshaped = update(batches).where(batches.c.id == row.id).values(shape)
        return (await connection.execute(reshaped.returning(batches))).one()
    raise MingaError(f"{problem}; choose another name")


class _Writer:
    def __init__(self, connection: Connection, batch: Row[Any], caller: Caller) -> None:
        self.count = self.first_id = self.last_id = 0
        self.lane_ids: set[int] = set()
        self._connection = connection
        self._batch = batch
        self._caller = caller
        self._checked: set[Terms] = set()

    async def write(self, drafts: Drafts) -> None:
        connection, batch, size = self._connection, self._batch, len(drafts.names)
        await self._check_limits(self.count + size)
        lane_ids = await self._lanes_for(list(drafts.demands))
        # What jobs share is written out once.
        demands = [
            "\t".join(map(str, (lane_id, *needs)))
            for lane_id, (needs, _) in zip(lane_ids, drafts.demands, strict=True)
        ]
        inputs, numbers = await self._input_ids(drafts), drafts.demand_numbers
        rows = [
            f"{name}\t{line}\t{inputs[files]}\t{demands[number]}"
            for name, line, files, number in zip(*drafts[:4], strict=True)
        ]
        if batch.is_broadcast:
            await copy_rows(connection, "broadcasts", _SHARED_COLUMNS, rows)
        else:
            ids = (await connection.execute(_NEW_IDS, {"count": size})).scalar_one()
            self.first_id, self.last_id = self.first_id or ids[0], ids[-1]
            batch_id, copies = str(batch.id), str(batch.quorum)
            rows = [
                f"{row}\t{job}\t{COPY_NULL if credit is None else credit}\t{batch_id}"
                for row, job, credit in zip(rows, ids, drafts.credits, strict=True)
            ]
            try:
                await copy_rows(connection, "jobs", _JOB_COLUMNS, rows)
            except asyncpg.UniqueViolationError as error:
                raise self._name_clash(drafts, error.detail or "") from None
            starts = [first_position(needs.memory) for needs, _ in drafts.demands]
            rows = [
                f"{job}\t{starts[number] + job}\t{lane_ids[number]}\t{copies}"
                for job, number in zip(ids, numbers, strict=True)
            ]
            await copy_rows(connection, "queue", ("job_id", "position", "lane_id", "copies"), rows)
        self.count += size

    async def _check_limits(self, count: int) -> None:
        if self._batch.is_broadcast and count > MAX_BROADCASTS:
            raise MingaError(f"a broadcast may have at most {MAX_BROADCASTS} jobs")
        await check_job_quota(self._connection, self._caller, count)

    async def _lanes_for(self, demands: list[Demand]) -> list[int]:
        texts = {terms: terms.text() for terms in {terms for _, terms in demands}}
        for terms in texts.keys() - self._checked:
            await check_terms(self._connection, self._batch.app_id, terms)
        self._checked.update(texts)
        wanted = [(needs, texts[terms]) for needs, terms in demands]
        self.lane_ids.update(ids := await open_lanes(self._connection, self._batch.id, wanted))
        if len(self.lane_ids) > MAX_LANES:
            raise MingaError(
                f"the jobs have over {MAX_LANES:,} different placements, priorities or sticky "
                "files; use fewer"
            )
        return ids

    async def _input_ids(self, drafts: Drafts) -> dict[tuple[str, ...], str]:
        connection, uses = self._connection, Counter(chain.from_iterable(drafts.inputs))
        files = await file_store.require(
            connection, uses.keys() - drafts.remote, self._caller.only_own
        )
        if drafts.remote:
            files |= await file_store.record_remote(connection, drafts.remote.values())
        await use_inputs(connection, self._batch.id, ((files[d][0], n) for d, n in uses.items()))
        await file_store.claim(connection, [file_id for file_id, _ in files.values()])
        return {
            digests: "{" + ",".join([str(files[digest][0]) for digest in digests]) + "}"
            for digests in set(drafts.inputs)
        }

    def _name_clash(self, drafts: Drafts, detail: str) -> MingaError:
        clashing = (
            n for n, name in enumerate(drafts.names) if f"=({name}, {self._batch.id})" in detail
        )
        index = max(clashing, default=0)
        return MingaError(
            f"{place_of_line(drafts.lines[index], self.count + index + 1)}: the batch "
            f"{self._batch.name!r} would have two jobs named {drafts.names[index]!r}; if a file "
            "or a row has changed since it was submitted, rename it or choose another batch"
        )
