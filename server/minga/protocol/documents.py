"""Writes XML as BOINC's tools read it: one field on each line, in raw UTF-8."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from minga.protocol.xmltext import escape

DECLARATION = '<?xml version="1.0" encoding="UTF-8" ?>\n'
MAX_FIELD = 60_000

Fields = Mapping[str, Any]
"""A list repeats its element, an empty mapping is a flag, and None is left out."""


class Verbatim(str):
    """Lines of XML that were written here."""


def element(tag: str, value: object) -> str:
    match value:
        case None:
            return ""
        case Verbatim():
            return f"<{tag}>\n{value}</{tag}>\n"
        case str():
            value = escape(value, MAX_FIELD)
        case int():
            value = int(value)
        case float():
            value = f"{value:f}"
        case datetime():
            value = int(value.timestamp())
        case list():
            return "".join(element(tag, each) for each in value)
        case Mapping():
            return element(tag, elements(value)) if value else f"<{tag}/>\n"
    return f"<{tag}>{value}</{tag}>\n"


def elements(fields: Fields) -> Verbatim:
    return Verbatim("".join([element(tag, value) for tag, value in fields.items()]))


def document(root: str, fields: Fields | Verbatim) -> bytes:
    content = fields if isinstance(fields, Verbatim) else elements(fields)
    return (DECLARATION + element(root, content)).encode()


def by_venue(blocks: Mapping[str, Fields]) -> Verbatim:
    """The default venue is "". The others' names hold no markup."""
    named = (f'<venue name="{n}">\n{elements(block)}</venue>\n' for n, block in blocks.items() if n)
    return Verbatim(elements(blocks.get("", {})) + "".join(named))
