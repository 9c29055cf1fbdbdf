"""Reading and writing the loose XML that clients speak."""

import re
from collections.abc import Mapping
from math import isfinite

from lxml import etree

from minga.protocol.request import MalformedRequestError

Element = etree._Element
Leaves = Mapping[object, str | None]

MAX_TEXT = 255
MAX_LINES_TO_MEND = 250_000

_PARSER = etree.XMLParser(
    resolve_entities=False, remove_blank_text=True, remove_comments=True, collect_ids=False
)
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_OPENING = re.compile(r"\s*<[A-Za-z_]\w*/?>", re.ASCII)
_CLOSING = re.compile(r"</[A-Za-z_]\w*>\s*\Z", re.ASCII)
_STRAY_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#(?:9|10|13|1\d\d|2[0-5]\d));)")
_ESCAPED_BYTE = re.compile(rb"&#(12[89]|1[3-9]\d|2[0-4]\d|25[0-5]);")


def parse(document: bytes) -> Element:
    """Parse strictly, mending raw values if need be. Recovery mode would drop text unseen."""
    try:
        return etree.fromstring(document, _PARSER)
    except etree.XMLSyntaxError:
        if document.count(b"\n") > MAX_LINES_TO_MEND:
            raise MalformedRequestError("its XML is broken, and too long to mend") from None
        lines = _FORBIDDEN.sub("", _decode(document)).split("\n")
    try:
        return etree.fromstring("\n".join(map(_escape_value, lines)), _PARSER)
    except etree.XMLSyntaxError as error:
        raise MalformedRequestError(f"its XML is broken ({error.msg[:100]})") from None


def _decode(raw: bytes) -> str:
    return raw.decode("utf-8", "backslashreplace")


def _escape_value(line: str) -> str:
    """A client's line holds at most an opening tag, a value and a closing tag."""
    opening = _OPENING.match(line)
    start = opening.end() if opening else 0
    closing = _CLOSING.search(line, start)
    end = closing.start() if closing else len(line)
    value = escape_ampersands(line[start:end])
    return line[:start] + value.replace("<", "&lt;").replace(">", "&gt;") + line[end:]


def escape_ampersands(loose: str) -> str:
    return _STRAY_AMPERSAND.sub("&amp;", loose)


def tag_names(names: str) -> tuple[str, ...]:
    return tuple(names.split())


def leaves(parent: Element | None, tags: tuple[str, ...]) -> Leaves:
    """The text of the named children. lxml passes over the others without a Python object."""
    return {} if parent is None else {leaf.tag: leaf.text for leaf in parent.iterchildren(tags)}


def text(values: Leaves, tag: str, limit: int = MAX_TEXT) -> str:
    return (values.get(tag) or "").strip()[:limit]


def bytewise_text(values: Leaves, tag: str, limit: int = MAX_TEXT) -> str:
    """A value whose UTF-8 the client escaped one byte at a time."""
    value = text(values, tag, limit)
    return value if value.isascii() or max(value) > "\xff" else _decode(value.encode("latin-1"))


def number(values: Leaves, tag: str, default: float = 0.0, most: float = 1e18) -> float:
    """A figure from 0 to `most`. Unreadable, negative and non-finite ones count as missing."""
    try:
        value = float(values.get(tag) or "")
    except ValueError:
        return default
    if 0 <= value <= most:
        return value
    return most if value > 0 and isfinite(value) else default


def integer(values: Leaves, tag: str, default: int = 0) -> int:
    """A signed 32-bit figure."""
    try:
        value = int(values.get(tag) or "")
    except ValueError:
        return default
    return value if -(2**31) <= value < 2**31 else default


def flag(values: Leaves, tag: str) -> bool:
    return tag in values and (values[tag] or "").strip() != "0"


def log_text(log: bytes) -> str:
    """A task's log as its program wrote it, with the client's own remarks around it."""
    before, opened, rest = log.partition(b"<stderr_txt>")
    if opened:
        written, closed, after = rest.rpartition(b"</stderr_txt>")
        log = before + written.strip(b"\r\n") + after if closed else before + rest
    if b"&#" in log:
        log = _ESCAPED_BYTE.sub(lambda escape: bytes([int(escape[1])]), log)
    return free_text(log)


def free_text(raw: bytes) -> str:
    """Any bytes, as text that PostgreSQL can store."""
    return _decode(raw.strip(b"\r\n")).replace("\0", "\\x00")


def escape(value: str, limit: int = MAX_TEXT) -> str:
    """Text for a reply, as raw UTF-8 that fits the client's buffer of `limit` bytes."""
    value = _FORBIDDEN.sub("", value).replace("\n", " ").replace("\r", " ")
    value = value.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    if len(value) * 4 <= limit or len(encoded := value.encode()) <= limit:
        return value
    return re.sub(r"&\w*\Z", "", encoded[:limit].decode(errors="ignore"))
