"""Hands ended jobs to their app's function, script or webhook, at least once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any

from sqlalchemy import Row, text

from minga.apps.hook_settings import Delivery
from minga.db.engine import Connection
from minga.db.locks import Lock
from minga.db.rows import Rows, same
from minga.hooks.process import HookError
from minga.logs import log
from minga.protocol.names import TaskKey
from minga.results import webhooks
from minga.results.facts import NO_TASK, Facts, load_facts
from minga.results.hooked import Turn, Workplace, for_each_app

TURN_SIZE = 100
PARALLEL_POSTS = 8

Send = Callable[[Row[Any], Facts], Awaitable[object]]

_WAITING_APPS = text("""
    SELECT id FROM apps WHERE manifest -> 'delivery' <> 'null'
        AND (SELECT true FROM deliveries WHERE app_id = apps.id AND due_at <= :now LIMIT 1)
""")
_DUE = text(f"""
    SELECT job_id, end_rank, error_bits, tries,
        (SELECT COALESCE(accepted_attempt, {NO_TASK}) FROM jobs WHERE id = job_id) AS attempt
    FROM deliveries WHERE app_id = :app_id AND due_at <= :now ORDER BY due_at LIMIT :limit
""")
_TRIED = Rows("tried", "job_id bigint, end_rank bigint, error text, due_at timestamptz")
# The rank tells this ending from a later one, after a recall.
_IS_TRIED = f"{same('deliveries.job_id', 'tried.job_id')} AND deliveries.end_rank = tried.end_rank"
_SAVE = text(f"""
    WITH tried AS (SELECT * FROM {_TRIED}), delivered AS (
        DELETE FROM deliveries USING tried WHERE {_IS_TRIED} AND tried.error IS NULL
    )
    UPDATE deliveries SET error = tried.error, due_at = tried.due_at, tries = tries + 1
    FROM tried WHERE {_IS_TRIED} AND tried.error IS NOT NULL
""")
_RETRY = text("""
    UPDATE deliveries SET due_at = :now, tries = 0 WHERE app_id = :app_id AND due_at > :now
""")
_DROP = text("DELETE FROM deliveries WHERE app_id = :app_id")


async def deliver_due(place: Workplace, now: datetime) -> int:
    return await for_each_app(place, Lock.DELIVERY, _WAITING_APPS, _deliver_some, now)


async def retry_now(connection: Connection, app_id: int, now: datetime) -> None:
    await connection.execute(_RETRY, {"app_id": app_id, "now": now})


async def drop_undelivered(connection: Connection, app_id: int) -> int:
    return (await connection.execute(_DROP, {"app_id": app_id})).rowcount


async def _deliver_some(turn: Turn) -> int:
    connection, tried = turn.connection, []
    if not (delivery := turn.manifest.delivery):
        return 0
    async with connection.begin():
        # One snapshot, or a recall could come between a job's state and its outputs.
        await connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
        asked = {"app_id": turn.app_id, "now": turn.now, "limit": TURN_SIZE}
        due = (await connection.execute(_DUE, asked)).all()
        keys = [TaskKey(row.job_id, row.attempt) for row in due]
        facts = await load_facts(connection, turn.place.blobs, keys)
    remaining = zip(due, keys, strict=True)

    async def work_through(send: Send) -> None:
        for row, key in remaining:
            error = None
            try:
                await send(row, facts[key])
            except HookError as fault:
                error = str(fault)
                log.warning("a delivery failed", job=facts[key]["name"], cause=error)
            tried.append((row.job_id, row.end_rank, error, turn.retry_at(row.tries)))
            if turn.is_over:
                return

    async with _sender(turn, delivery) as send:
        width = PARALLEL_POSTS if delivery.webhook else 1
        await asyncio.gather(*(work_through(send) for _ in range(width)))
    async with connection.begin():
        await connection.execute(_SAVE, _TRIED.bind(sorted(tried)))
    return len(tried)


@asynccontextmanager
async def _sender(turn: Turn, delivery: Delivery) -> AsyncIterator[Send]:
    async def call(row: Row[Any], facts: Facts) -> None:
        facts["ids"]["error_bits"] = row.error_bits
        await hook.call("deliver", delivery.model_dump(), [facts], delivery.time_limit)

    async def post(row: Row[Any], facts: Facts) -> None:
        message_id, body = f"job-{row.job_id}-{row.end_rank}", _message(turn, row.job_id, facts)
        await webhooks.post(client, url, key, message_id, body, delivery.time_limit)

    if delivery.webhook:
        url, key = (
            str(delivery.webhook),
            webhooks.signing_key(turn.place.secret, turn.manifest.name),
        )
        async with webhooks.client_for(url) as client:
            yield post
    else:
        hook = await turn.hook()
        yield call


def _message(turn: Turn, job_id: int, facts: Facts) -> dict[str, object]:
    folder = f"{turn.place.settings.url}api/outputs/{job_id}"
    outputs = [
        {"name": name, "sha256": sha256, "size": size, "url": f"{folder}/{position}"}
        for name, (position, sha256, size, *_) in facts["outputs"].items()
    ]
    own = {key: facts[key] for key in ("batch", "name", "state", "failure", "args")}
    return {"app": turn.manifest.name, **own, "outputs": outputs}
