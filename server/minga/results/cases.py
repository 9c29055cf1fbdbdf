"""Locks jobs, and loads all that the life cycle needs to know of them."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import text

from minga.apps.manifest import Manifest, read_manifest
from minga.credit.records import RELIABLE_AFTER
from minga.db.engine import Connection
from minga.db.states import BLAMED, ERRORS, Finding, JobState, TaskState, sql_list
from minga.insight.estimates import is_credible_shortage, may_grow
from minga.insight.outcomes import Limit, limit_met
from minga.jobs.lanes import Needs, Scale, Terms, terms_in_force
from minga.results.distrust import Distrust, Recall
from minga.results.lifecycle import (
    MAX_ATTEMPTS,
    MAX_TRIES_FOR_EACH_VOLUNTEER,
    Job,
    Task,
)


class JobRow(NamedTuple):
    id: int
    batch_id: int
    lane_id: int
    state: JobState
    accepted_attempt: int | None
    flops: float
    memory: float
    disk: float
    deadline: float
    binds_from: int
    run_from: int
    takes_any_host: bool
    credit: float | None
    terms: str
    bucket: str
    memory_scale: float | None
    """If it has been learned."""

    @property
    def declared(self) -> Needs:
        return Needs(self.flops, self.memory, self.disk, self.deadline)


class TaskRow(NamedTuple):
    job_id: int
    attempt: int
    host_id: int
    volunteer_id: int
    version_id: int
    state: TaskState
    is_tallied: bool
    is_summed: bool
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
    is_late: bool
    rated_flops: float
    core_flops: float
    memory_bound: float
    disk_bound: float
    peak_working_set: int | None
    peak_disk: int | None
    sent_at: float
    predicted: float
    turnaround: float | None
    cpu_time: float | None
    is_trusted: bool
    streak: int | None
    outputs: list[tuple[int, str, str]] | None
    """The position, MD5 and SHA-256 of each."""
    credit: float | None
    stderr: str | None
    inspection: tuple[Finding, str | None, list[int]] | None
    host_memory: float | None
    """Of a task that failed, like the next."""
    is_paused: bool | None
    """Its version."""

    @property
    def limit(self) -> Limit | None:
        has_failed = self.state in (TaskState.ERROR, TaskState.OUTGROWN)
        return limit_met(self.exit_status, self.stderr) if has_failed else None


@dataclass(slots=True)
class Rules:
    """What a batch's jobs are judged by."""

    app_id: int
    manifest: Manifest
    quorum: int
    outputs: list[str]
    is_broadcast: bool
    batch: str
    terms: str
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

    @property
    def terms(self) -> Terms:
        return terms_in_force(self.rules.terms, self.row.terms, "{}")


_LOCK_JOBS = text(f"""
    SELECT {", ".join(JobRow._fields[:-3])}, lane.terms, lane.bucket, (
        SELECT NULLIF(scale[{Scale._fields.index("memory") + 1}], 1) FROM estimates
        WHERE batch_id = job.batch_id AND bucket = lane.bucket
    ) FROM (SELECT * FROM jobs WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE) job,
        LATERAL (SELECT terms, bucket FROM lanes WHERE id = lane_id LIMIT 1) lane
""")
_BATCHES = text("""
    SELECT id, app_id, quorum, outputs, optional_outputs, is_broadcast, name, terms,
        (SELECT CAST(manifest AS text) FROM apps WHERE id = app_id) AS manifest
    FROM batches WHERE id = ANY(:ids)
""")
_OF_THE_TASK = "job_id = task.job_id AND attempt = task.attempt"
_PLAIN_COLUMNS = TaskRow._fields[: TaskRow._fields.index("sent_at")]
_LOAD_TASKS = text(f"""
    SELECT {", ".join(_PLAIN_COLUMNS)},
        date_part('epoch', sent_at), turnaround, date_part('epoch', reported_at - sent_at),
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
        CASE WHEN state IN ('error', 'outgrown') OR job_id = ANY(:read) THEN stderr
            WHEN gpus > 0 THEN right(stderr, 300) END,
        CASE WHEN job_id = ANY(:inspected) THEN (
            SELECT jsonb_build_array(finding, remark, matches) FROM inspections
            WHERE {_OF_THE_TASK}
        ) END,
        CASE WHEN state IN ('error', 'outgrown') THEN (
            SELECT CAST(profile ->> 'usable_memory' AS float8) FROM host_profiles
            WHERE host_id = task.host_id
        ) END,
        CASE WHEN state IN {sql_list(ERRORS)} THEN (
            SELECT stage = 'paused' FROM versions WHERE id = version_id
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
            *(batch.name, batch.terms),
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
    task.is_late, task.is_excused = row.is_late, bool(row.is_paused)
    if row.state == TaskState.ERROR and not row.is_tallied and (limit := row.limit):
        task.has_outgrown = _may_grow(row, limit, case)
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


def _may_grow(row: TaskRow, limit: Limit, case: Case) -> bool:
    job, rules = case.row, case.rules
    if rules.is_broadcast or limit.value in case.terms.exact:
        return False
    if limit is Limit.MEMORY:
        usual = job.memory_scale and job.memory_scale * job.memory
        if job.takes_any_host or not is_credible_shortage(row.host_memory or 0, usual):
            return False
    earlier = [t for t in case.rows[:-1] if t.limit is limit and t.attempt >= job.run_from]
    own = sum(task.volunteer_id == row.volunteer_id for task in earlier)
    if own >= MAX_TRIES_FOR_EACH_VOLUNTEER and not row.is_trusted:
        return False
    return may_grow(limit, job.declared, row.disk_bound, len(earlier), rules.manifest.max_growth)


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
