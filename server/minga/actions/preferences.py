"""Changes a volunteer's preferences, for this project and for computing at large."""

from datetime import datetime
from typing import Any

from sqlalchemy import select

from minga.accounts import volunteers
from minga.accounts.computing import Computing, ComputingByVenue, read_computing
from minga.accounts.preferences import DEFAULTS, read_preferences, write_preferences
from minga.actions.changes import Changes, changed_settings, in_words
from minga.actions.people import find_volunteer
from minga.db.engine import Connection
from minga.db.tables import apps
from minga.errors import MingaError, NotFoundError, suggest


async def steer_preferences(
    connection: Connection, who: str, venue: str, changes: Changes
) -> Changes:
    """A new venue starts as a copy of the default one. `options.NAME` sets one option."""
    volunteer = await find_volunteer(connection, who)
    by_venue = dict(read_preferences(volunteer.preferences))
    current = (by_venue.get(venue) or by_venue.get("", DEFAULTS)).model_dump()
    if venue and venue not in by_venue and not changes:
        raise NotFoundError(
            f"there is no venue {venue!r}; {suggest(venue, filter(None, by_venue))}"
        )
    plain = {}
    for key, value in changes.items():
        if not key.startswith("options."):
            plain[key] = value
        elif value is None:
            current["options"].pop(key.removeprefix("options."), None)
        else:
            current["options"][key.removeprefix("options.")] = str(value)
    by_venue[venue] = preferences = changed_settings(type(DEFAULTS), current, plain)
    known = set(await connection.scalars(select(apps.c.name)))
    for app in set(preferences.apps) - known if "apps" in changes else ():
        raise MingaError(f"there is no app {app!r}; {suggest(app, known)}")
    if changes:
        await save_preferences(connection, volunteer.id, by_venue)
    return preferences.model_dump(mode="json")


async def save_preferences(
    connection: Connection, volunteer_id: int, by_venue: dict[str, Any]
) -> None:
    with in_words():
        stored = write_preferences(by_venue)
    await volunteers.change(connection, volunteer_id, preferences=stored)


async def drop_preferences(connection: Connection, volunteer_id: int, venue: str) -> None:
    stored = (await find_volunteer(connection, str(volunteer_id))).preferences
    kept = {name: each for name, each in read_preferences(stored).items() if name != venue}
    await save_preferences(connection, volunteer_id, kept)


async def change_computing(
    connection: Connection, volunteer_id: int, venue: str, changes: Changes | None, now: datetime
) -> None:
    """None drops the venue's own."""
    stored = (await find_volunteer(connection, str(volunteer_id))).computing
    venues = dict(read_computing(stored).venues)
    current = venues.pop(venue, None) or venues.get("") or Computing()
    if changes is not None:
        venues[venue] = changed_settings(Computing, current.model_dump(), changes)
    await save_computing(connection, volunteer_id, venues, now)


async def save_computing(
    connection: Connection, volunteer_id: int, venues: dict[str, Any], now: datetime
) -> None:
    stored = (await find_volunteer(connection, str(volunteer_id))).computing
    # A client takes only what is newer than its own, to the second.
    changed_at = max(int(now.timestamp()), read_computing(stored).changed_at + 1)
    with in_words():
        computing = ComputingByVenue(changed_at=changed_at, venues=venues)
    await volunteers.change(connection, volunteer_id, computing=computing.model_dump_json())
