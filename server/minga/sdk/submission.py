"""Sends jobs, so that they arrive exactly once."""

import hashlib
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

import orjson

from minga.errors import MingaError, UnavailableError
from minga.jobs.spec import job_fields, place_of
from minga.jobs.views import Submitted
from minga.sdk import unanswered
from minga.sdk.transport import Transport, app_path, patiently
from minga.sdk.uploads import Uploader
from minga.units import MB

_AS_A_LINE = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY


@dataclass
class OfFixedFiles:
    """Jobs that are made as they are read, without writing to any file."""

    jobs: Iterable[Mapping[str, Any]]

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        return iter(self.jobs)


def submit(
    api: Transport,
    app: str,
    inputs: Sequence[str],
    jobs: Iterable[Mapping[str, Any]],
    batch: str | None,
    *,
    broadcast: bool,
    layout: Mapping[str, Any] = {},
) -> Submitted:
    with TemporaryFile(buffering=MB) as lines:
        # A generator may write each job's input to the same path.
        uploader = Uploader(api, files_may_change=not isinstance(jobs, Sequence | OfFixedFiles))
        are_named = _write(lines, jobs, inputs, uploader)
        lines.seek(0)
        digest = hashlib.sha256(repr((app, batch, broadcast, layout)).encode())
        while chunk := lines.read(MB):
            digest.update(chunk)
        # Named jobs cannot be in one batch twice. Any others may be meant to run again.
        key = content = digest.hexdigest()
        if not (batch and are_named):
            key = unanswered.take(content) or f"{content}.{secrets.token_hex(8)}"
        params = {"batch": batch, "broadcast": broadcast, "key": key}
        params["layout"] = orjson.dumps(layout).decode() if layout else None
        tries = 0

        def send() -> Any:
            nonlocal tries
            tries += 1
            lines.seek(0)
            chunks = iter(partial(lines.read, MB), b"")
            return api.call("POST", app_path(app, "/jobs"), params=params, content=chunks)

        try:
            submitted = Submitted.model_validate(patiently(send))
        except (UnavailableError, KeyboardInterrupt) as error:
            unanswered.keep(key)
            if isinstance(error, KeyboardInterrupt):
                raise
            raise UnavailableError(f"{error} It is safe to submit the same jobs again") from None
    submitted.is_repeat &= tries == 1
    return submitted


def _write(
    lines: IO[bytes], jobs: Iterable[Mapping[str, Any]], inputs: Sequence[str], uploader: Uploader
) -> bool:
    """Return whether every job has a name."""
    are_named, reference = True, uploader.add
    for number, job in enumerate(jobs, 1):
        try:
            fields = job_fields(job, inputs, reference)
            lines.write(orjson.dumps(fields, option=_AS_A_LINE))
        except orjson.JSONEncodeError as error:
            problem = f"it holds a value that is neither text nor a number ({error})"
            raise MingaError(f"{place_of(job, number)}: {problem}") from None
        except MingaError as error:
            raise type(error)(f"{place_of(job, number)}: {error}") from None
        are_named = are_named and "name" in fields
    uploader.flush()
    return are_named
