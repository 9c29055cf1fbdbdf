"""The log format of every server process."""

import logging
import sys

import structlog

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
        processors=[processors.add_log_level, *steps], logger_factory=lambda *_: sink
    )
    logging.basicConfig(handlers=[_Forwarding()], level=logging.WARNING, force=True)


class _Forwarding(logging.Handler):
    """Gives the libraries' messages the same format."""

    def emit(self, record: logging.LogRecord) -> None:
        log.log(record.levelno, record.getMessage(), exc_info=record.exc_info or False)
