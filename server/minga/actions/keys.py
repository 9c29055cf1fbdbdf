"""The server's side of replacing the code-signing key."""

from sqlalchemy import select, text, update

from minga.apps.rotation import Rotation, Signed, endorsed_text
from minga.apps.signing import is_signed
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.rows import Rows
from minga.db.tables import files, project, version_files
from minga.errors import MingaError

_SIGNATURES = Rows("new", "md5 text, signature text")
_SIGN_AGAIN = text(f"""
    UPDATE version_files SET signature = new.signature FROM files, {_SIGNATURES}
    WHERE files.id = file_id AND files.md5 = new.md5
""")


async def signed_files(connection: Connection) -> Signed:
    key = (await connection.execute(select(project.c.code_sign_key))).scalar_one()
    rows = await connection.execute(select(files.c.md5, version_files.c.signature).join(files))
    return Signed(key=key, signatures=dict(rows.all()))


async def rotate_key(connection: Connection, new: Rotation) -> None:
    retired = (
        await connection.execute(select(project.c.retired_keys).with_for_update())
    ).scalar_one()
    old = await signed_files(connection)
    if not is_signed(old.key, endorsed_text(new.key), new.endorsement):
        raise MingaError("the new key is not signed by the present one")
    if new.key in (old.key, *(key for key, _ in retired)):
        raise MingaError("the project has had that key before; make a new one")
    if old.signatures.keys() != new.signatures.keys():
        raise MingaError("a version was published meanwhile; rotate the key again")
    if not all(is_signed(new.key, *pair) for pair in new.signatures.items()):
        raise MingaError("not every file is signed with the new key")
    await connection.execute(_SIGN_AGAIN, _SIGNATURES.bind(new.signatures.items()))
    retired.append([old.key, new.endorsement])
    await connection.execute(update(project).values(code_sign_key=new.key, retired_keys=retired))
    await announce_change(connection)
