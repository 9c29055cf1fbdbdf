"""Raises and clears alarms, and tells the webhook."""

from datetime import datetime, timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.dialects.postgresql import insert

from minga.db.engine import Connection, allow_any_plan
from minga.db.locks import Lock, if_free
from minga.db.tables import alarms
from minga.duties.runs import late_duties
from minga.insight.symptoms import Symptom, find_symptoms
from minga.jobs.report_views import Alarm
from minga.results import webhooks
from minga.results.hooked import Workplace

KEPT_FOR = timedelta(days=30)
WEBHOOK_TIME_LIMIT = 10
WEBHOOK_SUBJECT = "alarms "
"""No app can have this name."""

_IN_FORCE = alarms.c.cleared_at.is_(None)


async def watch(place: Workplace, now: datetime, intervals: dict[str, float]) -> int:
    """Return how many alarms were raised or cleared."""
    async with (
        place.engine.connect() as connection,
        if_free(connection, Lock.ALARMS, "") as is_mine,
    ):
        if not is_mine:
            return 0
        async with connection.begin():
            await allow_any_plan(connection)
            symptoms = [symptom async for symptom in find_symptoms(connection, now)]
            symptoms += await _lagging(connection, now, intervals)
            changes = await _record(connection, symptoms, now)
        if url := place.settings.alarm_webhook:
            await _send(connection, url.get_secret_value(), place)
    return changes


async def _lagging(
    connection: Connection, now: datetime, intervals: dict[str, float]
) -> list[Symptom]:
    late = await late_duties(connection, now, intervals)
    return [
        Symptom("lagging_duty", name, f"{how} See `minga duties`.") for name, how in late.items()
    ]


async def _record(connection: Connection, symptoms: list[Symptom], now: datetime) -> int:
    old = {
        (a.kind, a.subject): a for a in await connection.execute(select(alarms).where(_IN_FORCE))
    }
    new = {symptom[:2]: symptom for symptom in symptoms}
    for key, symptom in new.items():
        if key not in old:
            await connection.execute(insert(alarms).values(**symptom._asdict(), raised_at=now))
        elif old[key].message != symptom.message:
            is_it = alarms.c.id == old[key].id
            await connection.execute(update(alarms).where(is_it).values(message=symptom.message))
    gone = alarms.c.id.in_([alarm.id for key, alarm in old.items() if key not in new])
    await connection.execute(update(alarms).where(gone).values(cleared_at=now, is_sent=False))
    await connection.execute(delete(alarms).where(alarms.c.cleared_at < now - KEPT_FOR))
    return len(old.keys() ^ new.keys())


async def _send(connection: Connection, url: str, place: Workplace) -> None:
    """In order, and at least once. A failure shows as this duty's error."""
    async with connection.begin():
        unsent = await connection.execute(select(alarms).where(~alarms.c.is_sent).order_by("id"))
    key = webhooks.signing_key(place.secret, WEBHOOK_SUBJECT)
    async with webhooks.client_for(url) as client:
        for row in unsent:
            state = "cleared" if row.cleared_at else "raised"
            body = Alarm(**row._asdict()).model_dump(mode="json") | {
                "project": place.settings.name,
                "state": state,
            }
            await webhooks.post(
                client, url, key, f"alarm-{row.id}-{state}", body, WEBHOOK_TIME_LIMIT
            )
            async with connection.begin():
                await connection.execute(
                    update(alarms).where(alarms.c.id == row.id).values(is_sent=True)
                )


async def list_alarms(
    connection: Connection, now: datetime, intervals: dict[str, float], *, with_past: bool = False
) -> list[Alarm]:
    """Lagging duties are looked for afresh, since the one that raises alarms may be among them."""
    query = select(alarms).order_by(alarms.c.id.desc())
    rows = await connection.execute(query if with_past else query.where(_IN_FORCE))
    found = [Alarm(**row._asdict()) for row in rows]
    known = {(alarm.kind, alarm.subject) for alarm in found if not alarm.cleared_at}
    lagging = await _lagging(connection, now, intervals)
    return [Alarm(**s._asdict(), raised_at=now) for s in lagging if s[:2] not in known] + found
