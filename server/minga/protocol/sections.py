"""Cuts the free text out of a scheduler request before anything reads it as XML.

Clients paste apps' logs, trickle messages and local files into the request unescaped, so those
parts can hold any bytes, closing tags included. Only their position tells them from the rest:

    head, results (each: fields, log, files), trickle messages, tail
"""

import re
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from minga.protocol.request import MalformedRequestError

MAX_RESULTS = 1000
"""Read from one request. The client repeats the others, as they go unacknowledged."""
MAX_TRICKLES = 10_000

_ROOT_START, _ROOT_END = b"<scheduler_request>", b"</scheduler_request>"
_FIRST_RESULT = re.compile(rb"<result>(?=\s*<name>[^<]*</name>\s*<)")
_BETWEEN_RESULTS = re.compile(rb"</result>\s*<result>")
_BETWEEN_TRICKLES = re.compile(rb"</msg_from_host>\s*<msg_from_host>")
_PASTED_FILES = [
    (b"<%s>" % tag, b"</%s>" % tag) for tag in (b"client_opaque", b"job_log", b"time_stats_log")
]
_CUT_LOG_SIZE = 65_000
"""The client may cut a log at 64 KiB, and its `</stderr_txt>` with it."""


class Result(NamedTuple):
    fields: bytes
    log: bytes
    files: bytes


@dataclass(slots=True)
class Sections:
    document: bytes
    """The request without its results and free text."""
    results: list[Result]
    has_every_result: bool
    trickles: list[bytes]


def split_request(body: bytes) -> Sections:
    start = body.find(_ROOT_START)
    if start < 0:
        raise MalformedRequestError("it is not a scheduler request")
    if not body[-256:].rstrip(b" \t\r\n\0").endswith(_ROOT_END):
        raise MalformedRequestError("it was cut short")
    body = _without_pasted_files(body[start : body.rindex(_ROOT_END) + len(_ROOT_END)])

    results: list[Result] = []
    has_every_result = True
    first = _FIRST_RESULT.search(body)
    head_end = body.find(b"<msg_from_host>", 0, first.start() if first else len(body))
    tail_start = head_end
    if first and head_end < 0:
        head_end, last = first.start(), body.rfind(b"</result>")
        if last < head_end:
            raise MalformedRequestError("it was cut short")
        results, has_every_result = _split_results(body, first.end(), last)
        tail_start = last + len(b"</result>")
    elif head_end < 0:
        head_end = tail_start = len(body)

    trickles_end = body.rfind(b"</msg_from_host>", tail_start)
    trickles = []
    if trickles_end >= 0:
        trickles = _BETWEEN_TRICKLES.split(body[tail_start:trickles_end], MAX_TRICKLES)
        tail_start = trickles_end + len(b"</msg_from_host>")
    document = _without_stored_preferences(body[:head_end]) + body[tail_start:]
    return Sections(document, results, has_every_result, trickles)


def _without_pasted_files(body: bytes) -> bytes:
    for opening, closing in _PASTED_FILES:
        # Before the end of a result or a message, such a tag is part of that one's text.
        texts_end = max(body.rfind(b"</result>"), 0)
        end = body.rfind(closing, texts_end)
        if end >= 0 and body.find(b"</msg_from_host>", end) < 0:
            start = body.rfind(opening, 0, end)
            body = body[:start] + body[end + len(closing) :] if start >= 0 else body
    return body


def _without_stored_preferences(head: bytes) -> bytes:
    """Up to 7.20, another project's preferences follow the working set, as that one wrote them."""
    start = head.find(b"<global_preferences>", head.find(b"</working_global_preferences>") + 1)
    end = head.rfind(b"</global_preferences>") if start >= 0 else -1
    return head[:start] + head[end + len(b"</global_preferences>") :] if end > start else head


def _split_results(body: bytes, start: int, end: int) -> tuple[list[Result], bool]:
    results: list[Result] = []
    is_certain = True
    unread = start
    for boundary in _BETWEEN_RESULTS.finditer(body, start, end):
        if _ends_inside_log(body, start, unread, boundary.start()):
            is_certain = False
        else:
            results.append(_split_result(body[start : boundary.start()]))
            if len(results) == MAX_RESULTS:
                return results, False
            start = boundary.end()
        unread = boundary.end()
    results.append(_split_result(body[start:end]))
    return results, is_certain


def _ends_inside_log(body: bytes, start: int, unread: int, end: int) -> bool:
    """Whether the result at `start` lacks the ending that the client gives to every log.

    A real ending holds no boundary, so only the bytes from `unread` are searched.
    """
    if unread == start and body.find(b"<![CDATA[", start, end) < 0:
        return False
    closed_at = body.rfind(b"</stderr_out>", unread, end)
    if closed_at < 0 or not body[max(unread, closed_at - 16) : closed_at].rstrip().endswith(b"]]>"):
        return True
    if closed_at - start >= _CUT_LOG_SIZE:
        return False
    opened = body.rfind(b"<stderr_txt>", unread, end)
    closed = body.rfind(b"</stderr_txt>", unread, end)
    return opened > closed or (closed < 0 and unread != start)


def _split_result(result: bytes) -> Result:
    fields, has_log, rest = result.partition(b"<stderr_out>")
    if not has_log:
        fields, _, files = result.partition(b"<file_info>")
        return Result(fields, b"", files)
    log, closed, files = rest.rpartition(b"</stderr_out>")
    if not closed:
        log, files = rest, b""
    _, opened, text = log.partition(b"<![CDATA[")
    if opened:
        return Result(fields, text.rstrip().removesuffix(b"]]>"), files)
    return Result(fields, log.rpartition(b"</core_client_version>")[2], files)


def shortened(start: bytes, end: bytes) -> bytes | None:
    """A request with only the results in `start`, from the two ends of one that is too large."""
    last = deque(_BETWEEN_RESULTS.finditer(start), 1)
    return (
        start[: last[0].start()] + end[tail:]
        if last and (tail := end.rfind(b"</result>")) >= 0
        else None
    )
