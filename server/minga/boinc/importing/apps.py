"""Moves apps, their plan classes, and their versions with the signatures that those have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import tomli_w
from sqlalchemy import insert

from minga.apps.folder import MANIFEST_FILE
from minga.apps.manifest import VersionKind, version_label
from minga.apps.plan_classes.files import find_spec
from minga.apps.plan_classes.spec import PlanClassSpec
from minga.apps.plan_classes.store import add_plan_classes
from minga.apps.server_code import CODE_FOLDER, pack
from minga.apps.signing import is_signed
from minga.apps.store import add_own_programs
from minga.apps.version_xml import read_options
from minga.boinc.importing.app_settings import OldApp
from minga.boinc.importing.documents import Leaves, is_set, leaves_of, open_name, read_document
from minga.boinc.importing.folder import Belongings
from minga.boinc.importing.move import Move
from minga.boinc.importing.source import Source, words
from minga.db import tables
from minga.db.loading import restart_ids
from minga.db.states import CreditOwner
from minga.errors import MingaError
from minga.files import store
from minga.files.staging import find_staged
from minga.protocol.hand_written import Notes, read_section
from minga.protocol.resources import Resource

_VERSIONS = """
    SELECT version.id, appid, version_num, platform.name, plan_class,
        version.deprecated OR platform.deprecated, beta, xml_doc, pfc_n, pfc_avg, pfc_scale,
        expavg_credit, expavg_time, version.create_time, min_core_version OR max_core_version
    FROM app_version version JOIN platform ON platform.id = platformid ORDER BY version.id
"""
_CLASSES_IN_USE = "SELECT plan_class, min(deprecated) FROM app_version GROUP BY 1"
_GPU_WORDS = {
    "nvidia": "cuda|nvidia",
    "amd": "(^|_)ati|amd",
    "intel": "intel_gpu",
    "apple_gpu": "apple_gpu",
}
_ANONYMOUS = dict(enumerate((Resource.NVIDIA, Resource.AMD, Resource.INTEL, Resource.APPLE), 3))
"""By BOINC's negative version ids. Any other stands for the CPU."""
_IDS_FOR_EACH_APP = 1_000_000


class Known(NamedTuple):
    id: int
    resource: Resource


@dataclass
class Versions:
    published: dict[int, Known] = field(default_factory=dict)
    anonymous: dict[tuple[int, Resource], Known] = field(default_factory=dict)

    def of_task(self, app_id: int, stored: int) -> Known:
        own = app_id, _ANONYMOUS.get(-stored, Resource.CPU)
        return self.published.get(stored) or self.anonymous[own]

    def of_record(self, stored: int) -> Known | None:
        app_id, kind = divmod(stored, _IDS_FOR_EACH_APP)
        own = app_id, _ANONYMOUS.get(kind, Resource.CPU)
        return self.published.get(stored) or self.anonymous.get(own)


async def unknown_classes(
    source: Source, own: list[PlanClassSpec], notes: Notes
) -> list[PlanClassSpec]:
    """Stand-ins for those that BOINC's scheduler had as code. Each takes the GPU in its name."""
    stand_ins = []
    for name, is_deprecated in await source.rows(_CLASSES_IN_USE):
        try:
            find_spec(name := words(name), {spec.name: spec for spec in own})
        except MingaError:
            gpu = next((kind for kind, word in _GPU_WORDS.items() if re.search(word, name)), None)
            given = {"name": name} | ({"gpu_type": gpu} if gpu else {})
            stand_ins.append(PlanClassSpec.model_validate(given))
            notes += [
                f"the plan class {name} is custom scheduler code, so its versions are deprecated; "
                "describe it for `minga plan-class add`, then run `minga app promote`"
            ] * (not is_deprecated)
    return stand_ins


def write_app_folder(app: OldApp, folder: Path) -> None:
    settings = app.manifest.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    (folder / CODE_FOLDER if app.scripts else folder).mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST_FILE).write_text(tomli_w.dumps(settings), "utf-8")
    for name, script in app.scripts.items():
        (folder / CODE_FOLDER / name).write_text(script, "utf-8")


async def _code_id(move: Move, app: OldApp) -> int | None:
    if not app.scripts:
        return None
    with TemporaryDirectory() as folder:
        write_app_folder(app, Path(folder))
        archive = move.blobs.arrival_of(pack(Path(folder, CODE_FOLDER), *app.manifest.server_code))
    await store.record(move.connection, move.blobs, [archive])
    return (await store.require(move.connection, {archive.blob.sha256}))[archive.blob.sha256][0]


async def move_apps(
    move: Move,
    apps: Mapping[int, OldApp],
    has: Belongings,
    stand_ins: list[PlanClassSpec],
    admin: int,
) -> Versions:
    connection, versions = move.connection, Versions()
    rows = [row for row in await move.source.rows(_VERSIONS) if row[1] in apps]
    await add_plan_classes(connection, classes := has.plan_classes + stand_ins)
    for app in apps.values():
        is_scaled = any(row[1] == app.id and row[10] > 0 for row in rows)
        values = {
            "id": app.id,
            "name": app.manifest.name,
            "manifest": app.manifest.model_dump(mode="json"),
            "min_avg_pfc": app.min_avg_pfc if is_scaled else None,
            "publisher_id": admin,
            "code_id": await _code_id(move, app),
        }
        await connection.execute(insert(tables.apps).values(values))
    for row in rows:
        spec = find_spec(words(row[4]), {spec.name: spec for spec in classes})
        await _move_version(move, row, apps[row[1]], spec, has.public_key, spec in stand_ins)
        versions.published[row[0]] = Known(row[0], spec.resource)
    await move.copy_credit(CreditOwner.VERSION, [(row[0], row[11], *row[11:13]) for row in rows])
    await restart_ids(connection, tables.versions)
    for app_id in apps:
        for resource, version_id in (await add_own_programs(connection, app_id)).items():
            versions.anonymous[app_id, resource] = Known(version_id or 0, resource)
    return versions


async def _move_version(
    move: Move, row: tuple[Any, ...], app: OldApp, spec: PlanClassSpec, key: str, is_held: bool
) -> None:
    version_id, _, number, platform, _, is_deprecated, is_beta, stored, samples, pfc, scale = row[
        :11
    ]
    label = f"{app.manifest.name} {version_label(number, words(platform), spec.name)}"
    is_deprecated = is_deprecated or app.is_deprecated or is_held
    document, options = words(stored), {}
    try:
        files = await _signed_files(move, document, key)
        described = read_section(stored or b"", label, "app_version", [])
        options = read_options(described).model_dump(exclude_defaults=True)
    except MingaError as error:
        files = []
        move.report.notes += [f"{label} is deprecated, as {error}"] * (not is_deprecated)
    if row[14] and files and not is_deprecated:
        move.report.notes.append(
            f"{label} goes to every client version; limit that in a plan class"
        )
    values = {
        "id": version_id,
        "app_id": app.id,
        "number": number,
        "platform": words(platform),
        "plan_class": spec.name,
        "resource": spec.resource,
        "kind": VersionKind.BOINC_API,
        "stage": "deprecated" if is_deprecated or not files else "beta" if is_beta else "live",
        "api_version": leaves_of(document).get("api_version", ""),
        "options": options,
        "pfc_samples": int(samples) * (pfc > 0),
        "pfc_mean": max(0, pfc),
        "pfc_scale": max(0, scale),
        "created_at": move.past(row[13]),
    }
    await move.connection.execute(insert(tables.versions).values(values))
    columns = "version_id open_name file_id signature is_executable is_main is_copied old_name"
    await move.copy("version_files", columns, [(version_id, *file) for file in files])


def signature_of(info: Leaves, md5: str | None, key: str) -> str:
    """Of a version's file, which has no digest if it is missing."""
    signature = "\n".join(info.get("file_signature", "").split())
    if not md5:
        raise MingaError(f"the file {info.get('name')} is not in the download folder")
    if not is_signed(key, md5, signature):
        raise MingaError(f"the file {info.get('name')} is not signed with the project's key")
    return signature


async def _signed_files(move: Move, stored: str, key: str) -> list[tuple[object, ...]]:
    infos, references = read_document(stored)
    staged = await find_staged(move.connection, None, infos)
    blobs = await store.find(move.connection, [sha256 for _, sha256 in staged.values()])
    files = {}
    for reference in references:
        name = reference.get("file_name", "")
        file_id, blob = blobs[staged[name][1]] if name in staged else (0, None)
        signature = signature_of(infos.get(name, {"name": name}), blob.md5 if blob else None, key)
        uses = (is_set(reference, tag) for tag in ("main_program", "copy_file"))
        files[open_name(reference)] = (
            *(open_name(reference), file_id, signature, is_set(infos[name], "executable")),
            *(*uses, name),
        )
    return list(files.values())
