"""Recalls, by the names that people use."""

from datetime import datetime

from sqlalchemy import select, text, update

from minga.actions.hosts import find_host
from minga.actions.people import find_volunteer
from minga.actions.versions import find_versions
from minga.db.engine import Connection, Engine
from minga.db.events import announce_change
from minga.db.tables import recalls
from minga.errors import MingaError, NotFoundError, suggest
from minga.jobs.views import Recalled, RecallView
from minga.results.distrust import Kind
from minga.results.recall import Subject, recall

_GPU_MODELS = text("""
    SELECT gpu_model FROM tasks WHERE gpu_model IS NOT NULL
    UNION SELECT jsonb_array_elements(profile -> 'gpus') ->> 'model' FROM host_profiles
""")


async def run_recall(
    engine: Engine, kind: Kind, name: str, now: datetime, *, is_trial: bool
) -> Recalled:
    async with engine.connect() as connection:
        subject = await _subject(connection, kind, name.strip())
    jobs = await recall(engine, subject, now, is_trial=is_trial)
    return Recalled(kind=kind, name=subject.name, jobs=jobs)


async def _subject(connection: Connection, kind: Kind, name: str) -> Subject:
    if kind == "version":
        return await _versions(connection, name)
    if kind == "gpu":
        models = {model.lower(): model for model in await connection.scalars(_GPU_MODELS)}
        if name.lower() not in models:
            raise NotFoundError(f"no host has had a {name!r}; {suggest(name, models.values())}")
        return Subject(kind, models[name.lower()], [name.lower()])
    found = await (find_host if kind == "host" else find_volunteer)(connection, name)
    return Subject(kind, str(found.id), [str(found.id)])


async def _versions(connection: Connection, name: str) -> Subject:
    app, _, wanted = name.partition("/")
    if not wanted:
        raise MingaError(f"say which version, as in {app}/1.0 or {app}/1.0/windows_x86_64__cuda")
    label, ids = await find_versions(connection, app, wanted)
    return Subject("version", f"{app}/{label}", list(map(str, ids)))


async def list_recalls(connection: Connection) -> list[RecallView]:
    rows = await connection.execute(select(recalls).order_by(recalls.c.id))
    return [RecallView(**row._asdict()) for row in rows]


async def lift_recall(connection: Connection, recall_id: int, now: datetime) -> None:
    """Work goes out again. What was sent before stays distrusted."""
    lift = update(recalls).where(recalls.c.id == recall_id, recalls.c.lifted_at.is_(None))
    if not (await connection.execute(lift.values(lifted_at=now))).rowcount:
        raise NotFoundError(f"no recall {recall_id} is in force; `minga recall list` shows them")
    await announce_change(connection)
