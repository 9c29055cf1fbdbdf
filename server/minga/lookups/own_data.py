"""All that the project holds about one volunteer, as JSON, a piece at a time."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

import orjson
from sqlalchemy import Row

from minga.db.engine import Engine
from minga.figures.history import credit_over_time
from minga.lookups import earners, tasks

_ACCOUNT = (
    *("id", "email", "name", "cpid", "country", "url", "team", "venue", "shows_hosts"),
    *("created_at", "accepted_terms_at", "exported_since", "signup_network", "credit", "recent"),
)
_HOST = (
    *("id", "cpid", "profile", "venue", "created_at", "seen_at", "on_frac", "active_frac"),
    *("gpu_active_frac", "usable_disk", "credit", "recent"),
)
_PAGE = 200


def _opened(row: Row[Any], columns: tuple[str, ...], **more: object) -> bytes:
    """An object that lacks its closing brace."""
    return orjson.dumps({name: getattr(row, name) for name in columns} | more)[:-1]


async def own_data(engine: Engine, volunteer_id: int, now: datetime) -> AsyncIterator[bytes]:
    """No connection is held while a piece is sent."""
    async with engine.connect() as connection:
        who = await earners.one(connection, "volunteer", volunteer_id)
        history = await credit_over_time(connection, "volunteer", who, now)
    stored = {
        key: orjson.Fragment(getattr(who, key) or "{}") for key in ("preferences", "computing")
    }
    yield _opened(who, _ACCOUNT, credit_over_time=history, **stored) + b',"hosts":['
    before, comma = 2**31 - 1, b""
    while True:
        async with engine.connect() as connection:
            hosts = await earners.hosts_of(connection, volunteer_id, before, _PAGE)
        if not hosts:
            break
        for host in hosts:
            yield comma + b"\n" + _opened(host, _HOST) + b',"tasks":['
            async for piece in _tasks(engine, host.id):
                yield piece
            yield b"]}"
            before, comma = host.id, b","
    yield b"]}\n"


async def _tasks(engine: Engine, host_id: int) -> AsyncIterator[bytes]:
    before = ""
    while True:
        async with engine.connect() as connection:
            page = await tasks.tasks_of(connection, [host_id], before, _PAGE, with_logs=True)
        if not page:
            return
        comma, before = b"," * bool(before), [task.pop("cursor") for task in page][-1]
        yield comma + orjson.dumps(page)[1:-1]
