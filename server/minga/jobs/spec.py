"""A job as it is submitted."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from minga.apps.fields import Label, Sha256, Strict
from minga.apps.manifest import JobSettings
from minga.errors import MingaError, suggest
from minga.protocol.command_line import join_arguments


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


JOB_KEYS = JobSpec.model_fields.keys() - {"inputs"}


def job_fields(
    job: Mapping[str, Any], inputs: Sequence[str], digest_of: Callable[[str], str]
) -> dict[str, Any]:
    """From a job as programs write it, with a path under each input's name."""
    if not isinstance(job, Mapping):
        raise MingaError(f"give a list of mappings, such as [{{'in': path}}], not of {job!r}")
    fields: dict[str, Any] = {"inputs": {}}
    for key, value in job.items():
        if key in inputs:
            if not isinstance(value, str | os.PathLike):
                raise MingaError(f"the input {key!r} must be a file's path, not {value!r}")
            fields["inputs"][key] = digest_of(os.fspath(value))
        elif key not in JOB_KEYS:
            raise MingaError(
                f"{key!r} is not an input or a setting; {suggest(key, JOB_KEYS | {*inputs})}"
            )
        elif key == "args" and isinstance(value, list | tuple):
            if None in value:
                raise MingaError("one of its args is None")
            fields[key] = [str(argument) for argument in value]
        elif value is not None:
            fields[key] = str(value) if key in ("name", "args") else value
    return fields
