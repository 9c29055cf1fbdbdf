"""Lays a version out as its `version.xml` says, with nothing added."""

from pathlib import Path

from pydantic import ValidationError

from minga.apps.layouts import Layout
from minga.apps.manifest import VersionKind, VersionOptions
from minga.apps.program_files import inspect_program
from minga.errors import describe, suggest
from minga.protocol.hand_written import Notes, Section, read_section

VERSION_FILE = "version.xml"

_SWITCHES = ("dont_throttle", "needs_network", "is_wrapper")
_FILE = ("physical_name", "logical_name", "main_program", "copy_file", "gzip", "url")


def read_options(version: Section) -> VersionOptions:
    switches = {tag: version.flag(tag) for tag in _SWITCHES}
    prefix = version.text("file_prefix").strip("/") or None
    try:
        return VersionOptions(**switches, file_prefix=prefix)
    except ValidationError as error:
        raise version.error(describe(error.errors())) from None


def lay_out_as_described(folder: Path, paths: dict[str, Path], notes: Notes) -> Layout:
    path = folder / VERSION_FILE
    version = read_section(path.read_bytes(), str(path), "version", notes)
    version.name_strangers((*_SWITCHES, "file", "file_prefix", "beta", "api_version"))
    unlisted = {name: each for name, each in paths.items() if each != path}
    files: dict[str, Path] = {}
    programs, copied = [], []
    for file in version.each("file"):
        file.name_strangers(_FILE)
        if (physical := file.text("physical_name")) not in paths:
            raise file.error(f"{folder} has no file {physical!r}; {suggest(physical, unlisted)}")
        if (name := file.text("logical_name") or physical) in files:
            raise file.error(f"two files are opened as {name!r}")
        files[name] = paths[physical]
        unlisted.pop(physical, None)
        programs += [name] * file.flag("main_program")
        copied += [name] * file.flag("copy_file")
        if file.flag("gzip") or file.one("url"):
            file.note(f"Minga serves {physical} itself, as it is")
    for name in unlisted.keys() & files:
        raise version.error(f"two files are opened as {name!r}")
    files |= unlisted
    if len(programs := programs or list(files)) != 1:
        raise version.error("exactly one <file> must have <main_program/>")
    program = inspect_program(files[programs[0]], folder.name.partition("__")[0])
    return Layout(
        VersionKind.BOINC_API,
        version.text("api_version") or program.api_version,
        {**files},
        programs,
        min_libc=program.min_libc,
        copied=copied,
        options=read_options(version),
        is_beta=version.flag("beta"),
    )
