"""Audits what must always be true of the database and the files. Safe while the project serves."""

import asyncio
from dataclasses import dataclass

from sqlalchemy import select, text

from minga.db.engine import Connection, Engine
from minga.db.states import COUNTING, sql_list
from minga.db.tables import files
from minga.files.blobs import Blob, BlobStore, blob_of

_EXAMPLES = 5
_TASK = "format('job %s task %s', job_id, attempt)"
_UNREVIEWED = "job_id NOT IN (SELECT job_id FROM reviews)"
_ANSWERS = """
    SELECT job_id, attempt, array_agg(file_id ORDER BY position) AS files FROM outputs GROUP BY 1, 2
"""


def _totals_match(owner: str) -> str:
    return f"""
        SELECT '{owner} ' || id FROM {owner}_credit FULL JOIN (
            SELECT {owner}_id AS id, sum(credit) AS granted
            FROM grants JOIN tasks USING (job_id, attempt) GROUP BY 1
        ) ledger USING (id)
        WHERE total IS NULL OR granted IS NULL OR abs(total - granted) > 1e-9 * granted + 1e-12
    """


# Each query lists the offenders.
_INVARIANTS = {
    "every open job is queued, running or about to be reviewed": """
        SELECT 'job ' || id FROM (
            SELECT id FROM jobs WHERE state = 'open'
            EXCEPT SELECT job_id FROM queue
            EXCEPT SELECT job_id FROM tasks WHERE state = 'running'
            EXCEPT SELECT job_id FROM reviews
        ) stranded
    """,
    "only open jobs are queued, each in its lane": """
        SELECT 'job ' || job_id FROM queue
        LEFT JOIN jobs ON jobs.id = job_id LEFT JOIN lanes ON lanes.id = queue.lane_id
        WHERE state IS DISTINCT FROM 'open' OR lanes.batch_id IS DISTINCT FROM jobs.batch_id
            OR copies < 1
    """,
    "no task's name can be given out again": f"""
        SELECT {_TASK} FROM queue JOIN tasks USING (job_id) WHERE attempt >= attempts
    """,
    "every task has a version, and a host that its volunteer owns": f"""
        SELECT {_TASK} FROM tasks
        LEFT JOIN hosts ON hosts.id = host_id LEFT JOIN versions ON versions.id = version_id
        WHERE hosts.volunteer_id IS DISTINCT FROM tasks.volunteer_id OR versions.id IS NULL
    """,
    "every running task counts against its host": f"""
        SELECT {_TASK} FROM tasks JOIN hosts ON hosts.id = host_id
        WHERE state = 'running' AND (running_since <= sent_at) IS NOT TRUE
    """,
    "no volunteer has two running or successful tasks of one job": f"""
        SELECT 'job ' || job_id FROM tasks WHERE state IN {sql_list(COUNTING)}
        GROUP BY job_id, volunteer_id HAVING count(*) > 1
    """,
    "every report is kept, and is judged once its job has ended": f"""
        SELECT {_TASK} FROM tasks JOIN jobs ON jobs.id = job_id
        WHERE (reported_at IS NULL) <> (tasks.state IN ('running', 'timed_out', 'lost'))
            OR tasks.state IN ('valid', 'invalid') AND jobs.state <> 'done'
            OR tasks.state = 'returned' AND jobs.state <> 'open' AND {_UNREVIEWED}
    """,
    "every finished job has a valid accepted task, with all its outputs": f"""
        SELECT 'job ' || jobs.id FROM jobs JOIN batches ON batches.id = batch_id
        LEFT JOIN tasks ON (job_id, attempt) = (jobs.id, accepted_attempt)
        LEFT JOIN ({_ANSWERS}) answer USING (job_id, attempt)
        WHERE jobs.state = 'done' AND (
            tasks.state IS DISTINCT FROM 'valid'
            OR COALESCE(cardinality(answer.files), 0) <> cardinality(batches.outputs)
        )
    """,
    "tasks are valid exactly when they agree with the accepted one": f"""
        WITH answers AS ({_ANSWERS})
        SELECT {_TASK} FROM (
            SELECT job_id, attempt, tasks.state, accepted_attempt, own.files
            FROM tasks JOIN jobs ON jobs.id = job_id LEFT JOIN answers own USING (job_id, attempt)
            WHERE tasks.state IN ('valid', 'invalid')
        ) judged
        LEFT JOIN answers accepted(job, number, files) ON (job, number) = (job_id, accepted_attempt)
        WHERE (state = 'valid') <> (judged.files IS NOT DISTINCT FROM accepted.files)
    """,
    "each valid task is credited once, and no other": f"""
        SELECT {_TASK} FROM tasks FULL JOIN grants USING (job_id, attempt)
        GROUP BY job_id, attempt, state
        HAVING count(credit) <> CASE WHEN state = 'valid' THEN 1 ELSE 0 END
    """,
    "a job's valid tasks have equal credit": """
        SELECT 'job ' || job_id FROM grants GROUP BY job_id HAVING min(credit) <> max(credit)
    """,
    "hosts' credit adds up to the ledger": _totals_match("host"),
    "volunteers' credit adds up to the ledger": _totals_match("volunteer"),
    "batches count their jobs rightly": """
        SELECT 'batch ' || batches.name FROM batches LEFT JOIN jobs ON batch_id = batches.id
        GROUP BY batches.id HAVING (total, done, failed, cancelled, done + failed + cancelled) <> (
            count(jobs.id),
            count(*) FILTER (WHERE state = 'done'),
            count(*) FILTER (WHERE state = 'failed'),
            count(*) FILTER (WHERE state = 'cancelled'),
            count(DISTINCT end_rank)
        )
    """,
    "every job's inputs are on record": """
        SELECT 'job ' || jobs.id FROM jobs, unnest(input_ids) input
        WHERE NOT EXISTS (SELECT FROM files WHERE id = input)
    """,
    "no job is set aside": """
        SELECT format('job %s (%s)', job_id, error) FROM reviews WHERE error IS NOT NULL
    """,
}
_FILES_INTACT = "every file on record is on disk, unchanged"


@dataclass(frozen=True)
class Finding:
    invariant: str
    violations: int
    examples: list[str]


async def check(engine: Engine, blobs: BlobStore) -> list[Finding]:
    """One finding for each invariant, all as of the same moment."""
    async with engine.connect() as connection:
        await connection.execution_options(
            isolation_level="REPEATABLE READ", postgresql_readonly=True
        )
        findings = []
        for invariant, query in _INVARIANTS.items():
            sample = f"SELECT *, count(*) OVER () FROM ({query}) offenders LIMIT {_EXAMPLES}"
            rows = (await connection.execute(text(sample))).all()
            findings.append(Finding(invariant, rows[0][1] if rows else 0, [row[0] for row in rows]))
        return [*findings, await _check_files(connection, blobs)]


async def _check_files(connection: Connection, blobs: BlobStore) -> Finding:
    def damaged(recorded: list[Blob]) -> list[str]:
        paths = {blob: blobs.path(blob.sha256) for blob in recorded}
        return [
            str(path) for blob, path in paths.items() if not path.is_file() or blob_of(path) != blob
        ]

    offenders = []
    rows = await connection.stream(select(files.c.sha256, files.c.md5, files.c.size))
    async for part in rows.partitions(1000):
        offenders += await asyncio.to_thread(damaged, [Blob(*row) for row in part])
    return Finding(_FILES_INTACT, len(offenders), offenders[:_EXAMPLES])
