"""Bare HTTP on loopback. One core must outrun the server, so a library's overhead would show."""

import asyncio
import gzip
import ipaddress
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

RPC_TIMEOUT = 30.0


class LoadError(Exception):
    """One exchange failed. The message is the key it is counted under."""


class Endpoint(NamedTuple):
    family: socket.AddressFamily
    address: tuple[str, int]
    head: bytes  # The request target and fixed headers.


_endpoints: dict[str, Endpoint] = {}


def endpoint(url: str) -> Endpoint:
    """Parse a URL. Anything but plain HTTP on loopback ends the run; no name is resolved."""
    if url not in _endpoints:
        try:
            parts = urlsplit(url)
            name = parts.hostname or ""
            ip = ipaddress.ip_address("127.0.0.1" if name == "localhost" else name)
            port = parts.port or 80
        except ValueError:
            raise SystemExit(f"refusing {url!r}: not a loopback URL") from None
        if parts.scheme != "http" or not ip.is_loopback:
            raise SystemExit(f"refusing {url!r}: only http:// on loopback is allowed")
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        head = (
            f"{target} HTTP/1.1\r\nHost: {parts.netloc}\r\n"
            "User-Agent: BOINC client (x86_64-pc-linux-gnu 7.20.5)\r\n"
            "Accept: */*\r\nAccept-Encoding: gzip\r\nConnection: close\r\n"
        )
        family = socket.AF_INET if ip.version == 4 else socket.AF_INET6
        _endpoints[url] = Endpoint(family, (str(ip), port), head.encode())
    return _endpoints[url]


def response_body(raw: bytes) -> bytes:
    head, _, body = raw.partition(b"\r\n\r\n")
    if head[9:12] != b"200":
        raise LoadError(f"HTTP {head[9:12].decode('latin-1') or 'reply missing'}")
    head = head.lower()
    try:
        if b"transfer-encoding: chunked" in head:
            chunks, at = [], 0
            while size := int(body[at : (end := body.index(b"\r\n", at))], 16):
                chunks.append(body[end + 2 : end + 2 + size])
                at = end + size + 4
            body = b"".join(chunks)
        return gzip.decompress(body) if b"content-encoding: gzip" in head else body
    except ValueError, EOFError, OSError:
        raise LoadError("malformed HTTP body") from None


async def http(url: str, body: bytes | None = None) -> bytes:
    """GET or POST on a connection of its own. Redirects are not followed."""
    family, address, head = endpoint(url)
    if body is None:
        request = b"GET %s\r\n" % head
    else:
        request = (
            b"POST %sContent-Length: %d\r\n"
            b"Content-Type: application/x-www-form-urlencoded\r\n\r\n%s" % (head, len(body), body)
        )
    loop = asyncio.get_running_loop()
    received = []
    try:
        with socket.socket(family) as sock:
            sock.setblocking(False)
            async with asyncio.timeout(RPC_TIMEOUT):
                await loop.sock_connect(sock, address)
                await loop.sock_sendall(sock, request)
                while data := await loop.sock_recv(sock, 1 << 16):
                    received.append(data)
    except OSError as error:
        raise LoadError(type(error).__name__) from None
    return response_body(b"".join(received))
