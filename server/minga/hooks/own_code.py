"""Calls an app's own functions, and runs its scripts with BOINC's conventions."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any

from minga.hooks.result import Result

CODE_VARIABLE = "MINGA_CODE"
TRY_LATER = 3
_FIRST_SHELL_FAULT = 126
"""From here up, a shell is saying that a command could not start or was killed."""
_SIGNS_OF_A_CRASH = re.compile(
    rb"Traceback \(most recent call last\)|^(Syntax|Indentation|Tab)Error: |: [Ss]yntax error"
    rb"|^syntax error at |: (command )?not found$|^Execution halted$"
    rb"|: No such file or directory$|: [Cc]an.?(no)?t open |\[Errno \d+\]",
    re.MULTILINE,
)

Tokens = dict[str, Callable[[], Sequence[object]]]


class FaultError(Exception):
    """The code did not do its job, and no host is to blame."""


@cache
def _module(file: str) -> ModuleType:
    """By its path, since its name may be that of a standard module."""
    spec = spec_from_file_location("hook_" + re.sub(r"\W", "_", file), _in_code_folder(file))
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _in_code_folder(name: str) -> str:
    return f"{os.environ[CODE_VARIABLE]}/{name}"


def function(name: str) -> Callable[..., Any]:
    file, _, attribute = name.partition(":")
    found = getattr(_module(file), attribute)

    def call(*arguments: object) -> Any:
        if isinstance(outcome := found(*arguments), Coroutine):
            import asyncio

            return asyncio.run(outcome)
        return outcome

    return call


def tokens_for(result: Result, ending: str = "") -> Tokens:
    return {
        f"files{ending}": lambda: [result.output(name) for name in result.outputs],
        f"result_id{ending}": lambda: [result.ids["result_id"]],
        f"runtime{ending}": lambda: [f"{result.elapsed_time:f}"],
    }


def expand(line: str, default: str, tokens: Tokens) -> list[str]:
    script, *words = shlex.split(line)
    if not tokens.keys() & words:
        words += default.split()
    values = (tokens[word]() if word in tokens else [word] for word in words)
    return [script, *(str(value) for some in values for value in some)]


def run_script(command: Sequence[str], environment: Mapping[str, str] = {}) -> int:
    """Its exit status, if that is a verdict."""
    script, *arguments = command
    ended = subprocess.run(
        [_in_code_folder(script), *arguments],
        stdin=subprocess.DEVNULL,
        env={**os.environ, **environment},
    )
    if (status := ended.returncode) < 0:
        raise FaultError(f"{script} was ended by a signal ({signal.strsignal(-status)})")
    if status == TRY_LATER:
        raise FaultError(f"{script} asked to be tried later")
    if _FIRST_SHELL_FAULT <= status < 255 or (status and _has_printed_a_crash()):
        raise FaultError(f"{script} crashed with status {status}")
    return status


def _has_printed_a_crash() -> bool:
    """Interpreters exit with 1 or 2 then, which would otherwise pass for a verdict."""
    size = os.fstat(2).st_size
    return bool(_SIGNS_OF_A_CRASH.search(os.pread(2, 65_536, max(0, size - 65_536))))
