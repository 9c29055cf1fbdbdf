"""For filling empty tables with many rows that bring their own ids."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy import Table, text

from minga.db.engine import Connection

_THOSE = "ANY(CAST(CAST(:tables AS text[]) AS regclass[]))"
_REBUILT = text(f"""
    SELECT format('DROP INDEX %s', CAST(indexrelid AS regclass)), pg_get_indexdef(indexrelid)
    FROM pg_index WHERE indrelid = {_THOSE} AND NOT indisunique
    UNION ALL
    SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', CAST(conrelid AS regclass), conname),
        format('ALTER TABLE %s ADD CONSTRAINT %I %s', CAST(conrelid AS regclass), conname,
            pg_get_constraintdef(oid))
    FROM pg_constraint WHERE conrelid = {_THOSE} AND contype = 'f'
""")


@asynccontextmanager
async def checked_afterwards(connection: Connection, tables: list[str]) -> AsyncIterator[None]:
    """Their foreign keys and plain indexes are made again at the end, which is much quicker."""
    changes = (await connection.execute(_REBUILT, {"tables": tables})).all()
    for drop, _ in changes:
        await connection.exec_driver_sql(drop)
    yield
    await connection.execute(text("SET LOCAL maintenance_work_mem = '256MB'"))
    for _, make in changes:
        await connection.exec_driver_sql(make)


async def restart_ids(connection: Connection, *tables: Table, least: int = 0) -> None:
    """After rows have been written with ids of their own, so that new rows get higher ones."""
    for name in (table.name for table in tables):
        sequence, last = f"pg_get_serial_sequence('{name}', 'id')", f"greatest(max(id), {least})"
        await connection.execute(text(f"SELECT setval({sequence}, {last} + 1, false) FROM {name}"))
