"""Audits what must always be true of the database and the files. Safe while the project serves."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import ARRAY, Text, any_, literal, select, text

from minga.db.engine import Connection, Engine
from minga.db.states import COUNTING, sql_list
from minga.db.tables import files
from minga.files.blobs import Blob, BlobStore, blob_of
from minga.files.deletion import is_referred_to
from minga.insight.usage import ELAPSED
from minga.jobs.status import SET_ASIDE

_EXAMPLES = 5
_TASK = "format('job %s task %s', job_id, attempt)"
_AWAITED = (
    "SELECT job_id FROM reviews UNION SELECT job_id FROM inspections WHERE finding = 'pending'"
)
_ANSWERS = """
    SELECT job_id, attempt, array_agg(file_id ORDER BY position) AS files FROM outputs GROUP BY 1, 2
"""


def _totals_match(owner: str, column: str) -> str:
    return f"""
        SELECT '{owner} ' || id FROM (SELECT * FROM credit_totals WHERE owner = '{owner}') totals
        FULL JOIN (
            SELECT {column} AS id, sum(grants.credit) AS granted FROM grants
            JOIN tasks USING (job_id, attempt) JOIN versions ON versions.id = version_id
            WHERE {column} IS NOT NULL GROUP BY 1
        ) ledger USING (id)
        WHERE total IS NULL OR abs(total - purged - COALESCE(granted, 0)) > 1e-9 * total + 1e-12
    """


# Each query lists the offenders.
_INVARIANTS = {
    "every open job is queued, running or about to be reviewed": f"""
        SELECT 'job ' || id FROM (
            SELECT id FROM jobs WHERE state = 'open'
            EXCEPT SELECT job_id FROM queue EXCEPT SELECT unnest(job_ids) FROM dropped_jobs
            EXCEPT SELECT job_id FROM tasks WHERE state = 'running'
            EXCEPT ({_AWAITED})
        ) stranded
    """,
    "only open jobs are queued, each in its lane": """
        SELECT 'job ' || job_id FROM queue
        LEFT JOIN jobs ON jobs.id = job_id LEFT JOIN lanes ON lanes.id = queue.lane_id
        WHERE state IS DISTINCT FROM 'open' OR lanes.batch_id IS DISTINCT FROM jobs.batch_id
            OR copies < 1 OR NOT is_open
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
                AND tasks.state <> 'recalled'
            OR tasks.state IN ('valid', 'invalid') AND jobs.state <> 'done'
            OR tasks.state = 'returned' AND jobs.state <> 'open' AND job_id NOT IN ({_AWAITED})
    """,
    "every finished job has a valid accepted task, with all its outputs": f"""
        SELECT 'job ' || jobs.id FROM jobs JOIN batches ON batches.id = batch_id
        LEFT JOIN tasks ON (job_id, attempt) = (jobs.id, accepted_attempt)
        LEFT JOIN ({_ANSWERS}) answer USING (job_id, attempt)
        WHERE jobs.state = 'done' AND (
            tasks.state IS DISTINCT FROM 'valid'
            OR COALESCE(cardinality(answer.files), 0)
                < cardinality(batches.outputs) - cardinality(optional_outputs)
        )
    """,
    "tasks judged by their bytes are valid exactly when those are the accepted ones": f"""
        WITH answers AS ({_ANSWERS})
        SELECT {_TASK} FROM (
            SELECT job_id, attempt, tasks.state, accepted_attempt, own.files
            FROM tasks JOIN jobs ON jobs.id = job_id LEFT JOIN answers own USING (job_id, attempt)
            WHERE tasks.state IN ('valid', 'invalid') AND validator IS NULL AND NOT is_thinned
        ) judged
        LEFT JOIN answers accepted(job, number, files) ON (job, number) = (job_id, accepted_attempt)
        WHERE (state = 'valid') <> (judged.files IS NOT DISTINCT FROM accepted.files)
    """,
    "each valid task is credited once, and no other unless its job was run again": f"""
        SELECT {_TASK} FROM tasks FULL JOIN grants USING (job_id, attempt)
        LEFT JOIN jobs ON jobs.id = job_id
        WHERE CASE WHEN grants.credit IS NULL THEN tasks.state = 'valid'
            ELSE tasks.state IS DISTINCT FROM 'valid' AND attempt >= run_from END
    """,
    "a job's valid tasks have equal credit": """
        SELECT 'job ' || job_id FROM grants JOIN jobs ON jobs.id = job_id WHERE run_from = 0
        GROUP BY job_id HAVING min(grants.credit) <> max(grants.credit)
    """,
    **{
        f"{owner}s' credit adds up to the ledger": _totals_match(owner, f"{owner}_id")
        for owner in ("host", "volunteer", "team", "app")
    },
    "batches count their jobs rightly": """
        SELECT 'batch ' || batches.name FROM batches LEFT JOIN jobs ON batch_id = batches.id
        GROUP BY batches.id HAVING (total - purged, total - done - failed - cancelled) <> (
            count(jobs.id), count(*) FILTER (WHERE state = 'open') - (
                SELECT COALESCE(sum(cardinality(job_ids)), 0) FROM dropped_jobs
                WHERE batch_id = batches.id
            )
        ) OR count(*) FILTER (WHERE state = 'done') NOT BETWEEN done - purged AND done
            OR count(*) FILTER (WHERE state = 'failed') NOT BETWEEN failed - purged AND failed
            OR count(end_rank) <> count(DISTINCT end_rank) OR max(end_rank) > last_rank
    """,
    "every judged report is in its batch's usage": f"""
        SELECT {_TASK} FROM tasks
        WHERE reported_at IS NOT NULL AND state <> 'returned' AND NOT is_summed
            AND job_id NOT IN ({_AWAITED})
    """,
    "batches' usage adds up to their tasks": f"""
        SELECT 'batch ' || name FROM batches LEFT JOIN (
            SELECT batch_id AS id,
                ARRAY[sum(tasks), sum(valid), sum(elapsed_time), sum(credit)] AS in_usage
            FROM usage GROUP BY 1
        ) kept USING (id) JOIN (
            SELECT batch_id AS id, ARRAY[
                count(*), count(grants.credit), sum({ELAPSED}), COALESCE(sum(grants.credit), 0)
            ] AS in_tasks
            FROM tasks JOIN jobs ON jobs.id = job_id LEFT JOIN grants USING (job_id, attempt)
            WHERE is_summed GROUP BY 1
        ) found USING (id)
        WHERE EXISTS (
            SELECT FROM unnest(in_usage, in_tasks) sums(total, part)
            WHERE COALESCE(total, 0) < part * (1 - 1e-9) OR purged = 0 AND total > part * (1 + 1e-9)
        )
    """,
    "every job's inputs are on record, and counted": """
        SELECT format('file %s of batch %s', file_id, batch_id) FROM inputs FULL JOIN (
            SELECT file_id, batch_id, count(*) FROM (
                SELECT batch_id, input_ids FROM jobs UNION ALL
                SELECT batch_id, input_ids FROM broadcasts JOIN lanes ON lanes.id = lane_id
            ) job, unnest(input_ids) file_id GROUP BY 1, 2
        ) used USING (file_id, batch_id) WHERE uses IS DISTINCT FROM count
    """,
    "every file is needed, or is due to be deleted": f"""
        SELECT 'file ' || sha256 FROM files WHERE NOT ({is_referred_to("files.id")})
            AND NOT EXISTS (SELECT FROM loose_files WHERE file_id = files.id)
    """,
    "no job is set aside": f"SELECT format('job %s (%s)', job_id, error) FROM ({SET_ASIDE}) aside",
}
_FILES_INTACT = "every file on record is held, unchanged"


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
        damaged = await _damaged_files(connection, blobs)
    # The files duty may have deleted some since that moment.
    async with engine.connect() as connection:
        kept = select(files.c.sha256).where(
            files.c.sha256 == any_(literal(list(damaged), ARRAY(Text)))
        )
        offenders = [damaged[sha256] for sha256 in await connection.scalars(kept)]
    return [*findings, Finding(_FILES_INTACT, len(offenders), offenders[:_EXAMPLES])]


async def _damaged_files(connection: Connection, blobs: BlobStore) -> dict[str, str]:
    """Where each is, by its SHA-256."""

    damaged: dict[str, str] = {}
    held = select(files.c.sha256, files.c.md5, files.c.size, files.c.content)
    async for part in (await connection.stream(held.where(files.c.url.is_(None)))).partitions(1000):
        for sha256, md5, size, content in part:
            if content is not None:
                if blob_of(content) != Blob(sha256, md5, size):
                    damaged[sha256] = f"{sha256}, in the database"
                continue
            damaged[sha256] = blobs.address_of(sha256)
            async with blobs.original(sha256) as path:
                with suppress(FileNotFoundError):
                    if await asyncio.to_thread(blob_of, path) == Blob(sha256, md5, size):
                        del damaged[sha256]
    return damaged
