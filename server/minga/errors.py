"""Errors meant for people: one line, with the cause and the fix."""

from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

    from pydantic_core import ErrorDetails


class MingaError(Exception):
    """Something that the caller can put right."""


class NotFoundError(MingaError):
    """The named thing does not exist."""


class ForbiddenError(MingaError):
    """The caller's token, role or quota does not allow it."""


class TooOftenError(MingaError):
    """The caller must wait."""


class UnavailableError(MingaError):
    """A passing fault: the same call may work later."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Name the nearest choice, or all of them when none is near."""
    known = sorted(choices)
    if nearest := get_close_matches(word, known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"the choices are {', '.join(known)}" if known else "there are none yet"


def describe(problems: Iterable[ErrorDetails]) -> str:
    """Put pydantic's findings on one line."""

    def sentence(problem: ErrorDetails) -> str:
        key = ".".join(str(part) for part in problem["loc"] if not isinstance(part, int))
        if problem["type"] == "extra_forbidden":
            return f"unknown key {key!r}; check its spelling, and the [section] that it is under"
        if problem["type"] == "int_parsing":
            return f"{key} must be a whole number, not {problem['input']!r}"
        if problem["type"] == "float_parsing":
            return f"{key} must be a number, such as 1.5, not {problem['input']!r}"
        message = problem["msg"].removeprefix("Value error, ")
        return f"{key}: {message}" if key else message

    return "; ".join(map(sentence, problems))
