"""Moves teams and accounts, with their preferences, consent and rights."""

import re
from collections.abc import Mapping
from functools import lru_cache, partial
from hashlib import md5
from typing import Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import text

from minga.accounts.computing import ComputingByVenue
from minga.accounts.passwords import imported_hash
from minga.accounts.preferences import write_preferences
from minga.boinc.importing.move import Move, moment
from minga.boinc.importing.source import plain_word, words
from minga.db.states import CreditOwner
from minga.protocol.preferences import parse_computing_preferences, parse_project_preferences
from minga.protocol.request import MalformedRequestError

PAGE = 5000


class _User(NamedTuple):
    id: int
    total_credit: float
    expavg_credit: float
    expavg_time: float
    email_addr: bytes
    name: bytes | None
    passwd_hash: bytes | None
    authenticator: bytes | None
    cross_project_id: bytes | None
    teamid: int
    project_prefs: bytes | None
    global_prefs: bytes | None
    venue: bytes | None
    country: bytes | None
    url: bytes | None
    show_hosts: int
    create_time: int


_TEAMS = """
    SELECT team.id, team.total_credit, team.expavg_credit, team.expavg_time, team.name,
        description, team.url, team.country, user.id, joinable, team.create_time
    FROM team LEFT JOIN user ON user.id = team.userid WHERE team.id {page}
"""
_USERS = f"SELECT {', '.join(_User._fields)} FROM user WHERE id {{page}}"
_VOLUNTEER_COLUMNS = """
    id email name password_hash account_key weak_key cpid team preferences computing venue country
    url shows_hosts is_blocked accepted_terms_at exported_since erased_at created_at
"""
_CONSENTS = """
    SELECT userid, shortname, consent_flag, consent_time FROM consent
    STRAIGHT_JOIN consent_type ON consent_type.id = consent_type_id
    WHERE userid {page} ORDER BY consent_time, consent.id
"""
_ASKS_BEFORE_EXPORT = (
    "SELECT count(*) FROM consent_type WHERE shortname = 'STATSEXPORT' AND enabled"
)
_SUBMITTERS = """
    SELECT user_id, quota, submit_all, max_jobs_in_progress FROM user_submit
    JOIN user ON user.id = user_id
"""
_WEIGH = text("UPDATE volunteers SET weight = :weight WHERE id = :id")

_CHANGED_AT = re.compile(rb"<mod_time>\s*([0-9]{1,10})[^<]*</mod_time>")
_ORIGIN = re.compile(rb"<(mod_time|source_project|source_scheduler)>[^<]*</\1>")


def _web_address(stored: bytes | None) -> str:
    url = words(stored).strip()
    return url if not url or url.startswith(("http://", "https://")) else f"http://{url}"


async def move_teams(move: Move) -> dict[int, str]:
    """Return their names, by id."""
    names: dict[int, str] = {}
    taken = set()
    async for [rows] in move.pages("teams", "SELECT id FROM team WHERE true", PAGE, _TEAMS):
        teams = []
        for team, *_, stored, description, url, country, founder, is_open, created in rows:
            if (name := words(stored)).lower() in taken:
                move.trouble("teams are renamed, as others differ only in letter case", name)
                name = f"{name} ({team})"
            taken.add(name.lower())
            names[team] = name
            texts = words(description), _web_address(url), words(country)
            teams.append((team, name, *texts, founder, bool(is_open), move.past(created)))
        columns = "id name description url country founder_id is_open created_at"
        await move.copy("teams", columns, teams)
        await move.copy_credit(CreditOwner.TEAM, rows)
    return names


def _without_misfits(make: Any, venues: dict[str, dict[str, Any]]) -> Any:
    """A value that is out of range falls back to its default, and spoils no other."""
    try:
        return make(venues)
    except ValidationError as error:
        for place in (problem["loc"] for problem in error.errors()):
            venue, key = (*(part for part in place if part != "venues"), None, None)[:2]
            if venues.get(str(venue), {}).pop(str(key), None) is None:
                venues.pop(str(venue), None)
        return make(venues)


def _project_preferences(app_names: Mapping[int, str], stored: bytes) -> str:
    venues = parse_project_preferences(words(stored), app_names)
    return str(_without_misfits(write_preferences, venues))


@lru_cache(10_000)
def _computing_venues(stored: bytes) -> str:
    """As JSON. Most accounts differ only in when and where they were set, which is left out."""
    venues = parse_computing_preferences(words(stored))
    checked = _without_misfits(lambda each: ComputingByVenue(venues=each), venues)
    return str(checked.model_dump_json(include={"venues"}, exclude_defaults=True))


def _computing(stored: bytes) -> str:
    changed_at = int(found[1]) if (found := _CHANGED_AT.search(stored)) else 0
    rest = _computing_venues(_ORIGIN.sub(b"", stored))[1:]
    return f'{{"changed_at":{changed_at}{"," * (rest != "}")}{rest}'


async def move_accounts(move: Move, app_names: Mapping[int, str], teams: Mapping[int, str]) -> None:
    # Where BOINC did not ask, it has been exporting everyone.
    exported = None if await move.source.value(_ASKS_BEFORE_EXPORT) else move.now
    preferences = lru_cache(10_000)(partial(_project_preferences, app_names))

    def readable(read: Any, stored: bytes | None, account: int) -> str | None:
        try:
            return read(stored) if stored and not stored.isspace() else None
        except MalformedRequestError, ValidationError:
            move.trouble("unreadable preferences were reset", f"those of account {account}")
            return None

    ids = "SELECT id FROM user WHERE true"
    async for rows, consents in move.pages("accounts", ids, PAGE, _USERS, _CONSENTS):
        said = {(who, kind): moment(at) if flag else None for who, kind, flag, at in consents}
        accounts = []
        for row in map(_User._make, rows):
            who, key, hashed = row.id, row.authenticator or b"", row.passwd_hash or b""
            weak_key = f"{who}_{md5(key + hashed, usedforsecurity=False).hexdigest()}"
            # BOINC bans an account, and marks one as deleted, by spoiling its key.
            is_blocked, is_erased = key[:1] in b"x", key.startswith(b"deleted_")
            accounts.append((
                who, words(row.email_addr).lower(), words(row.name), imported_hash(words(hashed)),
                words(key) or f"none {who}", weak_key, plain_word(row.cross_project_id),
                teams.get(row.teamid), readable(preferences, row.project_prefs, who),
                readable(_computing, row.global_prefs, who), plain_word(row.venue),
                words(row.country), _web_address(row.url), bool(row.show_hosts), is_blocked,
                said.get((who, b"ENROLL")),
                None if is_erased else said.get((who, b"STATSEXPORT"), exported),
                move.now if is_erased else None, move.past(row.create_time),
            ))  # fmt: skip
        await move.copy("volunteers", _VOLUNTEER_COLUMNS, accounts)
        await move.copy_credit(CreditOwner.VOLUNTEER, rows)
    for kind, id_column in (("user", "userid"), ("host", "hostid")):
        query = f"SELECT {id_column}, public_cross_project_id, create_time FROM {kind}_deleted"
        gone = [(kind, n, words(cpid), moment(at)) for n, cpid, at in await move.source.rows(query)]
        await move.copy("withdrawals", "kind id cpid withdrawn_at", gone)


async def move_submitters(move: Move, app_ids: list[int]) -> None:
    granted = set(await move.source.rows("SELECT user_id, app_id FROM user_submit_app"))
    rows = await move.source.rows(_SUBMITTERS)
    submitters = [
        (who, [app for app in app_ids if has_all or (who, app) in granted], most or None)
        for who, _, has_all, most in rows
    ]
    await move.copy("submitters", "volunteer_id app_ids max_jobs", submitters)
    for who, quota, *_ in rows:
        weight = max(1e-6, min(quota if quota > 0 else 1, 1e6))
        await move.connection.execute(_WEIGH, {"id": who, "weight": weight})
        move.trouble("submitters who need a token from `minga token create`", f"account {who}")
