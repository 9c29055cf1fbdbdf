"""A volunteer's consent to being listed by statistics sites."""

from datetime import datetime

from sqlalchemy import text

from minga.db.engine import Connection

_OWN = """
    SELECT 'user' AS kind, id, md5(cpid || email) AS cpid FROM volunteers WHERE id = :id
    UNION ALL SELECT 'host', hosts.id, md5(hosts.cpid || email)
    FROM hosts JOIN volunteers ON volunteers.id = volunteer_id WHERE volunteer_id = :id
"""
_SET = text("""
    UPDATE volunteers SET exported_since = :since
    WHERE id = :id AND (exported_since IS NULL) <> (CAST(:since AS timestamptz) IS NULL)
""")
# Only what has earned credit was ever exported.
_WITHDRAW = text(f"""
    INSERT INTO withdrawals SELECT *, :now FROM ({_OWN}) own WHERE EXISTS (
        SELECT FROM credit_totals WHERE id = own.id AND total > 0
            AND owner = CAST(replace(kind, 'user', 'volunteer') AS credit_owner)
    ) ON CONFLICT (kind, id) DO UPDATE SET cpid = excluded.cpid, withdrawn_at = :now
""")
_RETURN = text(f"DELETE FROM withdrawals WHERE (kind, id) IN (SELECT kind, id FROM ({_OWN}) own)")


async def set_exported(
    connection: Connection, volunteer_id: int, now: datetime, *, is_exported: bool
) -> None:
    who = {"id": volunteer_id}
    if (await connection.execute(_SET, who | {"since": now if is_exported else None})).rowcount:
        await connection.execute(_RETURN if is_exported else _WITHDRAW, who | {"now": now})
