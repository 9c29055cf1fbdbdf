"""Publishes apps, and loads them for dispatch."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import ColumnElement, exists, func, select, true, tuple_, update
from sqlalchemy.dialects.postgresql import insert

from minga.apps import platforms
from minga.apps.catalogue import App, Catalogue, Version
from minga.apps.key_chain import KeyChain
from minga.apps.manifest import (
    NO_VERSIONS,
    Manifest,
    Publication,
    Published,
    ServerCode,
    Stage,
    VersionKind,
    VersionSpec,
    show_version,
)
from minga.apps.plan_classes.store import find_plan_class, own_classes
from minga.apps.signing import is_signed
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.tables import apps, files, project, version_files, versions
from minga.errors import MingaError, NotFoundError, suggest
from minga.files import store as file_store
from minga.files.blobs import Blob
from minga.files.links import Links
from minga.launcher.launch import OWN_NAME
from minga.protocol.documents import elements
from minga.protocol.names import app_file_name
from minga.protocol.reply import AppFile
from minga.protocol.resources import ANONYMOUS_PLATFORM, Resource

PROVEN_AFTER = 100


_OTHER_KEY = "the files are signed with another key; use this project's own"


async def publish(connection: Connection, publication: Publication, publisher_id: int) -> Published:
    """Add an app's new versions and take its settings. Publishing again changes nothing."""
    manifest, the_key = publication.manifest, select(project.c.code_sign_key)
    public_key = (await connection.execute(the_key.with_for_update(read=True))).scalar_one()
    stored = await file_store.require(
        connection, {file.sha256 for version in publication.versions for file in version.files}
    )
    values = {
        "name": manifest.name,
        "manifest": manifest.model_dump(mode="json"),
        "publisher_id": publisher_id,
        "code_id": await _code_id(connection, publication.code, public_key),
        "generator_error": None,
    }
    upsert = insert(apps).values(values).on_conflict_do_update(index_elements=["name"], set_=values)
    app_id = (await connection.execute(upsert.returning(apps.c.id))).scalar_one()
    is_new = any((await add_own_programs(connection, app_id)).values())
    if is_new and not publication.versions:
        raise MingaError(NO_VERSIONS)

    classes = await own_classes(connection)
    published = Published(app=manifest.name, added=[], unchanged=[], notes=[])
    for version in publication.versions:
        if version.platform == ANONYMOUS_PLATFORM:
            raise MingaError("volunteers supply the programs of the anonymous platform")
        for file in version.files:
            if not is_signed(public_key, stored[file.sha256][1].md5, file.signature):
                raise MingaError(_OTHER_KEY)
        spec = find_plan_class(version.plan_class, classes).spec
        if version.kind is VersionKind.CONTAINED and not (spec.docker and "docker" in spec.name):
            raise MingaError(
                f"{version.label} uses docker_wrapper, so it needs a plan class with <docker/> "
                f"that has docker in its name; name its folder {version.platform}__docker"
            )
        resource = spec.resource
        if manifest.non_cpu_intensive and resource is not Resource.CPU:
            raise MingaError(f"a non_cpu_intensive app runs on CPUs only; remove {version.label}")
        if version_id := await _insert_version(
            connection, app_id, version, resource, publication.stage
        ):
            rows = [
                file.model_dump(exclude={"sha256", "is_generated"})
                | {"version_id": version_id, "file_id": stored[file.sha256][0]}
                for file in version.files
            ]
            await connection.execute(insert(version_files), rows)
            published.added.append(version.label)
            published.notes.extend(_notes(version))
            if await _is_superseded(connection, app_id, version):
                published.notes.append(f"hosts get a higher version than {version.label}")
        else:
            line = [v for v in publication.versions if v.line == version.line]
            is_newest = version.number == max(other.number for other in line)
            await _check_unchanged(connection, app_id, version, is_newest=is_newest)
            published.unchanged.append(version.label)
    if published.added:
        await note_new_versions(connection, app_id)
    if manifest.job.version:
        await require_versions(connection, app_id, {manifest.job.version})
    await announce_change(connection)
    return published


async def note_new_versions(connection: Connection, app_id: int) -> None:
    """What gains from a GPU is then found out afresh."""
    await connection.execute(
        update(apps).where(apps.c.id == app_id).values(versions_changed_at=func.now())
    )


async def _code_id(connection: Connection, code: ServerCode | None, public_key: str) -> int | None:
    """A token alone must not be enough to run code on the server."""
    if not code:
        return None
    if not is_signed(public_key, code.signed_text(code.sha256), code.signature):
        raise MingaError(_OTHER_KEY)
    return (await file_store.require(connection, {code.sha256}))[code.sha256][0]


async def require_versions(connection: Connection, app_id: int, numbers: set[int]) -> None:
    query = select(versions.c.number).where(versions.c.app_id == app_id, versions.c.number > 0)
    published = set(await connection.scalars(query))
    for number in numbers - published:
        known = ", ".join(map(show_version, sorted(published)))
        raise MingaError(
            f"the settings name a version {show_version(number)}, and the app has {known}"
        )


_OWN_PROGRAMS = VersionSpec.model_construct(
    number=0,
    platform=ANONYMOUS_PLATFORM,
    plan_class="",
    kind=VersionKind.BARE,
    api_version="",
    files=[],
)
"""Stands for whatever volunteers run on the anonymous platform, so that it has statistics too."""


async def add_own_programs(connection: Connection, app_id: int) -> dict[Resource, int | None]:
    """The ids of those that are new."""
    return {
        resource: await _insert_version(connection, app_id, _OWN_PROGRAMS, resource, "live")
        for resource in Resource
    }


async def _insert_version(
    connection: Connection, app_id: int, version: VersionSpec, resource: Resource, stage: Stage
) -> int | None:
    values = version.model_dump(exclude={"files", "is_beta"}) | {
        "app_id": app_id,
        "resource": resource,
        "stage": "beta" if version.is_beta else stage,
        "options": version.options.model_dump(exclude_defaults=True),
    }
    version_id: int | None = await connection.scalar(
        insert(versions).values(values).on_conflict_do_nothing().returning(versions.c.id)
    )
    return version_id


def _notes(version: VersionSpec) -> list[str]:
    notes = []
    if version.kind is VersionKind.BARE:
        notes.append(f"{version.label} has no wrapper, so it goes on running when it is suspended")
    if version.min_libc:
        notes.append(
            f"{version.label} goes only to hosts with glibc 2.{version.min_libc - 200} or later"
        )
    if not platforms.is_known(version.platform):
        notes.append(f"{version.platform} is not a usual platform; check its spelling")
    return notes


def _same_line(app_id: int, version: VersionSpec) -> ColumnElement[bool]:
    line = tuple_(versions.c.app_id, versions.c.platform, versions.c.plan_class)
    return line == (app_id, version.platform, version.plan_class)


async def _is_superseded(connection: Connection, app_id: int, version: VersionSpec) -> bool:
    newer = exists().where(_same_line(app_id, version), versions.c.number > version.number)
    return bool(await connection.scalar(select(newer)))


async def _check_unchanged(
    connection: Connection, app_id: int, version: VersionSpec, *, is_newest: bool
) -> None:
    rows = await connection.execute(
        select(version_files.c.open_name, files.c.sha256, version_files.c.is_main)
        .select_from(versions.join(version_files).join(files))
        .where(_same_line(app_id, version), versions.c.number == version.number)
    )
    given = {(file.open_name, file.sha256, file.is_main) for file in version.files}
    generated = {file.open_name for file in version.files if file.is_generated}
    for name, _, _ in sorted(given ^ {tuple(row) for row in rows}):
        # The launcher differs between releases of Minga, through no act of the app's author.
        if name == OWN_NAME or (not is_newest and (name in generated or name.startswith("minga_"))):
            continue
        change = (
            "other stdin, stdout, env, checkpoint or folders"
            if name in generated
            else f"another {name}"
        )
        raise MingaError(
            f"{version.label} is published already with {change}, and clients never fetch a "
            "version twice; rename its folder to a higher version number"
        )


async def find_app(
    connection: Connection, name: str, among: Collection[int] | None = None
) -> tuple[int, Manifest]:
    """To someone who may use only certain apps, there are no others."""
    visible = true() if among is None else apps.c.id.in_(among)
    if row := (await connection.execute(select(apps).where(apps.c.name == name, visible))).first():
        return row.id, Manifest.model_validate(row.manifest)
    names = await connection.scalars(select(apps.c.name).where(visible))
    raise NotFoundError(f"there is no app {name!r}; {suggest(name, names)}")


async def platforms_served(connection: Connection) -> list[str]:
    query = select(versions.c.platform).where(versions.c.platform != ANONYMOUS_PLATFORM)
    return sorted(await connection.scalars(query.distinct()))


async def load_catalogue(connection: Connection, links: Links) -> Catalogue:
    # Versions first: whatever they refer to was committed with them or before.
    version_rows = (await connection.execute(select(versions))).all()
    app_files: defaultdict[int, list[AppFile]] = defaultdict(list)
    # One statement, so that the signatures are by that key.
    signed = version_files.join(files)
    stored = files.c.sha256, files.c.md5, files.c.size
    query = select(project.c.code_sign_key, project.c.retired_keys, version_files, *stored)
    rows = (await connection.execute(query.select_from(project.outerjoin(signed, true())))).all()
    for row in filter(lambda row: row.sha256, rows):
        name = row.old_name or app_file_name(
            row.open_name, row.sha256, executable=row.is_executable
        )
        download = links.download(name, row.open_name, Blob(row.sha256, row.md5, row.size))
        app_files[row.version_id].append(
            AppFile(download, row.signature, row.is_executable, row.is_main, row.is_copied)
        )
    catalogue = Catalogue({}, {}, KeyChain(rows[0].code_sign_key, rows[0].retired_keys))
    classes = await own_classes(connection)
    for row in await connection.execute(select(apps)):
        manifest = Manifest.model_validate(row.manifest)
        catalogue.apps[row.id] = App(row.id, manifest, row.size_thresholds, row.fleet)
    for row in version_rows:
        catalogue.versions[row.id] = Version(
            id=row.id,
            app_id=row.app_id,
            number=row.number,
            platform=row.platform,
            plan_class=find_plan_class(row.plan_class, classes),
            resource=row.resource,
            kind=VersionKind(row.kind),
            api_version=row.api_version,
            files=app_files[row.id],
            stage=row.stage,
            min_libc=row.min_libc,
            options=elements(row.options),
            mean_pfc=row.cost_mean if row.cost_samples > PROVEN_AFTER else None,
        )
        catalogue.apps[row.app_id].add(catalogue.versions[row.id])
    return catalogue
