"""Writes a whole project to one file, as of one moment, while it serves.

The file is a tar archive in Zstandard. Its members come in this order: `backup.json`, the
settings, keys and apps under `folder/`, rows in COPY's text format under `tables/`, and `blobs/`.
"""

import asyncio
import os
import tarfile
from compression import zstd
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel
from sqlalchemy import select, text

from minga.db.engine import Connection, Engine, driver_of
from minga.db.locks import Lock, share
from minga.db.tables import files
from minga.errors import MingaError
from minga.files.blobs import BlobStore
from minga.files.stores import blob_store
from minga.project_folder import ProjectFolder
from minga.units import MB, Progress

CONTENTS = "backup.json"

_PIECE = 8 * MB
_COLUMNS = text("""
    SELECT table_name, array_agg(CAST(column_name AS text) ORDER BY ordinal_position)
    FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
    WHERE table_schema = current_schema() AND table_type = 'BASE TABLE'
        AND table_name <> 'alembic_version'
    GROUP BY table_name
""")
_SEQUENCES = text("""
    SELECT sequencename, COALESCE(last_value, 0) FROM pg_sequences
    WHERE schemaname = current_schema()
""")
_IS_A_BLOB = files.c.content.is_(None) & files.c.url.is_(None)


class Contents(BaseModel):
    format: int = 1
    taken_at: datetime
    revision: str
    columns: dict[str, list[str]]
    sequences: dict[str, int]


class Backup(BaseModel):
    taken_at: datetime
    size: int
    has_signing_key: bool
    lost_files: list[str]
    """Those that are on record, and were not in the store."""


class _Archive:
    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive

    async def add(self, name: str, content: bytes | Path) -> None:
        file: BinaryIO
        with BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            member = tarfile.TarInfo(name)
            member.size = file.seek(0, os.SEEK_END)
            member.mode = content.stat().st_mode & 0o700 if isinstance(content, Path) else 0o600
            file.seek(0)
            await asyncio.to_thread(self._archive.addfile, member, file)


async def back_up(folder: ProjectFolder, engine: Engine, path: Path, progress: Progress) -> Backup:
    """The file appears only once it is whole."""
    if path.exists():
        raise MingaError(f"{path} exists already; choose another name")
    if not path.parent.is_dir():
        raise MingaError(f"there is no folder {path.parent}")
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.part")
    unfinished.touch(mode=0o600)
    checked: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
    try:
        with unfinished.open("wb") as raw:
            with (
                zstd.open(raw, "wb", options=checked) as packed,
                tarfile.open(
                    fileobj=packed, mode="w|", bufsize=MB, copybufsize=MB, stream=True
                ) as archive,  # type: ignore[call-overload]
            ):
                made = await _write(_Archive(archive), folder, engine, progress)
            raw.flush()
            os.fsync(raw.fileno())
        made.size = unfinished.replace(path).stat().st_size
    finally:
        unfinished.unlink(missing_ok=True)
    return made


async def _write(
    archive: _Archive, folder: ProjectFolder, engine: Engine, progress: Progress
) -> Backup:
    async with engine.begin() as guard, engine.connect() as connection:
        # Before the snapshot, or a blob could go between the two.
        await share(guard, Lock.BACKUP)
        await connection.execution_options(
            isolation_level="REPEATABLE READ", postgresql_readonly=True
        )
        contents = Contents(
            taken_at=datetime.now(UTC),
            revision=await connection.scalar(text("SELECT version_num FROM alembic_version")),
            columns=dict((await connection.execute(_COLUMNS)).all()),
            sequences=dict((await connection.execute(_SEQUENCES)).all()),
        )
        await archive.add(CONTENTS, contents.model_dump_json().encode())
        own = (folder.settings_file, *folder.keys.glob("*"), *folder.root.glob("apps/**"))
        for path in filter(Path.is_file, own):
            await archive.add(f"folder/{path.relative_to(folder.root)}", path)
        for done, (table, columns) in enumerate(contents.columns.items()):
            progress("tables", done, len(contents.columns))
            await _write_table(archive, connection, table, columns)
        lost = await _write_blobs(archive, connection, blob_store(folder), progress)
    has_key = folder.signing_key.is_file()
    return Backup(taken_at=contents.taken_at, size=0, has_signing_key=has_key, lost_files=lost)


async def _write_table(
    archive: _Archive, connection: Connection, table: str, columns: list[str]
) -> None:
    """In pieces that each end with a row."""
    held = bytearray()

    async def take(chunk: bytes) -> None:
        held.extend(chunk)
        if len(held) > _PIECE and (end := held.rfind(b"\n") + 1):
            await archive.add(f"tables/{table}", bytes(held[:end]))
            del held[:end]

    await (await driver_of(connection)).copy_from_table(table, columns=columns, output=take)
    await archive.add(f"tables/{table}", bytes(held))


async def _write_blobs(
    archive: _Archive, connection: Connection, blobs: BlobStore, progress: Progress
) -> list[str]:
    lost, done = [], 0
    async for some in (
        await connection.stream_scalars(select(files.c.sha256).where(_IS_A_BLOB))
    ).partitions(1000):
        for sha256 in some:
            async with blobs.original(sha256) as path:
                if path.exists():
                    await archive.add(f"blobs/{sha256}", path)
                else:
                    lost.append(sha256)
        progress("files", done := done + len(some), done)
    return lost
