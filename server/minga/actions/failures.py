"""What has gone wrong in a batch, grouped by cause."""

import re
from collections import Counter
from typing import Any

from sqlalchemy import Row, text

from minga.db.engine import Connection
from minga.db.states import BLAMED, SOME_OPEN, TaskState, sql_list
from minga.jobs.views import FailureGroup, Failures
from minga.results.causes import cause_of

MAX_GROUPS = 20
SAMPLE = 500
_MAX_TOLD_APART = 1000
_WITHOUT_A_REPORT = {
    TaskState.TIMED_OUT: "the host missed the deadline",
    TaskState.INVALID: "it disagreed with the accepted result",
}
_NUMBER = re.compile(r"\d+")

_OF_THE_BATCH = "SELECT * FROM jobs WHERE batch_id = :id"
_RECENT = f"""
    ({_OF_THE_BATCH} AND state = 'failed' ORDER BY end_rank DESC LIMIT {SAMPLE})
    UNION ALL (
        SELECT * FROM ({_OF_THE_BATCH} AND end_rank > 0 ORDER BY end_rank DESC LIMIT {SAMPLE}) ended
        WHERE state <> 'failed'
    ) UNION ALL ({_OF_THE_BATCH} AND {SOME_OPEN} LIMIT {SAMPLE})
"""
_JOBS = f"""
    SELECT failure, count(*), min(name) FROM ({{}}) jobs WHERE state = 'failed'
    GROUP BY failure ORDER BY 2 DESC LIMIT {MAX_GROUPS}
"""
_TASKS = f"""
    SELECT name, tasks.state, exit_status, right(stderr, 2000) AS stderr, objection
    FROM ({{}}) jobs JOIN tasks ON job_id = id WHERE tasks.state IN {sql_list(BLAMED)}
"""


async def failures(connection: Connection, batch: Row[Any], *, is_sample: bool = False) -> Failures:
    """Tasks with one cause are told apart by the last line that they printed, numbers aside.

    A sample is of the jobs that failed last, those that ended last, and some that are open.
    """
    of_jobs, of_tasks = (
        text(query.format(_RECENT if is_sample else _OF_THE_BATCH)) for query in (_JOBS, _TASKS)
    )
    counts: Counter[tuple[str, str]] = Counter()
    samples: dict[tuple[str, str], FailureGroup] = {}
    async for rows in (await connection.stream(of_tasks, {"id": batch.id})).partitions(1000):
        for name, state, exit_status, stderr, objection in rows:
            cause = cause_of(state, exit_status, stderr, objection, batch.outputs)
            shown = (stderr or "").rstrip() if cause else ""
            cause = cause or _WITHOUT_A_REPORT[state]
            key = (
                _NUMBER.sub("", cause) if objection else cause,
                _NUMBER.sub("", shown.rpartition("\n")[2]),
            )
            if key not in samples and len(samples) >= _MAX_TOLD_APART:
                key = "", ""
                cause = "other causes"
            counts[key] += 1
            if key not in samples:
                samples[key] = FailureGroup(cause=cause, count=0, example=name, stderr=shown)
    jobs = await connection.execute(of_jobs, {"id": batch.id})
    commonest = counts.most_common(MAX_GROUPS)
    return Failures(
        jobs=[FailureGroup(cause=cause, count=count, example=name) for cause, count, name in jobs],
        tasks=[samples[key].model_copy(update={"count": count}) for key, count in commonest],
        other_tasks=counts.total() - sum(count for _, count in commonest),
    )
