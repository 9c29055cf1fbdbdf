"""Lets calls that arrive while one transaction runs share the next."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple

from minga.db.engine import brief, is_dead_connection, is_outage
from minga.errors import UnavailableError
from minga.logs import log

MAX_GROUP = 64
MAX_WAITING = 10_000
_TURNS_TO_ARRIVE = 5
"""Of the event loop, from accepting a connection to submitting its call."""


class _Waiting[Call, Answer](NamedTuple):
    key: Hashable
    call: Call
    answer: asyncio.Future[Answer]


class GroupCommit[Call, Answer]:
    """`commit` answers a list of calls, in order, in one transaction. A lone call never waits."""

    def __init__(self, commit: Callable[[list[Call]], Awaitable[list[Answer]]]) -> None:
        self._commit = commit
        self._waiting: list[_Waiting[Call, Answer]] = []
        self._worker: asyncio.Task[None] | None = None

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def submit(self, key: Hashable, call: Call) -> Awaitable[Answer]:
        """Calls with the same key go in separate groups, in order of arrival."""
        if len(self._waiting) >= MAX_WAITING:
            raise UnavailableError("the server is overloaded")
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(key, call, answer))
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        return answer

    async def _gather(self) -> None:
        """Calls that have reached the process get to join, since each group has a fixed cost."""
        count = 0
        while count < len(self._waiting) < MAX_GROUP:
            count = len(self._waiting)
            for _ in range(_TURNS_TO_ARRIVE):
                await asyncio.sleep(0)

    async def _drain(self) -> None:
        while self._waiting:
            await self._gather()
            group: dict[Hashable, _Waiting[Call, Answer]] = {}
            later = []
            for waiting in self._waiting:
                if len(group) < MAX_GROUP and waiting.key not in group:
                    group[waiting.key] = waiting
                else:
                    later.append(waiting)
            self._waiting = later
            await self._run(list(group.values()))

    async def _try(self, calls: list[Call]) -> list[Answer]:
        try:
            return await self._commit(calls)
        except Exception as error:
            if not is_dead_connection(error):
                raise
        return await self._commit(calls)

    async def _run(self, group: list[_Waiting[Call, Answer]]) -> None:
        try:
            answers = await self._try([waiting.call for waiting in group])
        except Exception as error:
            if len(group) > 1 and not is_outage(error):
                log.warning("a group failed; retrying its calls singly", cause=brief(error))
                for waiting in group:
                    await self._run([waiting])
                return
            for waiting in group:
                if not waiting.answer.done():
                    waiting.answer.set_exception(error)
        else:
            for waiting, answer in zip(group, answers, strict=True):
                if not waiting.answer.done():
                    waiting.answer.set_result(answer)
