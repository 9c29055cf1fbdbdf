"""Edits an app's settings without publishing it. An edit lasts until app.toml changes that key."""

from typing import Any

from sqlalchemy import Row, func, select, update

from minga.actions.changes import Changes, in_words
from minga.apps.manifest import Manifest, show_version
from minga.apps.store import find_app
from minga.db.engine import Connection
from minga.db.events import announce_change
from minga.db.tables import apps, versions
from minga.errors import MingaError, suggest
from minga.settings import InProgressLimits

EDITABLE = (
    *("fraction_done_exact", "weight", "beta", "min_version", "quorum", "adaptive_replication"),
    *("reliable_retries", "homogeneous_redundancy", "homogeneous_version", "size_classes"),
    *(f"limits.{name}" for name in InProgressLimits.model_fields),
)


def _values(manifest: Manifest) -> dict[str, Any]:
    whole = manifest.model_dump(mode="json")
    whole |= {f"limits.{name}": value for name, value in whole["limits"].items()}
    return {key: whole[key] for key in EDITABLE}


def editable_settings(manifest: Manifest) -> dict[str, Any]:
    least = manifest.min_version and show_version(manifest.min_version)
    return _values(manifest) | {"min_version": least}


def _edited(manifest: Manifest, values: Changes) -> Manifest:
    whole = manifest.model_dump(mode="json")
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (whole[section] if section else whole)[name] = value
    with in_words():
        return Manifest.model_validate(whole)


async def _locked(connection: Connection, name: str) -> Row[Any] | None:
    query = select(apps).where(apps.c.name == name).with_for_update(key_share=True)
    return (await connection.execute(query)).first()


async def steer_app(connection: Connection, name: str, changes: Changes) -> Changes:
    """None goes back to app.toml's value."""
    row = await _locked(connection, name)
    app_id, manifest = await find_app(connection, name)
    for key in changes.keys() - EDITABLE:
        raise MingaError(f"{key!r} cannot be set here; {suggest(key, EDITABLE)}")
    published = _values(manifest) | (row.overruled if row else {})
    manifest = _edited(manifest, {k: published[k] if v is None else v for k, v in changes.items()})
    if changes.get("min_version") and manifest.min_version:
        highest = select(func.max(versions.c.number)).where(versions.c.app_id == app_id)
        if manifest.min_version > (number := await connection.scalar(highest) or 0):
            raise MingaError(
                f"no host would get work, as the highest version is {show_version(number)}"
            )
    overruled = {k: published[k] for k, v in _values(manifest).items() if v != published[k]}
    values = {"manifest": manifest.model_dump(mode="json"), "overruled": overruled}
    await connection.execute(update(apps).where(apps.c.id == app_id).values(values))
    await announce_change(connection)
    return editable_settings(manifest)


async def with_edits(connection: Connection, manifest: Manifest) -> tuple[Manifest, list[str]]:
    """For an app.toml that is being published: the settings to store, and the edits that last."""
    if not (row := await _locked(connection, manifest.name)) or not row.overruled:
        return manifest, []
    new, edited = _values(manifest), _values(Manifest.model_validate(row.manifest))
    kept = {key: old for key, old in row.overruled.items() if new[key] == old}
    await connection.execute(update(apps).where(apps.c.id == row.id).values(overruled=kept))
    return _edited(manifest, {key: edited[key] for key in kept}), list(kept)
