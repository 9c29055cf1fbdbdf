"""Files in S3-compatible storage."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from minga.db.engine import brief
from minga.errors import UnavailableError
from minga.logs import log
from minga.settings import Storage
from minga.units import MB

_ANSWER_WITHIN = 5
"""Small uploads wait behind this question, when they commit with a large one."""
_REMOVE_WITHIN = 30


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (BaseError, TimeoutError) as error:
        # Clients are told this error's text, so the cause goes only to the log.
        log.warning("the storage did not answer", cause=brief(error))
        raise UnavailableError("the server's storage is unavailable; see its log") from None


class Bucket:
    def __init__(self, storage: Storage) -> None:
        self.cache_size = storage.cache_size
        self._store = S3Store.from_url(
            storage.url,
            config={
                "region": storage.region,
                "access_key_id": storage.access_key,
                "secret_access_key": storage.secret_key.get_secret_value(),
                **({"endpoint": storage.endpoint} if storage.endpoint else {}),
            },
            client_options={
                "allow_http": True,
                "connect_timeout": timedelta(seconds=5),
                "read_timeout": timedelta(seconds=60),
                "timeout": timedelta(hours=6),
            },
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
        )

    async def put(self, key: str, path: Path) -> None:
        with _reaching():
            await self._store.put_async(key, path, chunk_size=8 * MB, max_concurrency=2)

    async def changed_at(self, key: str) -> float | None:
        """None if there is no such file."""
        with _reaching(), suppress(FileNotFoundError):
            async with asyncio.timeout(_ANSWER_WITHIN):
                return (await self._store.head_async(key))["last_modified"].timestamp()
        return None

    async def get(self, key: str, path: Path) -> bool:
        """False if there is no such file."""
        with _reaching(), suppress(FileNotFoundError):
            found = await self._store.get_async(key)
            with path.open("wb") as file:
                async for chunk in found.stream(MB):
                    file.write(chunk)
            return True
        return False

    async def remove(self, keys: Sequence[str]) -> None:
        with _reaching():
            async with asyncio.timeout(_REMOVE_WITHIN):
                await self._store.delete_async(keys)
