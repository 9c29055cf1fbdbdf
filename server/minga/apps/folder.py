"""Reads and signs an app folder: `app.toml` and `<version>/<platform>[__<plan class>]/<files>`."""

import json
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from minga.apps import platforms
from minga.apps.fields import check_open_name, version_number
from minga.apps.manifest import (
    Manifest,
    Publication,
    ServerCode,
    VersionFile,
    VersionKind,
    VersionSpec,
)
from minga.apps.program_files import check_startable, files_in, is_litter
from minga.apps.server_code import CODE_FOLDER, pack
from minga.apps.signing import SigningKey
from minga.errors import MingaError, describe
from minga.files.blobs import blob_of
from minga.launcher import launch
from minga.settings import read_toml

MANIFEST_FILE = "app.toml"
_API_VERSION = re.compile(rb"API_VERSION_([0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4})")

Contents = dict[str, Path | bytes]
"""What must be uploaded, by SHA-256."""


def read_app(folder: Path, key: SigningKey) -> tuple[Publication, Contents]:
    path = folder / MANIFEST_FILE
    if not path.is_file():
        fix = 'add one that says name = "myapp"' if folder.is_dir() else "check the path"
        if app := next((p for p in folder.parents if (p / MANIFEST_FILE).is_file()), None):
            fix = f"give the app's own folder, {app}"
        raise MingaError(f"{folder} is not a folder with an {MANIFEST_FILE}; {fix}")
    contents: Contents = {}
    try:
        manifest = Manifest.model_validate(read_toml(path))
        versions = [
            version
            for number, path in _version_folders(folder)
            for version in _read_version(number, path, manifest, key, contents)
        ]
        if not versions:
            raise MingaError(
                f"{folder} has no versions; put the program in a folder such as 1.0/unix or "
                "1.0/x86_64-pc-linux-gnu"
            )
        # A platform's own folder takes the place of `unix`, which was read first.
        distinct = {version.label: version for version in versions}
        code = None
        if any(manifest.server_code):
            archive = pack(folder / CODE_FOLDER, *manifest.server_code)
            contents[sha256 := blob_of(archive).sha256] = archive
            signature = key.sign(ServerCode.signed_text(sha256))
            code = ServerCode(sha256=sha256, signature=signature)
        return Publication(manifest=manifest, code=code, versions=[*distinct.values()]), contents
    except ValidationError as error:
        raise MingaError(f"{path}: {describe(error.errors())}") from None


def _version_folders(folder: Path) -> Iterator[tuple[int, Path]]:
    seen: dict[int, Path] = {}
    for version in sorted(folder.iterdir()):
        if not version.is_dir() or not version.name[0].isdigit():
            continue
        try:
            number = version_number(version.name)
        except ValueError as error:
            raise MingaError(f"{folder}: {error}") from None
        if seen.setdefault(number, version) != version:
            raise MingaError(f"{seen[number]} and {version} are the same version; rename one")
        children = (path for path in version.iterdir() if not is_litter(Path(path.name)))
        for path in sorted(children, key=lambda p: (not p.name.startswith(platforms.ANY_UNIX), p)):
            if not path.is_dir():
                raise MingaError(
                    f"{path} is outside a platform's folder; move it to {version}/unix"
                )
            yield number, path


def _read_version(
    number: int, folder: Path, manifest: Manifest, key: SigningKey, contents: Contents
) -> Iterator[VersionSpec]:
    def signed(name: str, content: Path | bytes, *, runs: bool, is_main: bool) -> VersionFile:
        blob = blob_of(content)
        contents[blob.sha256] = content
        return VersionFile(
            open_name=name,
            sha256=blob.sha256,
            signature=key.sign(blob.md5),
            is_executable=runs,
            is_main=is_main,
        )

    platform, _, plan_class = folder.name.partition("__")
    paths = files_in(folder)
    try:
        for name in paths:
            check_open_name(name)
    except ValueError as error:
        raise MingaError(f"{folder}: {error}") from None
    program = _main_program(folder, paths, manifest.main)
    api_version = _inspect_program(paths[program])
    if api_version:
        kind = VersionKind.BOINC_API
    else:
        kind = VersionKind.LAUNCHED if platforms.runs_launcher(platform) else VersionKind.BARE
    is_launched = kind is VersionKind.LAUNCHED

    files = [
        signed(
            name,
            path,
            runs=name == program or _is_executable(path),
            is_main=name == program and not is_launched,
        )
        for name, path in paths.items()
    ]
    if is_launched:
        api_version = launch.API_VERSION
        recipe = json.dumps({"program": program}).encode()
        files.append(signed(launch.RECIPE_FILE, recipe, runs=False, is_main=False))
        files.append(signed(launch.OWN_NAME, Path(launch.__file__), runs=True, is_main=True))
    for name in platforms.expand(platform):
        yield VersionSpec(
            number=number,
            platform=name,
            plan_class=plan_class,
            kind=kind,
            api_version=api_version,
            files=files,
        )


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100) or path.suffix.lower() == ".exe"


def _main_program(folder: Path, paths: dict[str, Path], named: str | None) -> str:
    if not paths:
        raise MingaError(f"{folder} is empty; put the program in it")
    if named:
        candidates = [name for name in paths if name in (named, f"{named}.exe")]
    else:
        candidates = [
            name for name, path in paths.items() if len(paths) == 1 or _is_executable(path)
        ]
    if len(candidates) != 1:
        raise MingaError(
            f"cannot tell which file in {folder} is the program; set main in {MANIFEST_FILE} to "
            f"one of {', '.join(list(paths)[:10])}"
        )
    return candidates[0]


def _inspect_program(path: Path) -> str:
    """The version of BOINC's library that the program links, if any."""
    check_startable(path)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        match = _API_VERSION.search(content)
        return match[1].decode() if match else ""
