"""Locks jobs, and loads all that the life cycle needs to know of them."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import text

from minga.apps.manifest import Manifest, read_manifest
from minga.credit.records import RELIABLE_AFTER
from minga.db.engine import Connection
from minga.db.states import Finding, JobState, TaskState
from minga.results.distrust import Distrust, Recall
from minga.results.lifecycle import BLAMED, MAX_ATTEMPTS, Job, Task


class JobRow(NamedTuple):
    id: int
    batch_id: int
    lane_id: int
    state: JobState
    accepted_attempt: int | None
    flops: float
    binds_from: int
    run_from: int
    takes_any_host: bool
    credit: float | None


class TaskRow(NamedTuple):
    job_id: int
    attempt: int
    host_id: int
    volunteer_id: int
    version_id: int
    state: TaskState
    is_tallied: bool
    is_alone: bool
    peak_flops: float
    cpus: float
    gpus: float
    expected_time: float
    elapsed_time: float | None
    exit_status: int | None
    reported_outputs: str
    host_class: str | None
    hardware: int
    gpu_model: str | None
    sent_to: int | None
    reported_from: int | None
    objection: str | None
    sent_at: float
    turnaround: float | None
    cpu_time: float | None
    is_trusted: bool
    streak: int | None
    outputs: list[tuple[int, str, str]] | None
    """The position, MD5 and SHA-256 of each."""
    credit: float | None
    stderr: str | None
    inspection: tuple[Finding, str | None, list[int]] | None


@dataclass(slots=True)
class Rules:
    """What a batch's jobs are judged by."""

    app_id: int
    manifest: Manifest
    quorum: int
    outputs: list[str]
    is_broadcast: bool
    required: set[int]
    ignored: set[int]
    """Positions among the outputs, as are the required."""

    @property
    def validator_label(self) -> str | None:
        kind = self.manifest.validator.kind
        return None if kind == "bitwise" and not self.ignored else kind


@dataclass(slots=True)
class Case:
    row: JobRow
    rules: Rules
    job: Job
    rows: list[TaskRow] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    """In the order of `rows`."""
    objections: dict[int, str] = field(default_factory=dict)


_LOCK_JOBS = text(f"""
    SELECT {", ".join(JobRow._fields)} FROM jobs WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE
""")
_BATCHES = text("""
    SELECT id, app_id, quorum, outputs, optional_outputs, is_broadcast,
        (SELECT CAST(manifest AS text) FROM apps WHERE id = app_id) AS manifest
    FROM batches WHERE id = ANY(:ids)
""")
_OF_THE_TASK = "job_id = task.job_id AND attempt = task.attempt"
_PLAIN_COLUMNS = TaskRow._fields[: TaskRow._fields.index("sent_at")]
_LOAD_TASKS = text(f"""
    SELECT {", ".join(_PLAIN_COLUMNS)},
        date_part('epoch', sent_at), date_part('epoch', reported_at - sent_at),
        CASE WHEN cpu_time > 0 OR (SELECT kind FROM versions WHERE id = version_id) <> 'bare'
            THEN cpu_time END,
        (SELECT is_trusted FROM hosts WHERE id = task.host_id),
        CASE WHEN is_alone THEN (
            SELECT valid_streak FROM track_records
            WHERE host_id = task.host_id AND version_id = task.version_id
        ) END,
        CASE WHEN state IN ('returned', 'valid') THEN ARRAY(
            SELECT (SELECT (position, md5, sha256) FROM files WHERE id = file_id) FROM outputs
            WHERE {_OF_THE_TASK}
        ) END,
        CASE WHEN state = 'valid' OR job_id = ANY(:reopened) THEN (
            SELECT credit FROM grants WHERE {_OF_THE_TASK}
        ) END,
        CASE WHEN state = 'error' OR job_id = ANY(:read) THEN stderr END,
        CASE WHEN job_id = ANY(:inspected) THEN (
            SELECT jsonb_build_array(finding, remark, matches) FROM inspections
            WHERE {_OF_THE_TASK}
        ) END
    FROM tasks task WHERE job_id = ANY(:ids) ORDER BY job_id, attempt
""")
_RECALLS = text("SELECT kind, keys, date_part('epoch', lifted_at) FROM recalls")


async def load_distrust(connection: Connection, more: Iterable[Recall] = ()) -> Distrust:
    return Distrust([*(await connection.execute(_RECALLS)), *more])


async def lock_cases(connection: Connection, job_ids: Collection[int]) -> list[Case]:
    """Their tasks are loaded apart, once no more can be added."""
    locked = await connection.execute(_LOCK_JOBS, {"ids": sorted(job_ids)})
    jobs = [JobRow(*row) for row in locked.all()]
    by_batch = {}
    for batch in await connection.execute(_BATCHES, {"ids": list({j.batch_id for j in jobs})}):
        manifest, named = read_manifest(batch.manifest), list(enumerate(batch.outputs))
        by_batch[batch.id] = Rules(
            *(batch.app_id, manifest, batch.quorum, batch.outputs, batch.is_broadcast),
            required={place for place, name in named if name not in batch.optional_outputs},
            ignored={place for place, name in named if name in manifest.validator.ignore},
        )
    cases = []
    for row in jobs:
        rules = by_batch[row.batch_id]
        most = 1 if rules.is_broadcast else MAX_ATTEMPTS
        job = Job(row.state, rules.quorum, row.accepted_attempt, row.binds_from, most, row.run_from)
        cases.append(Case(row, rules, job))
    return cases


async def load_tasks(
    connection: Connection, cases: Collection[Case], also_distrusted: Iterable[Recall] = ()
) -> None:
    distrust = await load_distrust(connection, also_distrusted)
    by_id = {case.row.id: case for case in cases}
    validators = [(job_id, case.rules.manifest.validator) for job_id, case in by_id.items()]
    wanted = {
        "ids": list(by_id),
        "reopened": [job_id for job_id, case in by_id.items() if case.job.run_from],
        "read": [job_id for job_id, validator in validators if validator.reads_stderr],
        "inspected": [job_id for job_id, validator in validators if validator.reads_files],
    }
    rows = [TaskRow(*found) for found in (await connection.execute(_LOAD_TASKS, wanted)).all()]
    # Their streaks end in this very transaction.
    failing = {row.host_id for row in rows if row.state in BLAMED and not row.is_tallied}
    for row in rows:
        case = by_id[row.job_id]
        case.rows.append(row)
        case.tasks.append(_task(row, case, distrust, failing))


def _task(row: TaskRow, case: Case, distrust: Distrust, failing: set[int]) -> Task:
    manifest, who = case.rules.manifest, (row.host_id, row.volunteer_id, row.version_id)
    # A host that has failed since it was sent the task is no longer taken at its word.
    is_believed = row.state == TaskState.VALID or (
        manifest.adaptive_replication
        and (row.streak or 0) >= RELIABLE_AFTER
        and row.host_id not in failing
    )
    task = Task(
        row.attempt,
        row.volunteer_id,
        row.is_trusted,
        row.state,
        _answer(row, case.rules),
        [network for network in (row.sent_to, row.reported_from) if network],
        row.is_alone and is_believed,
        bool(distrust.kind_covering(*who, row.gpu_model, row.sent_at)),
    )
    objection = None
    if row.inspection:
        task.finding, objection, task.matches = row.inspection
    elif manifest.validator.reads_files:
        task.finding = Finding.PENDING
    if row.stderr is not None and (phrase := manifest.validator.objection_to(row.stderr)):
        task.finding, objection = Finding.BAD, phrase
    if task.finding == Finding.BAD:
        case.objections[row.attempt] = objection or "the validator gave no reason"
    return task


def _answer(task: TaskRow, rules: Rules) -> Hashable | None:
    """None unless the required outputs are here, and are the ones that the client reported."""
    if task.outputs is None or not rules.required.issubset([file[0] for file in task.outputs]):
        return None
    held = {f"{position}:{md5}" for position, md5, _ in task.outputs}
    if not held.issuperset(task.reported_outputs.split()):
        return None
    if rules.manifest.validator.reads_files:
        return task.attempt
    compared = [file for file in task.outputs if file[0] not in rules.ignored]
    is_bitwise = rules.manifest.validator.kind == "bitwise"
    return frozenset(compared if is_bitwise else [file[0] for file in compared])
