"""The two calls that clients make all day: the scheduler and the upload handler.

They are plain ASGI, ahead of FastAPI's router and middleware, which would add a fifth to their
cost. Both always answer 200, since a client reads the body of no other reply.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from tempfile import TemporaryFile

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from minga.db.engine import brief, is_outage
from minga.errors import MingaError, UnavailableError
from minga.files.links import UPLOAD_PATH
from minga.logs import log
from minga.protocol import upload
from minga.protocol.request import MalformedRequestError
from minga.protocol.request_parser import MAX_DOCUMENT_SIZE, MAX_REQUEST_SIZE
from minga.protocol.sections import shortened
from minga.units import GB, KB
from minga.web.services import Services

SCHEDULER_PATH = "scheduler"
STALL_LIMIT = 120
"""Seconds without a byte, after which a connection is given up."""
HELD_IN_MEMORY, MAX_SPOOLED = 256 * KB, 1 * GB


class HotPath:
    def __init__(self, rest: ASGIApp, project_path: str) -> None:
        self._rest = rest
        self._handlers = {
            project_path + SCHEDULER_PATH: _schedule,
            project_path + UPLOAD_PATH: _upload,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._handlers.get(scope.get("path", ""))
        if not handler or scope.get("method") != "POST":
            return await self._rest(scope, receive, send)
        chunks = _body(receive)
        with suppress(ClientDisconnect):
            reply = await handler(scope, chunks)
            # A client that is still sending does not read a reply, and would send it all again.
            await _discard(chunks)
            headers = [(b"content-type", b"text/xml"), (b"content-length", b"%d" % len(reply))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": reply})
        return None


async def _body(receive: Receive) -> AsyncIterator[bytes]:
    while True:
        try:
            async with asyncio.timeout(STALL_LIMIT):
                message = await receive()
        except TimeoutError:
            raise ClientDisconnect from None
        if message["type"] != "http.request":
            raise ClientDisconnect
        yield message.get("body", b"")
        if not message.get("more_body"):
            return


async def _discard(chunks: AsyncIterator[bytes]) -> None:
    size = 0
    async for chunk in chunks:
        size += len(chunk)
        if size > upload.MAX_UPLOAD_SIZE:
            raise ClientDisconnect


async def _schedule(scope: Scope, chunks: AsyncIterator[bytes]) -> bytes:
    services: Services = scope["state"]["services"]
    address, parts, size = (scope.get("client") or [""])[0], [], 0
    async for chunk in chunks:
        parts.append(chunk)
        if (size := size + len(chunk)) > HELD_IN_MEMORY:
            return await _schedule_large(services, address, _prefixed(b"".join(parts), chunks))
    return await services.scheduler.handle(b"".join(parts), address)


async def _schedule_large(services: Services, address: str, chunks: AsyncIterator[bytes]) -> bytes:
    """It waits on disk, so that slow senders hold neither memory nor a turn."""
    try:
        with TemporaryFile(dir=services.blobs.incoming) as spool:
            async for chunk in chunks:
                services.blobs.check_room(len(chunk))
                if spool.tell() + spool.write(chunk) > MAX_SPOOLED:
                    return services.scheduler.too_large()
            size = spool.tell()
            async with services.large_calls:
                spool.seek(0)
                if size <= MAX_REQUEST_SIZE:
                    return await services.scheduler.handle(spool.read(), address)
                start = spool.read(MAX_REQUEST_SIZE // 2)
                spool.seek(size - MAX_DOCUMENT_SIZE)
                if body := shortened(start, spool.read()):
                    return await services.scheduler.handle(body, address, is_shortened=True)
    except UnavailableError, OSError:
        return services.scheduler.not_now()
    return services.scheduler.too_large()


async def _upload(scope: Scope, chunks: AsyncIterator[bytes]) -> bytes:
    services: Services = scope["state"]["services"]
    try:
        head, data = await _upload_head(chunks)
        if isinstance(head, upload.SizeQuery):
            return upload.size_held(await services.uploads.size_held(head.name))
        await services.uploads.receive(head, _prefixed(data, chunks))
        return upload.stored()
    except MalformedRequestError as error:
        return upload.try_again(f"The server could not read the request: {error}.")
    except UnavailableError as error:
        return upload.try_again(f"Not stored yet: {error}.")
    except MingaError as error:
        return upload.refused_for_good(f"Refused: {error}.")
    except ClientDisconnect:
        raise
    except Exception as error:
        (log.warning if is_outage(error) else log.exception)("an upload failed", cause=brief(error))
        return upload.try_again("The server cannot store files just now.")


async def _upload_head(
    chunks: AsyncIterator[bytes],
) -> tuple[upload.SizeQuery | upload.UploadHead, bytes]:
    start = b""
    async for chunk in chunks:
        start += chunk
        if parsed := upload.parse_upload(start):
            return parsed
    raise MalformedRequestError("it was cut short")


async def _prefixed(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk
