"""The log format of every server process."""

import logging
import sys
from time import monotonic

import structlog
from structlog.typing import EventDict

REPEAT_AFTER = 10.0
_MOST_HELD = 1000

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def configure_logs(log_format: str = "text") -> None:
    processors = structlog.processors
    # The usual ways of showing a traceback print local variables, and those hold keys.
    as_text = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
    )
    steps: list[structlog.typing.Processor] = (
        [processors.TimeStamper("iso"), processors.format_exc_info, processors.JSONRenderer()]
        if log_format == "json"
        else [processors.TimeStamper("%Y-%m-%d %H:%M:%S"), as_text]
    )
    # Unlike print, a handler raises nothing when the log's disk is full.
    sink = logging.Logger("minga")
    sink.addHandler(logging.StreamHandler(sys.stderr))
    structlog.configure(
        processors=[_Repeats(), processors.add_log_level, *steps], logger_factory=lambda *_: sink
    )
    logging.basicConfig(handlers=[_Forwarding()], level=logging.WARNING, force=True)


class _Repeats:
    """Counts a warning's repeats, since in an outage one for each call would fill the disk."""

    def __init__(self) -> None:
        self._held: dict[tuple[str, ...], tuple[float, int]] = {}

    def __call__(self, _: object, level: str, event: EventDict) -> EventDict:
        if level != "warning":
            return event
        key, now = tuple(map(str, event.values())), monotonic()
        until, repeats = self._held.get(key, (0, 0))
        if now < until:
            self._held[key] = until, repeats + 1
            raise structlog.DropEvent
        if len(self._held) >= _MOST_HELD:
            self._held.clear()
        self._held[key] = now + REPEAT_AFTER, 0
        return {**event, "repeats_left_out": repeats} if repeats else event


class _Forwarding(logging.Handler):
    """Gives the libraries' messages the same format."""

    def emit(self, record: logging.LogRecord) -> None:
        log.log(record.levelno, record.getMessage(), exc_info=record.exc_info or False)
