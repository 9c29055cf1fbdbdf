"""Takes in tasks' outputs. One can be replaced until its task is reported, and never after."""

from collections.abc import AsyncIterable
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import text

from minga.db.engine import Engine
from minga.db.group_commit import GroupCommit
from minga.db.rows import Rows
from minga.db.states import REPORTABLE, sql_list
from minga.errors import MingaError, UnavailableError
from minga.files import store as file_store
from minga.files.blobs import Arrival, BlobStore
from minga.files.links import Links
from minga.files.partials import staged_size, take_in
from minga.protocol.names import TaskKey
from minga.protocol.upload import UploadHead


class _Output(NamedTuple):
    task: TaskKey
    position: int
    arrival: Arrival


_KEYS = Rows("wanted", "job_id bigint, attempt smallint")
_IS_THE_TASK = "job_id = wanted.job_id AND attempt = wanted.attempt"
# The lock puts each upload wholly before or after its task's report. It is never waited for.
_LOCK_TASKS = text(f"""
    SELECT wanted.job_id, wanted.attempt, EXISTS (
        SELECT FROM tasks WHERE {_IS_THE_TASK} AND state IN {sql_list(REPORTABLE)}
        FOR SHARE SKIP LOCKED
    ) AS is_locked
    FROM {_KEYS}
    WHERE (SELECT state FROM tasks WHERE {_IS_THE_TASK}) IN {sql_list(REPORTABLE)}
""")
_OUTPUTS = Rows("output", "job_id bigint, attempt smallint, position smallint, sha256 text")
# The last SELECT sees the outputs as they were, and so finds those that are replaced.
_ATTACH = text(f"""
    WITH attached AS (
        INSERT INTO outputs (job_id, attempt, position, file_id)
        SELECT job_id, attempt, position, (SELECT id FROM files WHERE sha256 = output.sha256)
        FROM {_OUTPUTS}
        ON CONFLICT (job_id, attempt, position) DO UPDATE SET file_id = excluded.file_id
        RETURNING *
    )
    SELECT old.file_id FROM attached, LATERAL (
        SELECT file_id FROM outputs
        WHERE (job_id, attempt, position) = (attached.job_id, attached.attempt, attached.position)
        LIMIT 1
    ) old
    WHERE old.file_id <> attached.file_id
""")
_STORED_SIZE = text("""
    SELECT (SELECT size FROM files WHERE id = file_id) FROM outputs
    WHERE job_id = :job_id AND attempt = :attempt AND position = :position
""")
_IMPORTED = text("""
    SELECT job_id, attempt, position, max_size FROM old_names
    WHERE name = :name AND position IS NOT NULL
""")
_FORGET = text(f"""
    DELETE FROM outputs WHERE job_id = :job_id AND attempt = :attempt AND position = :position
        AND (SELECT md5 FROM files WHERE id = file_id) <> :md5 AND EXISTS (
            SELECT FROM tasks WHERE job_id = :job_id AND attempt = :attempt
                AND state IN {sql_list(REPORTABLE)}
            FOR SHARE
        )
    RETURNING file_id
""")


class Uploads:
    def __init__(self, engine: Engine, blobs: BlobStore, links: Links) -> None:
        self._engine = engine
        self._blobs = blobs
        self._links = links
        self._commits = GroupCommit(self._commit)

    async def size_held(self, name: str) -> int:
        if not (issued := self._links.issued_output(name) or (await self._imported(name))[0]):
            return 0
        # A client asks this before it sends a large file, and can be spared sending it.
        self._blobs.check_room()
        if staged := staged_size(self._blobs, name):
            return staged
        task, position = issued
        async with self._engine.connect() as connection:
            size = await connection.scalar(_STORED_SIZE, task._asdict() | {"position": position})
        return size or 0

    async def receive(self, head: UploadHead, chunks: AsyncIterable[bytes]) -> None:
        """Return once the file is durable, or is known not to be wanted."""
        issued, limit = self._links.issued_output(head.name), head.max_size
        if not issued or not self._links.may_upload(head.name, limit, head.ticket):
            issued, limit = await self._imported(head.name)
        if not issued:
            raise MingaError("this project issued no such ticket")
        if head.size > limit:
            raise MingaError(f"the file has {head.size} bytes, and the limit is {limit}")
        if head.offset and head.offset > staged_size(self._blobs, head.name):
            # The task was run again, and the client took the first run's output for the start of
            # this one. It would be told the same size for ever.
            async with self._engine.begin() as connection:
                stale = issued[0]._asdict() | {"position": issued[1], "md5": head.md5}
                forgotten = (await connection.scalars(_FORGET, stale)).all()
                await file_store.loosen(connection, forgotten, datetime.now(UTC))
        arrival = await take_in(self._blobs, head, chunks)
        try:
            await self._blobs.send_ahead(arrival)
            if not await self._commits.submit(issued, _Output(*issued, arrival)):
                raise UnavailableError("the task is being updated")
        finally:
            arrival.discard()

    async def _imported(self, name: str) -> tuple[tuple[TaskKey, int] | None, int]:
        """Such an output has no ticket, and goes by its recorded name and size limit."""
        async with self._engine.connect() as connection:
            row = (await connection.execute(_IMPORTED, {"name": name})).first()
        return ((TaskKey(*row[:2]), row.position), row.max_size) if row else (None, 0)

    async def _commit(self, outputs: list[_Output]) -> list[bool]:
        async with self._engine.begin() as connection:
            rows = await connection.execute(_LOCK_TASKS, _KEYS.bind({o.task for o in outputs}))
            unreported = {TaskKey(job_id, attempt): locked for job_id, attempt, locked in rows}
            if wanted := [output for output in outputs if unreported.get(output.task)]:
                await file_store.record(connection, self._blobs, [o.arrival for o in wanted])
                attached = sorted((*o.task, o.position, o.arrival.blob.sha256) for o in wanted)
                replaced = (await connection.scalars(_ATTACH, _OUTPUTS.bind(attached))).all()
                await file_store.loosen(connection, replaced, datetime.now(UTC))
            await file_store.disown(
                connection, [o.arrival for o in outputs if not unreported.get(o.task)]
            )
        return [unreported.get(output.task, True) for output in outputs]
