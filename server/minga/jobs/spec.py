"""A job as it is submitted."""

import shlex
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from minga.apps.manifest import JobSettings, Sha256, Strict
from minga.protocol.command_line import join_arguments

MAX_NAME_BYTES = 200


def check_label(name: str) -> str:
    """Jobs and batches lend their names to folders and to addresses."""
    if name in ("", ".", "..") or "/" in name or "\\" in name or not name.isprintable():
        raise ValueError(f"{name!r} cannot name a folder; leave out slashes and control characters")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"{name[:30]!r}... is over {MAX_NAME_BYTES} bytes; shorten it")
    return name


def _split_as_a_shell_would(arguments: object) -> object:
    if not isinstance(arguments, str):
        return arguments
    lexer = shlex.shlex(arguments, posix=True)
    # Backslashes stay, as in paths and patterns.
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise ValueError(f"a quote in {arguments!r} is not closed") from None


Label = Annotated[str, AfterValidator(check_label)]


class JobSpec(JobSettings):
    """Settings that are left out come from the app's `[job]` table."""

    name: Label | None = None
    args: Annotated[list[str], BeforeValidator(_split_as_a_shell_would)] = Field([])
    inputs: dict[str, Sha256] = Field({})

    @model_validator(mode="after")
    def _reaches_the_program_exactly(self) -> Self:
        join_arguments(self.args)
        return self


class Submitted(Strict):
    batch: str
    jobs: int
