"""Volunteers, teams and hosts: which are public, and how BOINC's tools read them."""

from datetime import datetime
from typing import Any

import orjson
from sqlalchemy import Row

from minga.accounts.volunteers import public_cpid
from minga.credit.totals import with_credit

# Each has `is_public`. Nothing that someone wrote is public before they have earned credit.
VOLUNTEERS = f"""
    SELECT volunteers.*, earned.*, (SELECT id FROM teams WHERE name = team) AS team_id,
        (SELECT NOT is_hidden FROM teams WHERE name = team) AS is_team_public,
        credit > 0 AND NOT is_blocked AND erased_at IS NULL AS is_public
    FROM volunteers {with_credit("volunteer", "volunteers.id")}
"""
TEAMS = f"""
    SELECT teams.*, earned.*, NOT is_hidden AS is_public,
        (SELECT name FROM volunteers WHERE id = founder_id AND NOT is_blocked) AS founder
    FROM teams {with_credit("team", "teams.id")}
"""
HOSTS = f"""
    SELECT hosts.*, earned.*, owner.*, (SELECT profile FROM host_profiles WHERE host_id = hosts.id),
        credit > 0 AND NOT is_blocked AND is_owner_present AS is_public
    FROM hosts {with_credit("host", "hosts.id")} CROSS JOIN LATERAL (
        SELECT name AS owner, email, shows_hosts, exported_since, is_blocked AS is_owner_blocked,
            NOT is_blocked AND erased_at IS NULL AS is_owner_present
        FROM volunteers WHERE id = hosts.volunteer_id LIMIT 1
    ) owner
"""

Record = dict[str, Any]


def _earner(row: Row[Any], now: datetime) -> Record:
    return {
        "id": row.id,
        "create_time": row.created_at,
        "total_credit": row.credit,
        "expavg_credit": row.recent,
        "expavg_time": now,
    }


def user_record(user: Row[Any], now: datetime) -> Record:
    return _earner(user, now) | {
        "name": user.name,
        "cpid": public_cpid(user.cpid, user.email),
        "country": user.country,
        "url": user.url,
        "teamid": user.team_id or 0,
        "has_profile": False,
    }


def team_record(team: Row[Any], now: datetime) -> Record:
    return _earner(team, now) | {
        "type": 0,
        "name": team.name,
        "userid": team.founder_id or 0,
        "url": team.url,
        "description": team.description,
        "country": team.country,
    }


def host_record(host: Row[Any], now: datetime) -> Record:
    """Never its name or address."""
    profile = host.profile
    gpus = [{key: gpu[key] for key in ("model", "count", "memory")} for gpu in profile["gpus"]]
    return _earner(host, now) | {
        "userid": host.volunteer_id if host.shows_hosts else None,
        "host_cpid": public_cpid(host.cpid, host.email),
        "rpc_time": host.seen_at,
        "p_vendor": profile["cpu_vendor"],
        "p_model": profile["cpu_model"],
        "os_name": profile["os_name"],
        "os_version": profile["os_version"],
        "ncpus": profile["cpus"],
        "p_fpops": profile["cpu_flops"],
        "m_nbytes": profile["memory"],
        "misc": orjson.dumps({"gpus": gpus}).decode() if gpus else None,
    }
