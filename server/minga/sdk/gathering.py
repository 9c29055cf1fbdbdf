"""Jobs from files, a table, a sweep and shared settings, as the command and the page take them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from minga.errors import MingaError, suggest
from minga.jobs.spec import JOB_KEYS
from minga.sdk.sweeps import fields_in, sweep
from minga.sdk.tables import jobs_for_files, jobs_in_table


def gather_jobs(
    inputs: Sequence[str],
    files: Sequence[Path],
    table: Path | None,
    parameters: Mapping[str, Sequence[str]],
    args: str | None,
    shared: Mapping[str, str | None],
    find: Callable[[str], str] | None = None,
) -> Iterable[Mapping[str, Any]]:
    folders = {name.rstrip("/"): name for name in inputs}
    shared = {folders.get(key, key): value for key, value in shared.items()}
    for key in shared.keys() - {*inputs, *JOB_KEYS, *fields_in(args or "")}:
        raise MingaError(
            f"{key!r} is not an input or a setting; {suggest(key, [*inputs, *JOB_KEYS])}"
        )
    jobs: Iterable[Mapping[str, Any]] = [{}]
    if table:
        jobs = jobs_in_table(table, inputs, fields_in(args or ""), find)
    elif files:
        given = {folders.get(key, key) for key in (*shared, *parameters)}
        jobs = jobs_for_files(files, [name for name in inputs if name not in given])
    if shared:
        jobs = ({**shared, **job} for job in jobs)
    if args is None and parameters:
        args = " ".join(f"{{{key}}}" for key in parameters if key.rstrip("/") not in folders)
    return jobs if args is None else sweep(parameters, args, jobs)
