"""Reads and signs an app folder: `app.toml` and `<version>/<platform>[__<plan class>]/<files>`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from minga.apps import platforms, templates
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
from minga.apps.version_xml import VERSION_FILE, lay_out_as_described
from minga.errors import MingaError, describe
from minga.files.blobs import blob_of
from minga.project_folder import read_toml
from minga.protocol.hand_written import Notes

MANIFEST_FILE = "app.toml"

Contents = dict[str, Path | bytes]
"""What must be uploaded, by SHA-256."""


def read_app(folder: Path, key: SigningKey) -> tuple[Publication, Contents]:
    path, contents, notes = folder / MANIFEST_FILE, Contents(), Notes()
    try:
        manifest = Manifest.model_validate(_settings(folder, notes))
        versions = [
            version
            for number, path in _version_folders(folder)
            for version in _read_version(number, path, manifest, key, contents, notes)
        ]
        # A platform's own folder takes the place of `unix`, which was read first.
        distinct = {version.label: version for version in versions}
        code = None
        if any(manifest.server_code):
            archive = pack(folder / CODE_FOLDER, *manifest.server_code)
            contents[sha256 := blob_of(archive).sha256] = archive
            signature = key.sign(ServerCode.signed_text(sha256))
            code = ServerCode(sha256=sha256, signature=signature)
        if not (versions := list(distinct.values())):
            notes.append(f"{folder} has no versions, so only its settings are published")
        return Publication(manifest=manifest, code=code, versions=versions, notes=notes), contents
    except ValidationError as error:
        where = path if path.is_file() else folder
        raise MingaError(f"{where}: {describe(error.errors())}") from None


def _settings(folder: Path, notes: Notes) -> dict[str, Any]:
    """BOINC's templates may be in the folder, or where a BOINC project keeps them."""
    path, real = folder / MANIFEST_FILE, folder.resolve()
    own = read_toml(path) if path.is_file() else {"name": real.name}
    places = [folder, *[real.parent.parent / "templates"] * (real.parent.name == "apps")]
    if found := templates.settings_from_templates(str(own.get("name")), places, notes):
        return templates.under(own, found)
    if not path.is_file():
        fix = 'add one that says name = "myapp"' if folder.is_dir() else "check the path"
        apps = (p for p in real.parents if (p / MANIFEST_FILE).is_file() or p.parent.name == "apps")
        if app := next(apps, None):
            fix = f"give the app's own folder, {app}"
        raise MingaError(f"{folder} is not a folder with an {MANIFEST_FILE}; {fix}")
    return own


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
    number: int, folder: Path, manifest: Manifest, key: SigningKey, contents: Contents, notes: Notes
) -> Iterator[VersionSpec]:
    platform, _, plan_class = folder.name.partition("__")
    names, paths, files = platforms.expand(platform), files_in(folder), []
    # BOINC's tools leave signatures beside the files.
    paths = {n: path for n, path in paths.items() if n[-4:] != ".sig" or n[:-4] not in paths}
    if VERSION_FILE in paths:
        layout = lay_out_as_described(folder, paths, notes)
    else:
        layout = lay_out(folder, paths, manifest)
    try:
        for name in layout.files:
            check_open_name(name)
    except ValueError as error:
        raise MingaError(f"{folder}: {error}") from None
    for name, content in layout.files.items():
        contents[(blob := blob_of(content)).sha256] = content
        files.append(
            VersionFile(
                open_name=name,
                sha256=blob.sha256,
                signature=key.sign(blob.md5),
                is_executable=name in layout.programs or is_executable(content),
                is_main=name == layout.programs[0],
                is_copied=layout.is_copied(name),
                is_generated=content not in paths.values(),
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
            options=layout.options,
            is_beta=layout.is_beta,
            files=files,
        )
