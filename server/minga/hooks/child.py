"""The process that runs one app's hooks: a line of JSON in, and a line out.

It imports little, so that it starts quickly. Whatever is printed goes to stderr, which is a file.
"""

import json
import os
import shutil
import signal
import sys
import traceback
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from itertools import count, islice
from math import ceil
from pathlib import Path
from typing import Any

from minga.hooks import validators
from minga.hooks.own_code import (
    CODE_VARIABLE,
    FaultError,
    Tokens,
    expand,
    function,
    run_script,
    tokens_for,
)
from minga.hooks.result import Result
from minga.launcher.launch import pack

_ORPHAN_GRACE = 5


def _deliver(settings: dict[str, Any], result: Result) -> None:
    if settings["function"]:
        outcome = function(settings["function"])(result)
        if isinstance(outcome, Generator | AsyncGenerator):
            raise FaultError(f"{settings['function']} holds a yield, so calling it does nothing")
        if outcome is False:
            raise FaultError(f"{settings['function']} returned False")
        return
    ids = result.ids
    tokens: Tokens = {
        **tokens_for(result),
        "files2": lambda: [word for name in result.outputs for word in (result.output(name), name)],
        "wu_id": lambda: [ids["wu_id"]],
        "wu_name": lambda: [result.name],
        "batch_id": lambda: [ids["batch_id"]],
    }
    command = expand(settings["script"], "wu_id files", tokens)
    if result.failure:
        failed = ids["error_bits"], result.name, ids["wu_id"], ids["batch_id"]
        command[1:] = ["--error", *map(str, failed)]
    names = {"MINGA_JOB": result.name, "MINGA_BATCH": result.batch}
    if status := run_script(command, names | {"MINGA_FAILURE": result.failure or ""}):
        raise FaultError(f"{command[0]} exited with status {status}")


def _generate(settings: dict[str, Any], scratch: Path) -> list[Any]:
    numbers = count()

    def portable(value: Any) -> Any:
        """An input is read at once, since the generator may write the next to the same path."""
        if not isinstance(value, bytes | str | os.PathLike):
            raise FaultError(f"an input must be bytes or a file's path, not {value!r:.100}")
        if isinstance(value, str) and "://" in value:
            return value
        scratch.mkdir(exist_ok=True)
        path = scratch / str(next(numbers))
        if isinstance(value, bytes):
            path.write_bytes(value)
            return str(path)
        if Path(value).is_dir():
            pack(Path(value), path)
            return str(path)
        stat = (source := Path(value)).stat()
        if (key := (source, stat.st_mtime_ns, stat.st_size)) not in copies or stat.st_size < 65_536:
            copies[key] = str(shutil.copyfile(source, path))
        return copies[key]

    copies: dict[object, str] = {}
    inputs, jobs = {*settings["inputs"], *(name.rstrip("/") for name in settings["inputs"])}, []
    for job in islice(function(settings["function"])(settings["start"]), settings["wanted"]):
        if not isinstance(job, Mapping):
            raise FaultError(f"the generator must yield mappings, not {job!r:.100}")
        jobs.append({k: portable(v) if k in inputs else v for k, v in job.items()})
    return jobs


_CALLS: dict[str, Callable[..., object]] = {
    "check": validators.check,
    "compare": validators.compare,
    "deliver": _deliver,
}


def _answer(request: dict[str, Any], scratch: Path) -> object:
    if request["call"] == "generate":
        return _generate(request["settings"], scratch)
    results = (Result(facts, scratch / str(n)) for n, facts in enumerate(request["results"]))
    return _CALLS[request["call"]](request["settings"], *results)


def _describe(error: BaseException, code: str) -> str:
    if isinstance(error, FaultError):
        return str(error)
    own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(code)]
    place = f" ({own[-1].filename[len(code) + 1 :]}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error!s:.300}{place}"


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def main(code: str, scratch: Path) -> None:
    sys.path.insert(0, code)
    os.environ[CODE_VARIABLE] = code
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for line in requests:
        request = json.loads(line)
        shutil.rmtree(scratch, ignore_errors=True)
        # The server enforces the limit, unless it has died meanwhile.
        signal.alarm(ceil(request["seconds"]) + _ORPHAN_GRACE)
        try:
            reply = json.dumps({"answer": _answer(request, scratch)}, default=_plain)
        except (Exception, SystemExit) as error:
            reply = json.dumps({"fault": _describe(error, code)})
        signal.alarm(0)
        sys.stdout.flush()
        sys.stderr.flush()
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
