"""Adds jobs to a batch. They are sendable as soon as the transaction commits."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import Row, func, insert, select, text, update

from minga.apps.manifest import JobSettings, Manifest
from minga.apps.store import find_app
from minga.db.engine import Connection
from minga.db.events import announce_lanes
from minga.db.locks import Lock, acquire
from minga.db.rows import Rows, array_text
from minga.db.tables import batches
from minga.errors import MingaError, suggest
from minga.files import store as file_store
from minga.jobs.inputs import use_inputs
from minga.jobs.lanes import Needs, Terms, first_position
from minga.jobs.placement import check_terms
from minga.jobs.spec import JobSpec, Submitted
from minga.jobs.store import NEEDS_COLUMNS, open_lanes
from minga.protocol.command_line import join_arguments
from minga.protocol.names import input_name

MAX_BROADCASTS = 100
MAX_LANES = 20_000
"""In one submission. Every web process holds every lane in memory."""

_CHUNK = 2000
_SETTINGS = frozenset(JobSettings.model_fields)
_TERMS = _SETTINGS.intersection(Terms._fields)

_JOBS = Rows(
    "job",
    f"""name text, lane_id integer, command_line text, input_ids text, {NEEDS_COLUMNS},
    place bigint, credit float8""",
)
_COLUMNS = "name, lane_id, command_line, input_ids, flops, memory, disk, deadline"
_VALUES = _COLUMNS.replace("input_ids", "CAST(input_ids AS bigint[])")
_ADD_JOBS = text(f"""
    WITH numbered AS (
        SELECT nextval('jobs_id_seq') AS id, job.* FROM {_JOBS}
    ), queued AS (
        INSERT INTO queue (job_id, position, lane_id, copies)
        SELECT id, place + id, lane_id, :quorum FROM numbered
    )
    INSERT INTO jobs (id, batch_id, credit, {_COLUMNS})
    SELECT id, :batch_id, credit, {_VALUES} FROM numbered
    ON CONFLICT (name, batch_id) DO NOTHING RETURNING name
""")
_ADD_BROADCASTS = text(f"""
    INSERT INTO broadcasts ({_COLUMNS}) SELECT {_VALUES} FROM {_JOBS} RETURNING name
""")


async def submit(
    connection: Connection,
    app: str,
    batch_name: str | None,
    owner_id: int,
    jobs: Iterable[JobSpec],
    *,
    is_broadcast: bool = False,
) -> tuple[Submitted, set[int]]:
    """A batch that exists already grows. The lanes that were announced are returned too."""
    app_id, manifest = await find_app(connection, app)
    batch = await _open_batch(connection, batch_name, app_id, manifest, owner_id, is_broadcast)
    submission, remaining = _Submission(connection, batch, manifest), iter(jobs)
    while chunk := list(islice(remaining, _CHUNK)):
        await submission.add(chunk)
    if not (count := submission.count):
        raise MingaError("there are no jobs to submit; give files or a table with rows")
    lane_ids = set() if is_broadcast else submission.lane_ids
    if not is_broadcast:
        total = batches.c.total + count
        await connection.execute(
            update(batches).where(batches.c.id == batch.id).values(total=total)
        )
    await announce_lanes(connection, lane_ids)
    return Submitted(batch=batch.name, jobs=count), lane_ids


async def _free_name(connection: Connection, app: str) -> str:
    alike = batches.c.name.startswith(f"{app}-", autoescape=True)
    number = (await connection.execute(select(func.count()).where(alike))).scalar_one() + 1
    while await connection.scalar(select(batches.c.id).where(batches.c.name == f"{app}-{number}")):
        number += 1
    return f"{app}-{number}"


async def _open_batch(
    connection: Connection,
    name: str | None,
    app_id: int,
    manifest: Manifest,
    owner_id: int,
    is_broadcast: bool,
) -> Row[Any]:
    await acquire(connection, Lock.SUBMISSION, name or manifest.name)
    name = name or await _free_name(connection, manifest.name)
    shape = manifest.model_dump(include={"inputs", "outputs", "optional_outputs", "quorum"})
    if is_broadcast:
        shape["quorum"] = 1
    # The weakest lock keeps the batch's lanes from being tidied away, and holds up no result.
    existing = select(batches).where(batches.c.name == name)
    row = (await connection.execute(existing.with_for_update(read=True, key_share=True))).first()
    if row is None:
        new = insert(batches).values(
            name=name, app_id=app_id, owner_id=owner_id, is_broadcast=is_broadcast, **shape
        )
        return (await connection.execute(new.returning(batches))).one()
    if row.retired_at:
        raise MingaError(f"the batch {name!r} has been retired; choose another name")
    if row.app_id != app_id:
        raise MingaError(f"the batch {name!r} belongs to another app; choose another name")
    if is_broadcast or row.is_broadcast:
        raise MingaError(
            f"a broadcast needs a batch to itself, and {name!r} exists; choose another"
        )
    if any(getattr(row, key) != value for key, value in shape.items()):
        raise MingaError(
            f"the app's inputs, outputs or quorum have changed since the batch {name!r} began; "
            "choose another name"
        )
    return row


class _Submission:
    def __init__(self, connection: Connection, batch: Row[Any], manifest: Manifest) -> None:
        self.count = 0
        self.lane_ids: set[int] = set()
        self._connection = connection
        self._batch = batch
        self._inputs: list[str] = batch.inputs
        self._manifest = manifest
        self._defaults = _demands(dict(manifest.job))
        self._checked: set[Terms] = set()

    def _demands_of(self, job: JobSpec, number: int) -> tuple[Needs, Terms]:
        if len(job.inputs) != len(self._inputs) or not all(map(job.inputs.get, self._inputs)):
            _explain_inputs(job, self._inputs, number)
        needs, terms = self._defaults
        if given := job.model_fields_set & _SETTINGS:
            own = {name: getattr(job, name) for name in given}
            needs, terms = _demands(vars(self._manifest.job) | own)
        if (terms.size_class or 0) >= self._manifest.size_classes:
            raise MingaError(f"job {number}: size_class must be below the app's size_classes")
        if job.credit is not None and self._manifest.credit != "fixed":
            raise MingaError(f'job {number}: to give its credit, set credit = "fixed" in app.toml')
        if sticky := self._manifest.sticky:
            terms = terms._replace(sticky_file=input_name(job.inputs[sticky[0]]))
        return needs, terms

    async def _lanes_for(self, demands: set[tuple[Needs, Terms]]) -> dict[tuple[Needs, Terms], int]:
        texts = {terms: terms.text() for terms in {terms for _, terms in demands}}
        keys = {(needs, terms): (needs.bucket(), texts[terms]) for needs, terms in demands}
        easiest: dict[tuple[str, str], Needs] = {}
        for (needs, _), key in keys.items():
            easiest[key] = needs.easiest(easiest.get(key, needs))
        for terms in texts.keys() - self._checked:
            await check_terms(self._connection, self._batch.app_id, terms)
        self._checked.update(texts)
        ids = await open_lanes(self._connection, self._batch.id, easiest)
        self.lane_ids.update(ids.values())
        if len(self.lane_ids) > MAX_LANES:
            raise MingaError(
                f"the jobs have over {MAX_LANES:,} different placements, priorities or sticky "
                "files; use fewer"
            )
        return {demand: ids[key] for demand, key in keys.items()}

    async def add(self, jobs: Sequence[JobSpec]) -> None:
        batch, first = self._batch, self.count + 1
        self.count += len(jobs)
        if batch.is_broadcast and self.count > MAX_BROADCASTS:
            raise MingaError(f"a broadcast may have at most {MAX_BROADCASTS} jobs")
        demands = [self._demands_of(job, number) for number, job in enumerate(jobs, first)]
        lane_ids = await self._lanes_for(set(demands))
        uses = Counter([digest for job in jobs for digest in job.inputs.values()])
        files = await file_store.require(self._connection, set(uses))
        await use_inputs(self._connection, batch.id, ((files[d][0], n) for d, n in uses.items()))

        rows, prefix, earlier = [], batch.name, batch.total
        for number, (job, demand) in enumerate(zip(jobs, demands, strict=True), first):
            input_ids = array_text([files[job.inputs[name]][0] for name in self._inputs])
            name, needs = job.name or f"{prefix}-{earlier + number}", demand[0]
            arguments, place = join_arguments(job.args), first_position(needs.memory)
            rows.append((name, lane_ids[demand], arguments, input_ids, *needs, place, job.credit))

        statement = _ADD_BROADCASTS if batch.is_broadcast else _ADD_JOBS
        parameters = _JOBS.bind(rows) | {"batch_id": batch.id, "quorum": batch.quorum}
        added = set((await self._connection.scalars(statement, parameters)).all())
        for number, row in enumerate(rows, first):
            if row[0] not in added:
                raise MingaError(
                    f"job {number}: the batch {batch.name!r} would have two jobs named {row[0]!r}; "
                    "rename one, or choose another batch"
                )
            added.remove(row[0])


def _demands(settings: dict[str, Any]) -> tuple[Needs, Terms]:
    terms = {name: settings[name] for name in _TERMS}
    terms["keywords"] = tuple(sorted(set(terms["keywords"])))
    return Needs(*[settings[name] for name in Needs._fields]), Terms(**terms)


def _explain_inputs(job: JobSpec, inputs: list[str], number: int) -> None:
    for name in job.inputs.keys() - inputs:
        raise MingaError(f"job {number}: the app has no input {name!r}; {suggest(name, inputs)}")
    for name in inputs - job.inputs.keys():
        raise MingaError(
            f"job {number}: no file is given for the input {name!r}; give one, or change `inputs` "
            "in the app's app.toml"
        )
