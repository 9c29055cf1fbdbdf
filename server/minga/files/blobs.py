"""Immutable files on disk, addressed by SHA-256."""

import asyncio
import hashlib
import os
import secrets
from collections.abc import AsyncIterable, Iterable
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from minga.errors import MingaError
from minga.units import MB


class Blob(NamedTuple):
    sha256: str
    md5: str
    size: int


class Arrival(NamedTuple):
    """A whole file that waits outside the store."""

    blob: Blob
    path: Path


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
    def __init__(self, root: Path) -> None:
        self._blobs = root / "blobs"
        self.incoming = root / "incoming"
        root.mkdir(mode=0o700, exist_ok=True)
        for folder in (self._blobs, self.incoming):
            folder.mkdir(exist_ok=True)

    def path(self, sha256: str) -> Path:
        return self._blobs / sha256[:2] / sha256

    def temporary_path(self) -> Path:
        return self.incoming / f"{secrets.token_hex(16)}.tmp"

    async def receive(self, sha256: str, chunks: AsyncIterable[bytes]) -> Blob:
        """Store a stream, if it has the digest that its sender gave."""
        path, digests = self.temporary_path(), Digests()
        try:
            with path.open("wb") as file:
                async for chunk in chunks:
                    digests.update(chunk)
                    file.write(chunk)
            blob = digests.blob()
            if blob.sha256 != sha256:
                raise MingaError("the file changed while it was being sent; send it again")
            await self.keep([Arrival(blob, path)])
        finally:
            path.unlink(missing_ok=True)
        return blob

    async def keep(self, arrivals: Iterable[Arrival]) -> None:
        """Move files into the store. They survive a power cut once this returns."""
        await asyncio.to_thread(self._keep, arrivals)

    def _keep(self, arrivals: Iterable[Arrival]) -> None:
        folders = {self._blobs}
        for blob, source in arrivals:
            target = self.path(blob.sha256)
            folders.add(target.parent)
            # The source is gone if an earlier try moved it and then failed to commit.
            if source.exists():
                _sync(source)
                target.parent.mkdir(exist_ok=True)
                source.replace(target)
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
    with content.open("rb") if isinstance(content, Path) else BytesIO(content) as file:
        return digest_file(file).blob()
