"""Notes each day's credit, and forgets what has had its time."""

from datetime import datetime, timedelta

from sqlalchemy import text

from minga.accounts.attempts import COUNTS_FOR
from minga.accounts.output_passes import PASSES_LAST
from minga.db.engine import Connection, allow_any_plan
from minga.db.states import REPORTABLE, sql_list
from minga.figures.history import note_credit

_FORGETTING = {
    "DELETE FROM sessions WHERE expires_at < :then": timedelta(0),
    "DELETE FROM attempts WHERE made_at < :then": COUNTS_FOR,
    """UPDATE volunteers SET signup_network = NULL
    WHERE signup_network IS NOT NULL AND created_at < :then""": timedelta(hours=1),
    """DELETE FROM scale_history old WHERE set_at < :then AND EXISTS (
        SELECT FROM scale_history WHERE version_id = old.version_id
            AND set_at > old.set_at AND set_at < date_trunc('day', old.set_at) + interval '1 day'
    )""": timedelta(days=2),
    "DELETE FROM samples WHERE taken_at < :then": timedelta(days=30),
    "DELETE FROM output_passes WHERE issued_at < :then": PASSES_LAST,
    f"""DELETE FROM old_names WHERE (SELECT imported_at < :then FROM project) AND NOT EXISTS (
        SELECT FROM tasks WHERE (job_id, attempt) = (old_names.job_id, old_names.attempt)
            AND state IN {sql_list(REPORTABLE)}
    )""": timedelta(days=7),
    "DELETE FROM withdrawals WHERE withdrawn_at < :then": timedelta(days=60),
    "DELETE FROM audit WHERE created_at < :then": timedelta(days=366),
    # A batch at a time, so that no report shows a part of one.
    """DELETE FROM tallies WHERE batch_id = ANY(ARRAY(
        SELECT batch_id FROM tallies WHERE batch_id IN (SELECT id FROM batches WHERE purged = total)
        GROUP BY batch_id HAVING max(updated_at) < :then
    ))""": timedelta(days=366),
}


async def keep_history(connection: Connection, now: datetime) -> int:
    """Return how many rows changed."""
    await allow_any_plan(connection)
    count = await note_credit(connection, now)
    for statement, age in _FORGETTING.items():
        count += (await connection.execute(text(statement), {"then": now - age})).rowcount
    return count
