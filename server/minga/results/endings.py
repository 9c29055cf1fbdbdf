"""Marks jobs as ended, and counts them in their batches."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from minga.db.engine import Connection
from minga.db.rows import Rows, same
from minga.db.states import JobState
from minga.results.lifecycle import Decision


class Ending(NamedTuple):
    job_id: int
    batch_id: int
    decision: Decision
    time_expected: float
    time_taken: float
    delivered_by: int | None
    """The job's app, if that has a delivery."""


_COUNTS = Rows("ended", "id integer, done bigint, failed bigint, expected float8, taken float8")
_COUNT = text(f"""
    UPDATE batches SET done = batches.done + ended.done, failed = batches.failed + ended.failed,
        last_rank = last_rank + ended.done + ended.failed,
        time_expected = time_expected + expected, time_taken = time_taken + taken
    FROM {_COUNTS} WHERE {same("batches.id", "ended.id")}
    RETURNING batches.id, last_rank
""")
_ENDINGS = Rows(
    "ending",
    """id bigint, state job_state, attempt smallint, failure text, rank bigint, app_id integer,
    error_bits smallint""",
)
_END = text(f"""
    WITH ending AS (SELECT * FROM {_ENDINGS}), undelivered AS (
        INSERT INTO deliveries (job_id, end_rank, error_bits, app_id, due_at)
        SELECT id, rank, error_bits, app_id, :now FROM ending WHERE app_id IS NOT NULL
    )
    UPDATE jobs SET state = ending.state, accepted_attempt = ending.attempt,
        failure = ending.failure, end_rank = ending.rank, ended_at = :now
    FROM ending WHERE {same("jobs.id", "ending.id")}
""")


async def end_jobs(connection: Connection, endings: Sequence[Ending], now: datetime) -> None:
    """Ranks are handed out under the batch's lock, so a reader that follows them misses no job."""
    totals: dict[int, list[float]] = {}
    for _, batch_id, decision, expected, taken, _ in endings:
        is_done = decision.state == JobState.DONE
        sums = totals.get(batch_id, [0, 0, 0, 0])
        added = (is_done, not is_done, expected, taken)
        totals[batch_id] = [total + more for total, more in zip(sums, added, strict=True)]
    counts = _COUNTS.bind((batch_id, *totals[batch_id]) for batch_id in sorted(totals))
    ranks = {row.id: row.last_rank for row in await connection.execute(_COUNT, counts)}
    rows = []
    for job_id, batch_id, decision, _, _, app_id in reversed(endings):
        outcome = decision.state, decision.accepted_attempt, decision.failure
        rows.append((job_id, *outcome, ranks[batch_id], app_id, decision.failure_kind or 0))
        ranks[batch_id] -= 1
    await connection.execute(_END, _ENDINGS.bind(rows) | {"now": now})
