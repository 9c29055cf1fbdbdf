"""Chooses a project's blob store: its own folder, or a bucket with a cache on each node."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from minga.errors import UnavailableError
from minga.files.blobs import Arrival, BlobStore
from minga.project_folder import ProjectFolder
from minga.units import MINUTE

if TYPE_CHECKING:
    from minga.files.bucket import Bucket

TRIM_EVERY = MINUTE
IN_USE_FOR = 10 * MINUTE
"""After a cached file is asked for, whoever asked has this long to open it."""


def blob_store(folder: ProjectFolder) -> BlobStore:
    if not (storage := folder.settings.storage):
        return BlobStore(folder.files, folder.settings.min_free_disk)
    from minga.files.bucket import Bucket

    return BucketStore(folder.files, folder.settings.min_free_disk, Bucket(storage))


def _key(sha256: str) -> str:
    """As in a project's folder, so that one can be copied to a bucket."""
    return f"blobs/{sha256[:2]}/{sha256}"


class BucketStore(BlobStore):
    FOLDER = "cache"

    def __init__(self, root: Path, min_free: float, bucket: Bucket) -> None:
        super().__init__(root, min_free)
        self._bucket = bucket
        self._fetching: dict[Path, asyncio.Task[None]] = {}
        self._trimmed_at = 0.0

    async def place_of(self, sha256: str, content: bytes | None) -> Path | bytes:
        if content is not None:
            return content
        try:
            os.utime(self.path(sha256))
        except FileNotFoundError:
            await self._fetch(_key(sha256), self.path(sha256))
        return self.path(sha256)

    async def _fetch(self, key: str, path: Path) -> None:
        """Once, however many ask."""

        async def fetch() -> None:
            async with self._downloaded(key) as copy:
                # After the check for room, whose deeper trim this one would put off.
                self._trim_soon()
                if copy.exists():
                    await asyncio.to_thread(self._move_in, [(copy, path)])

        if path not in self._fetching:
            self._fetching[path] = asyncio.create_task(fetch())
            self._fetching[path].add_done_callback(lambda _: self._fetching.pop(path))
        await asyncio.shield(self._fetching[path])

    @asynccontextmanager
    async def _downloaded(self, key: str) -> AsyncIterator[Path]:
        self.check_room()
        copy = self.temporary_path()
        try:
            await self._bucket.get(key, copy)
            yield copy
        finally:
            copy.unlink(missing_ok=True)

    @asynccontextmanager
    async def original(self, sha256: str) -> AsyncIterator[Path]:
        async with self._downloaded(_key(sha256)) as copy:
            yield copy

    def check_room(self, size: int = 0) -> None:
        """The cache gives way to what the disk is needed for, in time for the sender's next try."""
        try:
            super().check_room(size)
        except UnavailableError:
            self._trim_soon(size + self._min_free - self.spare_room())
            raise

    def _trim_soon(self, at_least: float = 0) -> None:
        if time.monotonic() > self._trimmed_at + TRIM_EVERY:
            self._trimmed_at = time.monotonic()
            threading.Thread(target=self._trim, args=[at_least], daemon=True).start()

    def _trim(self, at_least: float) -> None:
        with suppress(FileNotFoundError):
            held = [(s.st_mtime, s.st_size, p) for p in self._blobs.glob("*/*") for s in [p.stat()]]
            excess = max(at_least, sum(size for _, size, _ in held) - self._bucket.cache_size)
            for used_at, size, path in sorted(held):
                if excess > 0 and used_at < time.time() - IN_USE_FOR:
                    path.unlink(missing_ok=True)
                    excess -= size

    def address_of(self, sha256: str) -> str:
        return f"{_key(sha256)}, in the bucket"

    async def has(self, sha256: str) -> bool:
        return await self._bucket.changed_at(_key(sha256)) is not None

    async def send_ahead(self, arrival: Arrival) -> None:
        blob, held = arrival
        if isinstance(held, Path) and not await self.has(blob.sha256):
            # It is in the cache if an earlier try moved it and then failed to commit.
            await self._bucket.put(
                _key(blob.sha256), held if held.exists() else self.path(blob.sha256)
            )

    async def keep(self, arrivals: Iterable[Arrival]) -> None:
        self._trim_soon()
        for arrival in (arrivals := list(arrivals)):
            await self.send_ahead(arrival)
        await super().keep(arrivals)

    async def remove(self, digests: Iterable[str]) -> None:
        digests = list(digests)
        await self._bucket.remove(list(map(_key, digests)))
        await super().remove(digests)

    async def publish_statistics(self, name: str, path: Path) -> None:
        await self._bucket.put(f"stats/{name}", path)

    async def statistics_file(self, name: str) -> Path:
        path, changed_at = self._statistics / name, await self._bucket.changed_at(f"stats/{name}")
        if changed_at and not (path.exists() and path.stat().st_mtime == changed_at):
            await self._fetch(f"stats/{name}", path)
            os.utime(path, (changed_at, changed_at))
        return path
