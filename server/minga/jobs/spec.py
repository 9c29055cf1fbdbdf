"""A job as it is submitted: as programs write it, and as a line of JSON."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from hashlib import sha256
from pathlib import PurePath
from typing import Annotated, Any, TypedDict

from pydantic import ConfigDict, Field, TypeAdapter

from minga.apps.manifest import JobSettings
from minga.errors import MingaError, suggest
from minga.files.blobs import MAX_URL, Blob

SETTINGS = frozenset(JobSettings.model_fields)
JOB_KEYS = SETTINGS | {"name", "args"}
LINE = "#"
"""The key under which a job may say which line of a table it came from."""

Fields = dict[str, Any]
Reference = Callable[[str, Any], str]
"""Gives the SHA-256 for an input's name and its path or bytes."""

_SOURCES = (str, bytes, PurePath, os.PathLike)
"""Testing for the last is slow."""
_REMOTE = re.compile(
    r"(https?://[!$-;=?-~]+)#md5=([0-9a-f]{32})(?:&size=([0-9]{1,15}))?", re.IGNORECASE
)


class Stored(str):
    """The SHA-256 of an input that the server has already."""


@cache
def job_line() -> TypeAdapter[Any]:
    """Unlike a model, it spends nothing on the keys that a job leaves out."""
    own = {
        "name": str,
        "args": Annotated[str | list[str], Field(union_mode="left_to_right")],
        "inputs": dict[str, str],
        LINE: Annotated[int, Field(ge=1)],
    }
    settings = {
        name: Annotated[field.annotation, *field.metadata, Field()]
        for name, field in JobSettings.model_fields.items()
    }
    shape = TypedDict("Job", own | settings, total=False)  # type: ignore[misc]
    shape.__pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)  # type: ignore[attr-defined]
    return TypeAdapter(shape)


def place_of(job: object, number: int) -> str:
    line = job.get(LINE) if isinstance(job, Mapping) else None
    return f"line {line}" if line else f"job {number}"


def split_as_a_shell_would(arguments: str) -> list[str]:
    if arguments.isascii() and "'" not in arguments and '"' not in arguments:
        return arguments.split()
    lexer = shlex.shlex(arguments, posix=True)
    # Backslashes stay, as in paths and patterns.
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise ValueError(f"a quote in {arguments!r} is not closed") from None


def is_remote(value: object) -> bool:
    return isinstance(value, str) and value[:8].lower().startswith(("http://", "https://"))


def remote_blob(address: str) -> Blob:
    if not (match := _REMOTE.fullmatch(address)) or len(match[1].replace("&", "&amp;")) > MAX_URL:
        raise ValueError(
            f"write the remote input {address[:80]!r} as URL#md5=DIGEST, since clients check "
            f"MD5, in up to {MAX_URL} ASCII characters with no blanks"
        )
    # No file's digest starts with this letter.
    key = "r" + sha256(address.encode()).hexdigest()[:63]
    return Blob(key, match[2].lower(), int(match[3] or 0), match[1])


def job_fields(job: Mapping[str, Any], inputs: Sequence[str], reference: Reference) -> Fields:
    """From a job as programs write it, with a path, bytes or a URL under each input's name."""
    if type(job) is not dict and not isinstance(job, Mapping):
        raise MingaError(f"give a list of mappings, such as [{{'in': path}}], not of {job!r:.80}")
    files: dict[str, str] = {}
    fields: Fields = {"inputs": files}
    for key, value in job.items():
        if (name := key) in inputs or (key not in JOB_KEYS and (name := f"{key}/") in inputs):
            if not isinstance(value, _SOURCES):
                raise MingaError(
                    f"the input {key!r} must be a path, bytes or a URL, not {value!r:.80}"
                )
            is_there = type(value) is Stored or is_remote(value)
            files[name] = str(value) if is_there else reference(name, value)
        elif key not in JOB_KEYS and key != LINE:
            known = JOB_KEYS | {*inputs}
            raise MingaError(f"{key!r} is not an input or a setting; {suggest(str(key), known)}")
        elif key == "args" and not isinstance(value, str) and value is not None:
            fields[key] = _words(value)
        elif value is not None:
            fields[key] = str(value) if key == "name" else value
    return fields


def _words(arguments: object) -> list[str]:
    if type(arguments) is not list:
        if isinstance(arguments, bytes | Mapping | set):
            raise MingaError(f"args must be text or a list, not {arguments!r:.80}")
        arguments = [*arguments] if isinstance(arguments, Iterable) else [arguments]
    for word in arguments:
        if word is None or isinstance(word, (bytes, list, dict)):
            raise MingaError(f"one of its args is {word!r:.80}, which is neither text nor a number")
    return [*map(str, arguments)]
