"""Reads the XML that BOINC itself stores with versions, jobs and tasks.

There are millions, all written by a program, so patterns do in place of a parser.
"""

import re
from html import unescape
from typing import NamedTuple

_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_BLOCK = re.compile(r"<(file_info|file_ref)>((?:[^<]++|<(?!/\1>))*+)")
_LEAF = re.compile(r"<(\w+)\s*(?:/>|>([^<]*)</\1>)")
_COMMAND_LINE = re.compile(r"<command_line>(.*?)</command_line>", re.DOTALL)
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d+);")

Leaves = dict[str, str]


class Document(NamedTuple):
    infos: dict[str, Leaves]
    """By the file's name, in order."""
    references: list[Leaves]


def leaves_of(text: str) -> Leaves:
    return {tag: value.strip() for tag, value in _LEAF.findall(text)}


def is_set(leaves: Leaves, tag: str) -> bool:
    return leaves.get(tag, "0") != "0"


def read_document(text: str) -> Document:
    document = Document({}, [])
    for kind, block in _BLOCK.findall(_COMMENT.sub("", text) if "<!--" in text else text):
        leaves = leaves_of(block)
        if kind == "file_ref":
            document.references.append(leaves)
        else:
            document.infos[leaves.get("name", "")] = leaves
    return document


def open_name(reference: Leaves) -> str:
    return reference.get("open_name") or reference.get("file_name", "")


def unescaped(value: str) -> str:
    return _ENTITY.sub(lambda entity: unescape(entity[0]), value) if "&" in value else value


def command_line(text: str) -> str:
    line = found[1].strip() if (found := _COMMAND_LINE.search(text)) else ""
    if line.startswith("<![CDATA["):
        line = line[9:].removesuffix("]]>")
    return " ".join(unescaped(line).replace("\t", " ").splitlines()).strip()
