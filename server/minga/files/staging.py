"""The names by which BOINC's tools refer to input files. A name never changes its content."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.rows import Rows
from minga.errors import MingaError, NotFoundError
from minga.files import store

STAGED_FOR = timedelta(days=366)
"""How long one waits for its first job. It then lasts as long as its jobs do."""
ADMINS = 0

_NAMED = Rows("named", "name text, file_id bigint")
_STAGE = text(f"""
    INSERT INTO staged_files (owner_id, {_NAMED.columns}, is_public)
    SELECT :owner, *, :is_public FROM {_NAMED} ORDER BY name ON CONFLICT DO NOTHING
""")
_FIND = text("""
    SELECT name, file.* FROM staged_files,
        LATERAL (SELECT id, sha256 FROM files WHERE id = file_id LIMIT 1) file
    WHERE owner_id = :owner AND name = ANY(:names)
""")
_KEEP = text("""
    UPDATE staged_files SET is_kept = true
    WHERE owner_id = :owner AND name = ANY(:names) AND NOT is_kept
""")
_REMOVE = text("""
    DELETE FROM staged_files WHERE owner_id = :owner AND name = :name RETURNING file_id
""")
_PUBLIC = text(f"""
    SELECT sha256 FROM staged_files JOIN files ON id = file_id
    WHERE owner_id = {ADMINS} AND name = :name AND is_public
""")


async def stage(
    connection: Connection,
    owner: int | None,
    digests: Mapping[str, str],
    now: datetime,
    *,
    is_public: bool = False,
) -> None:
    """Give files that the server has their names. The owner is None for admins."""
    found = await store.require(connection, set(digests.values()), owner)
    named = _NAMED.bind((name, found[sha256][0]) for name, sha256 in digests.items())
    await connection.execute(_STAGE, named | {"owner": owner or ADMINS, "is_public": is_public})
    for name, (_, sha256) in (await find_staged(connection, owner, digests)).items():
        if sha256 != digests[name]:
            raise MingaError(f"{name!r} is staged already with other content; use another name")
    await store.loosen(connection, [file_id for file_id, _ in found.values()], now + STAGED_FOR)


async def find_staged(
    connection: Connection, owner: int | None, names: Collection[str]
) -> dict[str, tuple[int, str]]:
    """The id and SHA-256 of those that are staged."""
    rows = await connection.execute(_FIND, {"owner": owner or ADMINS, "names": list(names)})
    return {name: (file_id, sha256) for name, file_id, sha256 in rows}


async def keep_staged(connection: Connection, owner: int | None, names: Collection[str]) -> None:
    """Until they are removed by name."""
    await connection.execute(_KEEP, {"owner": owner or ADMINS, "names": list(names)})


async def unstage(connection: Connection, owner: int | None, name: str, now: datetime) -> None:
    """Jobs that have the file keep it."""
    if not (file_id := await connection.scalar(_REMOVE, {"owner": owner or ADMINS, "name": name})):
        raise NotFoundError(f"no file is staged as {name!r}")
    await store.claim(connection, [file_id])
    await store.loosen(connection, [file_id], now)


async def public_file(connection: Connection, name: str) -> str | None:
    sha256: str | None = await connection.scalar(_PUBLIC, {"name": name})
    return sha256
