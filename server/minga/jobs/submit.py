"""Adds jobs to a batch. They are sendable as soon as the transaction commits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from sqlalchemy import func, insert, select, text, update

from minga.apps.manifest import JobSettings, Manifest
from minga.apps.store import find_app
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.locks import Lock, acquire
from minga.db.rows import Rows, array_text
from minga.db.tables import batches
from minga.errors import MingaError, suggest
from minga.files import store as file_store
from minga.jobs.lanes import Needs
from minga.jobs.spec import JobSpec, Submitted
from minga.protocol.command_line import join_arguments

_CHUNK = 2000

_NEEDS = "flops float8, memory float8, disk float8, deadline float8"
_LANES = Rows("lane", f"bucket text, {_NEEDS}, cpus float8, gpus float8")
_OPEN_LANES = text(f"""
    INSERT INTO lanes (batch_id, {_LANES.columns}) SELECT :batch_id, lane.* FROM {_LANES}
    ON CONFLICT (batch_id, bucket) DO UPDATE SET
        flops = least(lanes.flops, excluded.flops),
        memory = least(lanes.memory, excluded.memory),
        disk = least(lanes.disk, excluded.disk),
        deadline = greatest(lanes.deadline, excluded.deadline)
    RETURNING bucket, id
""")
_JOBS = Rows("job", f"name text, lane_id integer, command_line text, input_ids text, {_NEEDS}")
_ADD_JOBS = text(f"""
    WITH added AS (
        INSERT INTO jobs (batch_id, {_JOBS.columns})
        SELECT :batch_id, name, lane_id, command_line, CAST(input_ids AS bigint[]),
            flops, memory, disk, deadline
        FROM {_JOBS}
        ON CONFLICT (name, batch_id) DO NOTHING
        RETURNING id, lane_id, name
    ), queued AS (
        INSERT INTO queue (job_id, position, lane_id, copies)
        SELECT id, id, lane_id, :quorum FROM added
    )
    SELECT name FROM added
""")


@dataclass(frozen=True)
class _Batch:
    id: int
    name: str
    total: int
    inputs: list[str]
    quorum: int


async def submit(
    connection: Connection, app: str, batch_name: str | None, owner_id: int, jobs: Iterable[JobSpec]
) -> Submitted:
    """A batch that exists already grows."""
    app_id, manifest = await find_app(connection, app)
    batch = await _open_batch(connection, batch_name, app_id, manifest, owner_id)
    count, remaining = 0, iter(jobs)
    while chunk := list(islice(remaining, _CHUNK)):
        await _add(connection, batch, manifest.job, chunk, count)
        count += len(chunk)
    if not count:
        raise MingaError("there are no jobs to submit; give files or a table with rows")
    await connection.execute(
        update(batches).where(batches.c.id == batch.id).values(total=batches.c.total + count)
    )
    await announce_change(connection)
    return Submitted(batch=batch.name, jobs=count)


async def _open_batch(
    connection: Connection, name: str | None, app_id: int, manifest: Manifest, owner_id: int
) -> _Batch:
    await acquire(connection, Lock.SUBMISSION, name or manifest.name)
    if name is None:
        earlier = select(func.count()).where(
            batches.c.name.startswith(f"{manifest.name}-", autoescape=True)
        )
        number = (await connection.execute(earlier)).scalar_one() + 1
        while await connection.scalar(
            select(batches.c.id).where(batches.c.name == f"{manifest.name}-{number}")
        ):
            number += 1
        name = f"{manifest.name}-{number}"
    # The weakest lock keeps the batch's lanes from being tidied away, and holds up no result.
    existing = select(batches).where(batches.c.name == name)
    row = (await connection.execute(existing.with_for_update(read=True, key_share=True))).first()
    if row is None:
        new = insert(batches).values(
            name=name,
            app_id=app_id,
            owner_id=owner_id,
            inputs=manifest.inputs,
            outputs=manifest.outputs,
            quorum=manifest.quorum,
        )
        row = (await connection.execute(new.returning(batches))).one()
    elif row.app_id != app_id:
        raise MingaError(f"the batch {name!r} belongs to another app; choose another name")
    elif (row.inputs, row.outputs, row.quorum) != (
        manifest.inputs,
        manifest.outputs,
        manifest.quorum,
    ):
        raise MingaError(
            f"the app's inputs, outputs or quorum have changed since the batch {name!r} began; "
            "choose another name"
        )
    return _Batch(row.id, row.name, row.total, row.inputs, row.quorum)


def _needs(job: JobSpec, defaults: JobSettings) -> Needs:
    given = job.model_fields_set
    return Needs(*(getattr(job if name in given else defaults, name) for name in Needs._fields))


def _check_inputs(job: JobSpec, inputs: list[str], number: int) -> None:
    for name in job.inputs.keys() - inputs:
        raise MingaError(f"job {number}: the app has no input {name!r}; {suggest(name, inputs)}")
    for name in inputs - job.inputs.keys():
        raise MingaError(
            f"job {number}: no file is given for the input {name!r}; give one, or change `inputs` "
            "in the app's app.toml"
        )


async def _add(
    connection: Connection, batch: _Batch, defaults: JobSettings, jobs: Sequence[JobSpec], done: int
) -> None:
    all_needs = [_needs(job, defaults) for job in jobs]
    buckets = {needs: needs.bucket() for needs in set(all_needs)}
    easiest: dict[str, Needs] = {}
    for needs, bucket in buckets.items():
        easiest[bucket] = needs.easiest(easiest.get(bucket, needs))
    lanes = _LANES.bind((bucket, *needs) for bucket, needs in easiest.items())
    opened = await connection.execute(_OPEN_LANES, lanes | {"batch_id": batch.id})
    lane_ids = {row.bucket: row.id for row in opened}
    files = await file_store.require(connection, {s for job in jobs for s in job.inputs.values()})

    rows, names, inputs = [], [], set(batch.inputs)
    for number, (job, needs) in enumerate(zip(jobs, all_needs, strict=True), done + 1):
        if job.inputs.keys() != inputs:
            _check_inputs(job, batch.inputs, number)
        input_ids = array_text([files[job.inputs[name]][0] for name in batch.inputs])
        name = job.name or f"{batch.name}-{batch.total + number}"
        names.append(name)
        lane_id = lane_ids[buckets[needs]]
        rows.append((name, lane_id, join_arguments(job.args), input_ids, *needs[:4]))

    parameters = _JOBS.bind(rows) | {"batch_id": batch.id, "quorum": batch.quorum}
    added = set((await connection.scalars(_ADD_JOBS, parameters)).all())
    for number, name in enumerate(names, done + 1):
        if name not in added:
            raise MingaError(
                f"job {number}: the batch {batch.name!r} would have two jobs named {name!r}; "
                "rename one, or choose another batch"
            )
        added.remove(name)
