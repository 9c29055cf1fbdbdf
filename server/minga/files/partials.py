"""Uploads in progress, staged under their wire names so that clients can resume them."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterable

from minga.errors import UnavailableError
from minga.files.blobs import (
    SMALL,
    Arrival,
    Blob,
    BlobStore,
    Digests,
    arrival_at,
    blob_of,
    digest_file,
)
from minga.protocol.upload import UploadHead


def staged_size(store: BlobStore, name: str) -> int:
    try:
        return (store.incoming / name).stat().st_size
    except FileNotFoundError:
        return 0


async def take_in(store: BlobStore, head: UploadHead, chunks: AsyncIterable[bytes]) -> Arrival:
    with store.room_for(head.size - head.offset):
        if head.size > SMALL or head.offset:
            return await _stage(store, head, chunks)
        content = b""
        async for chunk in chunks:
            if len(content := content + chunk) > SMALL:
                break
        _check(blob := blob_of(content), head)
        return Arrival(blob, content)


def _check(blob: Blob, head: UploadHead) -> None:
    if (blob.size, blob.md5) != (head.size, head.md5):
        raise UnavailableError("the data does not match its size and MD5; send it again")


async def _stage(store: BlobStore, head: UploadHead, chunks: AsyncIterable[bytes]) -> Arrival:
    """Add to a partial upload, and hand it over once it is whole and matches its MD5.

    A client that is told the full size calls its file delivered. So the last chunk is never
    written under the staged name, even if the server dies at the worst moment.
    """
    path = store.incoming / head.name
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have moved this very file into the store.
            is_ours = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except BlockingIOError, FileNotFoundError:
            is_ours = False
        if not is_ours:
            raise UnavailableError("another upload of this file is in progress")
        if head.offset > file.tell():
            raise UnavailableError(f"only {file.tell()} bytes are here; ask for the size again")
        file.truncate(head.offset)
        digests = await asyncio.to_thread(digest_file, file) if head.offset else Digests()

        last = b""
        async for chunk in chunks:
            digests.update(chunk)
            if digests.size < head.size:
                file.write(chunk)
                file.flush()
            elif digests.size > head.size:
                break
            else:
                last += chunk
        if digests.size < head.size:
            raise UnavailableError(f"only {digests.size} of {head.size} bytes arrived")
        try:
            _check(blob := digests.blob(), head)
        except UnavailableError:
            path.unlink()
            raise
        whole = path.replace(store.temporary_path())
        file.write(last)
    return arrival_at(whole, blob)
