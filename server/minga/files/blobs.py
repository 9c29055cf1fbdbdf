"""Immutable files on disk, addressed by SHA-256."""

import asyncio
import hashlib
import os
import secrets
import shutil
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from minga.errors import MingaError, UnavailableError
from minga.units import DAY, KB, MB

SMALL = 16 * KB
"""A file up to this size is kept in the database."""
MAX_URL = 1000
ABANDONED_AFTER = 2 * DAY


class Blob(NamedTuple):
    sha256: str
    md5: str
    size: int
    url: str = ""
    """Of a remote input, whose `sha256` is only a key."""


class Arrival(NamedTuple):
    """A whole file that waits outside the store: in memory, if it is small."""

    blob: Blob
    held: Path | bytes

    def discard(self) -> None:
        if isinstance(self.held, Path):
            self.held.unlink(missing_ok=True)


def arrival_at(path: Path, blob: Blob) -> Arrival:
    if blob.size > SMALL:
        return Arrival(blob, path)
    content = path.read_bytes()
    path.unlink()
    return Arrival(blob, content)


class Digests:
    """A file's digests, taken as it passes. Clients check MD5, and Minga relies on SHA-256."""

    def __init__(self) -> None:
        self._sha256 = hashlib.sha256()
        self._md5 = hashlib.md5(usedforsecurity=False)
        self.size = 0

    def update(self, chunk: bytes) -> None:
        self._sha256.update(chunk)
        self._md5.update(chunk)
        self.size += len(chunk)

    def blob(self) -> Blob:
        return Blob(self._sha256.hexdigest(), self._md5.hexdigest(), self.size)


class BlobStore:
    FOLDER = "blobs"

    def __init__(self, root: Path, min_free: float = 0) -> None:
        self._min_free = min_free
        self._promised = 0
        self._blobs = root / self.FOLDER
        self.incoming = root / "incoming"
        self._statistics = root / "stats"
        root.mkdir(mode=0o700, exist_ok=True)
        for folder in (self._blobs, self.incoming, self._statistics):
            folder.mkdir(exist_ok=True)

    def path(self, sha256: str) -> Path:
        return self._blobs / sha256[:2] / sha256

    async def place_of(self, sha256: str, content: bytes | None) -> Path | bytes:
        """Of a file whose row in the database has that content. A path may lead nowhere."""
        return self.path(sha256) if content is None else content

    @asynccontextmanager
    async def original(self, sha256: str) -> AsyncIterator[Path]:
        """The stored file itself, never a cached copy, for those who read each file once."""
        yield self.path(sha256)

    def address_of(self, sha256: str) -> str:
        """For people."""
        return str(self.path(sha256))

    async def has(self, sha256: str) -> bool:
        return self.path(sha256).is_file()

    async def publish_statistics(self, name: str, path: Path) -> None:
        path.replace(self._statistics / name)

    async def statistics_file(self, name: str) -> Path:
        return self._statistics / name

    async def send_ahead(self, arrival: Arrival) -> None:
        """Do the slow part of `keep` before a transaction begins. On a disk there is none."""

    def temporary_path(self) -> Path:
        return self.incoming / f"{secrets.token_hex(16)}.tmp"

    def arrival_of(self, content: bytes) -> Arrival:
        if len(content) <= SMALL:
            return Arrival(blob_of(content), content)
        (path := self.temporary_path()).write_bytes(content)
        return Arrival(blob_of(content), path)

    def arrival_from(self, file: BinaryIO) -> Arrival:
        if len(start := file.read(SMALL + 1)) <= SMALL:
            return Arrival(blob_of(start), start)
        self.check_room(file.seek(0, os.SEEK_END))
        file.seek(0)
        with (path := self.temporary_path()).open("wb") as copy:
            shutil.copyfileobj(file, copy)
        return Arrival(blob_of(path), path)

    def spare_room(self) -> float:
        return shutil.disk_usage(self.incoming).free - self._promised - self._min_free

    def check_room(self, size: int = 0) -> None:
        if size > self.spare_room():
            raise UnavailableError("the server's disk is full; its admin must free some space")

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Refuse a file before it is sent, if it and those on their way would fill the disk."""
        self.check_room(size)
        self._promised += size
        try:
            yield
        finally:
            self._promised -= size

    @asynccontextmanager
    async def receiving(
        self, sha256: str | None, chunks: AsyncIterable[bytes]
    ) -> AsyncIterator[Arrival]:
        """Take in a stream, if it has any digest that its sender gave."""
        path, digests = self.temporary_path(), Digests()
        try:
            with path.open("wb") as file:
                async for chunk in chunks:
                    self.check_room(len(chunk))
                    digests.update(chunk)
                    file.write(chunk)
            blob = digests.blob()
            if sha256 not in (None, blob.sha256):
                raise MingaError("the file changed while it was being sent; send it again")
            yield arrival_at(path, blob)
        finally:
            path.unlink(missing_ok=True)

    async def remove(self, digests: Iterable[str]) -> None:
        def remove() -> None:
            for sha256 in digests:
                self.path(sha256).unlink(missing_ok=True)

        await asyncio.to_thread(remove)

    def sweep_incoming(self, now: float) -> int:
        """Delete what uploads and killed processes have left. Return how many things went."""
        swept = 0
        for path in self.incoming.iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < now - ABANDONED_AFTER:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
                    swept += 1
        return swept

    async def keep(self, arrivals: Iterable[Arrival]) -> None:
        """Move the large ones into the store. They survive a power cut once this returns."""
        if large := [(held, self.path(b.sha256)) for b, held in arrivals if isinstance(held, Path)]:
            await asyncio.to_thread(self._move_in, large)

    def _move_in(self, moves: Iterable[tuple[Path, Path]]) -> None:
        folders = {self._blobs}
        for source, target in moves:
            folders.add(target.parent)
            # The source is gone if an earlier try moved it and then failed to commit.
            if source.exists():
                _sync(source)
                target.parent.mkdir(exist_ok=True)
                source.replace(target)
            elif not target.exists():
                raise UnavailableError("the file was lost on its way; send it again")
        for folder in folders:
            _sync(folder)


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def digest_file(file: BinaryIO) -> Digests:
    digests = Digests()
    file.seek(0)
    while chunk := file.read(MB):
        digests.update(chunk)
    return digests


def blob_of(content: Path | bytes) -> Blob:
    if isinstance(content, Path):
        with content.open("rb") as file:
            return digest_file(file).blob()
    digests = Digests()
    digests.update(content)
    return digests.blob()
