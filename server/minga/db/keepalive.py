"""Ends connections whose other machine has gone silent. Either end would wait for hours."""

import socket
from asyncio import Transport
from typing import Any

import asyncpg

_IDLE, _INTERVAL, _PROBES = 4, 2, 3
SERVER_SETTINGS = {
    "tcp_keepalives_idle": str(_IDLE),
    "tcp_keepalives_interval": str(_INTERVAL),
    "tcp_keepalives_count": str(_PROBES),
}
"""With these, PostgreSQL frees the locks of a node that has lost power."""


class WatchedConnection(asyncpg.Connection):
    OPTIONS: tuple[tuple[str, int], ...] = (
        ("TCP_KEEPIDLE", _IDLE),
        ("TCP_KEEPINTVL", _INTERVAL),
        ("TCP_KEEPCNT", _PROBES),
    )

    def __init__(self, protocol: Any, transport: Transport, *rest: Any) -> None:
        super().__init__(protocol, transport, *rest)
        if (line := transport.get_extra_info("socket")).family != socket.AF_UNIX:
            line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in self.OPTIONS:
                # macOS lacks some.
                if hasattr(socket, name):
                    line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class ImpatientConnection(WatchedConnection):
    """It also gives up on data that is not taken, which would cut a bulk load short."""

    OPTIONS = (
        *WatchedConnection.OPTIONS,
        ("TCP_USER_TIMEOUT", 1000 * (_IDLE + _INTERVAL * _PROBES)),
    )
