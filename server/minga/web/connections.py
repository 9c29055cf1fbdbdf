"""Closes a connection that is slow to say what it wants, which uvicorn would keep for ever."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_TIME_LIMIT = 30.0


class Impatient(HttpToolsProtocol):
    _timer: asyncio.TimerHandle | None = None

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(HEAD_TIME_LIMIT, self.transport.abort)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._start_timer()

    def on_headers_complete(self) -> None:
        self._stop_timer()
        super().on_headers_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)
