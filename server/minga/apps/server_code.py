"""Packs an app's `server` folder: its own validator, delivery and generator."""

import shlex
import symtable
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from minga.apps.program_files import check_startable, files_in
from minga.errors import MingaError, suggest
from minga.units import MB

CODE_FOLDER = "server"
MAX_CODE_SIZE = 200 * MB


def pack(folder: Path, functions: Iterable[str], scripts: Iterable[str]) -> bytes:
    """The same files always give the same archive."""
    paths = files_in(folder)

    def find(name: str) -> Path:
        if name not in paths:
            raise MingaError(f"app.toml names {name}, which is not in {folder}; put it there")
        return paths[name]

    for function in functions:
        file, _, name = function.partition(":")
        _check_defines(find(file), name)
    for script in scripts:
        start = check_startable(path := find(shlex.split(script)[0]))
        if not start.startswith(b"#!") and b"\0" not in start:
            raise MingaError(f"{path} is run without a shell; give it a first line like #!/bin/sh")
    if sum(path.stat().st_size for path in paths.values()) > MAX_CODE_SIZE:
        raise MingaError(f"{folder} holds over {MAX_CODE_SIZE // MB} MB; keep data elsewhere")
    with ZipFile(archive := BytesIO(), "w") as packed:
        for name, path in paths.items():
            packed.writestr(ZipInfo(name), path.read_bytes(), ZIP_DEFLATED)
    return archive.getvalue()


def _check_defines(path: Path, name: str) -> None:
    try:
        module = symtable.symtable(path.read_bytes(), str(path), "exec")  # type: ignore[arg-type]
    except (SyntaxError, ValueError) as error:
        raise MingaError(f"{path} is not valid Python: {error}") from None
    defined = [s.get_name() for s in module.get_symbols() if s.is_assigned() or s.is_imported()]
    if name not in defined:
        raise MingaError(f"{path} has no function {name!r}; {suggest(name, defined)}")
