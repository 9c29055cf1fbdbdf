"""Reads the XML files that people write for BOINC, and names what BOINC would pass over."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from math import isfinite

from lxml import etree

from minga.errors import MingaError
from minga.protocol.xmltext import Element, escape_ampersands, free_text

Notes = list[str]

_PARSER = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
_DECLARATION = re.compile(r"<\?xml[^>]*>")


@dataclass(frozen=True)
class Section:
    element: Element
    source: str
    notes: Notes

    @property
    def tag(self) -> str:
        return str(self.element.tag)

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.element.sourceline}"

    @property
    def value(self) -> str:
        """A macro such as `<OUTFILE_0/>` stays in it as `OUTFILE_0`."""
        inner = (f"{child.tag!s}{child.tail or ''}" for child in self.element)
        return "".join([self.element.text or "", *inner]).strip()

    def note(self, remark: str) -> None:
        self.notes.append(f"{self.place}: {remark}")

    def error(self, problem: str) -> MingaError:
        return MingaError(f"{self.place}: {problem}")

    def each(self, tag: str = "*") -> Iterator[Section]:
        return (Section(child, self.source, self.notes) for child in self.element.iterchildren(tag))

    def one(self, tag: str) -> Section | None:
        """The last, as in BOINC."""
        return [None, *self.each(tag)][-1]

    def text(self, tag: str) -> str:
        return found.value if (found := self.one(tag)) else ""

    def flag(self, tag: str) -> bool:
        return bool(found := self.one(tag)) and found.value != "0"  # type: ignore[union-attr]

    def number(self, tag: str) -> float | None:
        if not (found := self.one(tag)) or not found.value:
            return None
        try:
            if isfinite(number := float(found.value)):
                return number
        except ValueError:
            pass
        raise found.error(f"<{tag}> must be a number, not {found.value[:50]!r}")

    def spelling_hint(self, known: Collection[str]) -> str:
        nearest = get_close_matches(self.tag, known, n=1, cutoff=0.8)
        return f"; did you mean <{nearest[0]}>?" if nearest else ""

    def name_strangers(self, known: Collection[str]) -> None:
        for child in (child for child in self.each() if child.tag not in known):
            child.note(f"<{child.tag}> is unknown, and has no effect{child.spelling_hint(known)}")


def read_section(content: bytes, source: str, root: str, notes: Notes) -> Section:
    """BOINC needs no root element, and takes a bare ampersand."""
    body = escape_ampersands(_DECLARATION.sub("", free_text(b"<file>" + content + b"</file>")))
    try:
        whole = Section(etree.fromstring(body, _PARSER), source, notes)
    except etree.XMLSyntaxError as error:
        raise MingaError(f"{source} is not XML: {error.msg}") from None
    return whole.one(root) or whole
