"""The upload handler's requests and replies. A request is an XML head, then raw bytes."""

import re
from dataclasses import dataclass

from minga.protocol.request import MalformedRequestError
from minga.protocol.xmltext import escape, number, text

MAX_HEAD_SIZE = 8192
MAX_UPLOAD_SIZE = 2**31 - MAX_HEAD_SIZE - 1
"""The client holds a body's length in a signed 32-bit integer."""

_DATA = re.compile(rb"<data>\r?\n")
_LEAF = re.compile(r"<(\w+)>([^<]*)</\1>")


@dataclass(slots=True)
class SizeQuery:
    name: str


@dataclass(slots=True)
class UploadHead:
    name: str
    ticket: str
    max_size: int
    size: int
    md5: str
    offset: int


def parse_upload(start: bytes) -> tuple[SizeQuery | UploadHead, bytes] | None:
    """Read the start of a body into its head and the data after it. None means "read more"."""
    data = _DATA.search(start, 0, MAX_HEAD_SIZE)
    head = start[: data.start() if data else MAX_HEAD_SIZE].decode("latin-1")
    if "\0" in head:
        raise MalformedRequestError("its head holds a NUL")
    values: dict[object, str] = dict(_LEAF.findall(head))
    if "get_file_size" in values:
        return SizeQuery(text(values, "get_file_size")), b""
    if not data:
        if len(start) >= MAX_HEAD_SIZE:
            raise MalformedRequestError("it is neither an upload nor a size query")
        return None
    size, offset = int(number(values, "nbytes", -1)), int(number(values, "offset"))
    if not 0 <= offset <= size:
        raise MalformedRequestError("its size or offset is impossible")
    upload = UploadHead(
        name=text(values, "name"),
        ticket=text(values, "xml_signature"),
        max_size=int(number(values, "max_nbytes")),
        size=size,
        md5=text(values, "md5_cksum").lower(),
        offset=offset,
    )
    return upload, start[data.end() :]


def _reply(status: int, detail: str = "") -> bytes:
    return (
        f"<data_server_reply>\n<status>{status}</status>\n{detail}</data_server_reply>\n".encode()
    )


def stored() -> bytes:
    return _reply(0)


def size_held(size: int) -> bytes:
    return _reply(0, f"<file_size>{size}</file_size>\n")


def try_again(why: str) -> bytes:
    return _reply(1, f"<message>{escape(why)}</message>\n")


def refused_for_good(why: str) -> bytes:
    """The client deletes the file and fails its task."""
    return _reply(-1, f"<message>{escape(why)}</message>\n")
