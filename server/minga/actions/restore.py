"""Makes a project from a backup, so that hosts which have gone on since do no harm."""

import asyncio
import os
import shutil
import tarfile
import tomllib
from collections.abc import Iterator
from compression import zstd
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import tomli_w
from pydantic import ValidationError
from sqlalchemy import text, update

from minga.actions.backup import CONTENTS, Contents
from minga.db.engine import Connection, database_running, driver_of, open_engine, private_cluster
from minga.db.loading import checked_afterwards
from minga.db.migrate import migrate_within
from minga.db.tables import project
from minga.errors import MingaError
from minga.files.blobs import Arrival, BlobStore, blob_of
from minga.files.private import write_privately
from minga.files.stores import blob_store
from minga.project_folder import SETTINGS_FILE, ProjectFolder, read_toml
from minga.settings import make_settings, refuse_overrides
from minga.units import MB, Progress

ATTEMPTS_SKIPPED = 100
"""More than any job has. Tasks that were sent after the backup have numbers below that."""
_RESTORES_IN_A_ROUND = 90
"""A task's number has four digits."""
_IDS_SKIPPED = {"jobs_id_seq": 10**9, "hosts_id_seq": 10**6, "volunteers_id_seq": 10**6}
"""Hosts may hold ids that were given out after the backup."""
_OF_ONE_MACHINE = ("database_url", "storage", "postgres_bin")
_UNFINISHED = "restore.unfinished"
"""Marks a folder whose keys, files and cluster are those of a try that failed."""
_HAS_PROJECT = text("SELECT to_regclass('project') IS NOT NULL")

Members = Iterator[tuple[tarfile.TarInfo, IO[bytes]]]


def _members(path: Path) -> Members:
    try:
        with zstd.open(path) as packed:
            with tarfile.open(fileobj=packed, mode="r|", bufsize=MB, stream=True) as archive:  # type: ignore[call-overload]
                while member := archive.next():
                    yield member, archive.extractfile(member)
            # The checksum is at the very end.
            packed.read()
    except zstd.ZstdError, EOFError, tarfile.TarError:
        raise _damaged(path) from None


def _damaged(path: Path) -> MingaError:
    return MingaError(f"{path} is not a backup, or is damaged or cut short")


def restore(path: Path, root: Path, database_url: str | None, progress: Progress) -> datetime:
    """Return when the backup was taken. A try that fails can be repeated."""
    folder, members = ProjectFolder(root), _members(path)
    unfinished = folder.root / _UNFINISHED
    is_in_use = any(folder.keys.glob("*")) or folder.files.exists() or folder.database.exists()
    if is_in_use and not unfinished.exists():
        raise MingaError(f"{root} holds a project already; use a new folder")
    try:
        contents = Contents.model_validate_json(_next(members, CONTENTS, path))
        if contents.format != 1:
            raise MingaError(f"{path} was made by a newer Minga; upgrade this one")
        saved = tomllib.loads(_next(members, f"folder/{SETTINGS_FILE}", path).decode("utf-8-sig"))
        settings = _settings(folder, saved, database_url)
        folder.root.mkdir(parents=True, exist_ok=True)
        if cluster := private_cluster(folder):
            unfinished.touch()
            cluster.create()
        with database_running(folder):
            asyncio.run(_load(folder, settings, contents, members, progress))
    except ValidationError, zstd.ZstdError, EOFError, tarfile.TarError:
        raise _damaged(path) from None
    unfinished.unlink()
    return contents.taken_at


def _next(members: Members, expected: str, path: Path) -> bytes:
    member, file = next(members, (tarfile.TarInfo(), None))
    if member.name != expected or not file:
        raise _damaged(path)
    return file.read()


def _settings(
    folder: ProjectFolder, saved: dict[str, Any], database_url: str | None
) -> dict[str, Any]:
    """The old database and bucket may still be in use, so they are never taken over unasked."""
    settings = {key: value for key, value in saved.items() if key not in _OF_ONE_MACHINE}
    settings |= read_toml(folder.settings_file) if folder.settings_file.exists() else {}
    if database_url:
        refuse_overrides(given := {"database_url": database_url})
        settings |= given
    if "storage" not in settings and any(
        value and name.upper().startswith("MINGA_STORAGE") for name, value in os.environ.items()
    ):
        raise MingaError(
            "MINGA_STORAGE is set, perhaps for the old project's bucket; unset it, or put "
            f"[storage] in {folder.settings_file}"
        )
    folder.settings = make_settings(settings, "the settings")
    return settings


async def _load(
    folder: ProjectFolder,
    settings: dict[str, Any],
    contents: Contents,
    members: Members,
    progress: Progress,
) -> None:
    """In one transaction, whose commit is the last step."""
    async with open_engine(folder) as engine, engine.begin() as connection:
        if await connection.scalar(_HAS_PROJECT) and await connection.scalar(
            text("SELECT true FROM project")
        ):
            raise MingaError(
                "the database holds a project already; use a new folder and an empty database"
            )
        (folder.root / _UNFINISHED).touch()
        await migrate_within(connection, contents.revision)
        async with checked_afterwards(connection, list(contents.columns)):
            await _load_members(connection, folder, contents, members, progress)
        await _skip_what_was_lost(connection, contents)
        await migrate_within(connection)
        await connection.execute(text("ANALYZE"))
        write_privately(folder.settings_file, tomli_w.dumps(settings))


async def _load_members(
    connection: Connection,
    folder: ProjectFolder,
    contents: Contents,
    members: Members,
    progress: Progress,
) -> None:
    blobs, driver = blob_store(folder), await driver_of(connection)
    folder.keys.mkdir(mode=0o700, exist_ok=True)
    tables, files = set(), 0
    for member, file in members:
        kind, _, subject = member.name.partition("/")
        if kind == "tables":
            await driver.copy_to_table(
                subject, columns=contents.columns[subject], source=memoryview(file.read())
            )
            tables.add(subject)
            progress("tables", len(tables), len(contents.columns))
        elif kind == "blobs":
            await _load_blob(blobs, subject, file)
            progress("files", files := files + 1, files)
        elif subject.startswith(("keys/", "apps/")) and ".." not in subject.split("/"):
            (path := folder.root / subject).parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=member.mode & 0o700 | 0o600)
            with path.open("wb") as copy:
                shutil.copyfileobj(file, copy)


async def _load_blob(blobs: BlobStore, sha256: str, file: IO[bytes]) -> None:
    """One that was damaged before the backup is left out, and `minga check` names it."""
    path = blobs.temporary_path()
    try:
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        if (blob := blob_of(path)).sha256 == sha256:
            await blobs.keep([Arrival(blob, path)])
    finally:
        path.unlink(missing_ok=True)


async def _skip_what_was_lost(connection: Connection, contents: Contents) -> None:
    for name, last in contents.sequences.items():
        restart = text("SELECT setval(CAST(CAST(:name AS text) AS regclass), :next, false)")
        await connection.execute(
            restart, {"name": name, "next": last + 1 + _IDS_SKIPPED.get(name, 0)}
        )
    first = (project.c.first_attempt + ATTEMPTS_SKIPPED) % (_RESTORES_IN_A_ROUND * ATTEMPTS_SKIPPED)
    await connection.execute(update(project).values(first_attempt=first))
