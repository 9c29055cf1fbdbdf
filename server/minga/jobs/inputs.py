"""Counts each batch's uses of input files, so that none is deleted while a job needs it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.rows import Rows, same

_USES = Rows("used", "file_id bigint, uses bigint")
_USE = text(f"""
    INSERT INTO inputs (batch_id, {_USES.columns}) SELECT :batch_id, * FROM {_USES}
    ON CONFLICT (file_id, batch_id) DO UPDATE SET uses = inputs.uses + excluded.uses
""")
_IS_USED = f"{same('inputs.file_id', 'used.file_id')} AND batch_id = :batch_id"
_RELEASE = text(f"""
    WITH used AS (SELECT * FROM {_USES}), fewer AS (
        UPDATE inputs SET uses = inputs.uses - used.uses FROM used
        WHERE {_IS_USED} AND inputs.uses > used.uses
    )
    DELETE FROM inputs USING used WHERE {_IS_USED} AND inputs.uses <= used.uses
    RETURNING inputs.file_id
""")


async def use_inputs(
    connection: Connection, batch_id: int, uses: Iterable[tuple[int, int]]
) -> None:
    """Each is a file's id and a count. The caller holds the batch's submission lock."""
    await connection.execute(_USE, _USES.bind(uses) | {"batch_id": batch_id})


async def release_inputs(
    connection: Connection, batch_id: int, of_jobs: Iterable[Sequence[int]]
) -> Sequence[int]:
    """Return the files that the batch no longer uses. The caller holds the same lock."""
    uses = _USES.bind(Counter(file for files in of_jobs for file in files).items())
    return (await connection.scalars(_RELEASE, uses | {"batch_id": batch_id})).all()
