"""Loads what hooks are told about jobs and their tasks."""

from base64 import b64encode
from collections.abc import Collection
from typing import Any

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.rows import Rows
from minga.files.blobs import BlobStore
from minga.protocol.command_line import split_arguments
from minga.protocol.names import TaskKey, task_name, workunit_name

NO_TASK = -1

Facts = dict[str, Any]

_KEYS = Rows("wanted", "job_id bigint, attempt smallint")
_FILE = "(SELECT (place, sha256, size, content) FROM files WHERE id = file_id AND url IS NULL)"
_LOAD = text(f"""
    SELECT wanted.*, job.*, batch.*, task.*,
        ARRAY(
            SELECT {_FILE} FROM unnest(input_ids) WITH ORDINALITY input(file_id, place)
        ) AS input_files,
        ARRAY(
            SELECT {_FILE} FROM outputs, LATERAL (SELECT position + 1 AS place) numbered
            WHERE job_id = wanted.job_id AND attempt = wanted.attempt ORDER BY position
        ) AS output_files
    FROM {_KEYS}, LATERAL (
        SELECT name, batch_id, state, failure, command_line, input_ids FROM jobs
        WHERE id = wanted.job_id LIMIT 1
    ) job, LATERAL (
        SELECT name AS batch, inputs, outputs FROM batches WHERE id = batch_id LIMIT 1
    ) batch LEFT JOIN LATERAL (
        SELECT stderr, elapsed_time, cpu_time FROM tasks
        WHERE job_id = wanted.job_id AND attempt = wanted.attempt LIMIT 1
    ) task ON true
""")


async def load_facts(
    connection: Connection, blobs: BlobStore, keys: Collection[TaskKey]
) -> dict[TaskKey, Facts]:
    """In the form that `hooks.result.Result` takes."""

    async def described(names: list[str], files: list[tuple[int, str, int, bytes | None]]) -> Facts:
        return {
            names[place - 1]: (
                place - 1,
                sha256,
                size,
                str(await blobs.place_of(sha256, None)),
                None,
            )
            if content is None
            else (place - 1, sha256, size, None, b64encode(content).decode())
            for place, sha256, size, content in filter(None, files)
        }

    facts = {}
    for row in await connection.execute(_LOAD, _KEYS.bind(keys)):
        task = task_name(workunit_name(row.name, row.job_id), row.attempt)
        facts[TaskKey(row.job_id, row.attempt)] = {
            "name": row.name,
            "batch": row.batch,
            "state": row.state,
            "failure": row.failure,
            "args": split_arguments(row.command_line),
            "task": None if row.attempt == NO_TASK else task,
            "stderr": row.stderr or "",
            "elapsed_time": row.elapsed_time or 0.0,
            "cpu_time": row.cpu_time or 0.0,
            "ids": {
                "wu_id": row.job_id,
                "batch_id": row.batch_id,
                "result_id": TaskKey(row.job_id, row.attempt).number,
            },
            "inputs": await described(row.inputs, row.input_files),
            "outputs": await described(row.outputs, row.output_files),
        }
    return facts
