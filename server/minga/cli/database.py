"""For the few commands that reach the database themselves, and not through the API."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from minga.db.engine import DATABASE_ERRORS, Engine, brief, database_running, open_engine
from minga.errors import MingaError
from minga.project_folder import ProjectFolder


@contextmanager
def explaining_database_errors() -> Iterator[None]:
    try:
        yield
    except DATABASE_ERRORS as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise MingaError(
            f"cannot use the database ({brief(error)}); check database_url, and that PostgreSQL "
            "is running"
        ) from None


def with_database[Result](
    folder: ProjectFolder,
    work: Callable[[Engine], Awaitable[Result]],
    *,
    lookups_only: bool = False,
) -> Result:
    async def run() -> Result:
        async with open_engine(folder, lookups_only=lookups_only) as engine:
            return await work(engine)

    with database_running(folder), explaining_database_errors():
        return asyncio.run(run())
