"""Reads and signs an app folder: `app.toml` and `<version>/<platform>[__<plan class>]/<files>`."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from minga.apps import platforms
from minga.apps.fields import check_open_name, version_number
from minga.apps.layouts import lay_out
from minga.apps.manifest import (
    Manifest,
    Publication,
    ServerCode,
    VersionFile,
    VersionSpec,
)
from minga.apps.program_files import files_in, is_executable, is_litter
from minga.apps.server_code import CODE_FOLDER, pack
from minga.apps.signing import SigningKey
from minga.errors import MingaError, describe
from minga.files.blobs import blob_of
from minga.settings import read_toml

MANIFEST_FILE = "app.toml"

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
    platform, _, plan_class = folder.name.partition("__")
    names, paths = platforms.expand(platform), files_in(folder)
    try:
        for name in paths:
            check_open_name(name)
    except ValueError as error:
        raise MingaError(f"{folder}: {error}") from None
    layout, files = lay_out(folder, paths, manifest), []
    for name, content in layout.files.items():
        contents[(blob := blob_of(content)).sha256] = content
        files.append(
            VersionFile(
                open_name=name,
                sha256=blob.sha256,
                signature=key.sign(blob.md5),
                is_executable=name in layout.programs or is_executable(content),
                is_main=name == layout.programs[0],
                is_copied=name != layout.programs[0] and name not in layout.linked,
                is_generated=name not in paths,
            )
        )
    for name in names:
        yield VersionSpec(
            number=number,
            platform=name,
            plan_class=plan_class,
            kind=layout.kind,
            api_version=layout.api_version,
            min_libc=layout.min_libc,
            files=files,
        )
