"""Turns jobs as BOINC's tools describe them into jobs as Minga takes them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from zlib import crc32

from minga.apps.manifest import LAYOUT_KEYS, Manifest
from minga.apps.templates import GIVEN_NAME, Settings, combined
from minga.errors import MingaError
from minga.jobs.spec import Stored, is_remote
from minga.units import counted


@dataclass(slots=True)
class Description:
    name: str = ""
    command_line: str = ""
    files: list[str] = field(default_factory=list)
    """Each is a staged name, an address, or `Stored`."""
    settings: Settings = field(default_factory=dict)


def remote_file(url: str, size: float, md5: str) -> str:
    return f"{url}#md5={md5}&size={size:.0f}"


def layout_from(app: Manifest, inputs: Settings, outputs: Settings) -> Settings:
    """What templates change of the app's settings. Either may be empty."""
    sides = [
        given or {"copied": [name for name in app.copied if name in names]}
        for given, names in ((inputs, app.inputs), (outputs, app.outputs))
    ]
    wanted = combined(*sides)
    return {k: v for k, v in wanted.items() if k in LAYOUT_KEYS and v != getattr(app, k)}


def shape_ending(app: Manifest, *shape: object) -> str:
    """For a batch's name, if its inputs, outputs, optional outputs or quorum are not the app's."""
    is_usual = shape == (app.inputs, app.outputs, app.optional_outputs, app.quorum)
    return "" if is_usual else f"-{crc32(repr(shape).encode()):08x}"


def sources_of(job: Description, app: Manifest) -> dict[str, str]:
    """By input. The files that a job gives go to the inputs that are not fixed, in order."""
    sources = {name: app.fixed_inputs.get(name, GIVEN_NAME) for name in app.inputs}
    takers = [name for name, source in sources.items() if GIVEN_NAME in source]
    if len(takers) != len(job.files):
        raise MingaError(
            f"the job gives {counted(len(job.files), 'file')}, and its template takes "
            f"{len(takers)} ({', '.join(takers) or 'none'})"
        )
    for name, file in zip(takers, job.files, strict=True):
        is_whole = sources[name] == GIVEN_NAME
        sources[name] = file if is_whole else sources[name].replace(GIVEN_NAME, file)
    return sources


def _is_staged(source: str) -> bool:
    return not (isinstance(source, Stored) or is_remote(source))


def staged_names(sources: Iterable[Mapping[str, str]], app: Manifest) -> tuple[set[str], set[str]]:
    """All that are used, and those that are to outlast their jobs."""
    used = {pair for each in sources for pair in each.items() if _is_staged(pair[1])}
    return {file for _, file in used}, {file for name, file in used if name in app.kept}


def as_job(
    job: Description, sources: Mapping[str, str], app: Manifest, digests: Mapping[str, str]
) -> dict[str, Any]:
    fields = job.settings | {"name": job.name or None, "args": job.command_line or None}
    if app.credit != "fixed":
        # BOINC too passes over a job's credit, unless its validator is told to use it.
        fields.pop("credit", None)
    for name, source in sources.items():
        if _is_staged(source) and source not in digests:
            raise MingaError(f"no file is staged as {source!r:.200}; stage or upload it first")
        fields[name] = Stored(digests[source]) if _is_staged(source) else source
    return fields
