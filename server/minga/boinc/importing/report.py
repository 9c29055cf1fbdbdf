"""Counts what there is on both sides."""

from dataclasses import dataclass, field

from sqlalchemy import text

from minga.boinc.importing.source import Source
from minga.db.engine import Connection
from minga.errors import MingaError
from minga.protocol.hand_written import Notes

IS_UNFINISHED = """(
    workunit.assimilate_state <> 2 OR workunit.file_delete_state = 0
    OR workunit.batch IN (SELECT id FROM batch WHERE state < 4)
)"""
"""BOINC has more to do for such a job, or keeps its outputs for someone."""
OWNED_HOSTS = "host STRAIGHT_JOIN user ON user.id = host.userid"
"""Any other was merged into another, or its account is gone."""


@dataclass
class Amount:
    in_boinc: float
    in_minga: float = 0


@dataclass
class Report:
    name: str
    url: str
    notes: Notes
    amounts: dict[str, Amount] = field(default_factory=dict)
    folder: str | None = None
    """None after a dry run, like the rest."""
    email: str | None = None
    password: str | None = None


def _credit(table: str, rows: str, owner: str) -> tuple[str, str]:
    return (
        f"sum(greatest({table}.total_credit, 0)) FROM {rows}",
        f"sum(total) FROM credit_totals WHERE owner = '{owner}'",
    )


_PEOPLE = {
    "accounts": ("count(*) FROM user", "count(*) FROM volunteers"),
    "teams": ("count(*) FROM team", "count(*) FROM teams"),
    "hosts": (f"count(*) FROM {OWNED_HOSTS}", "count(*) FROM hosts"),
    "accounts' credit": _credit("user", "user", "volunteer"),
    "teams' credit": _credit("team", "team", "team"),
    "hosts' credit": _credit("host", OWNED_HOSTS, "host"),
}
_RESULTS = f"count(*) FROM result JOIN workunit ON workunit.id = workunitid AND {IS_UNFINISHED}"
_WORK = {
    "apps": ("count(*) FROM app", "count(*) FROM apps"),
    "versions": ("count(*) FROM app_version", "count(*) FROM versions WHERE number > 0"),
    "jobs": (f"count(*) FROM workunit WHERE {IS_UNFINISHED}", "count(*) FROM jobs"),
    "tasks": (
        f"{_RESULTS} WHERE server_state >= 4 AND (hostid > 0 OR result.id = canonical_resultid)",
        "count(*) FROM tasks",
    ),
}
_LEFT_BEHIND = {
    f"workunit WHERE NOT {IS_UNFINISHED}": "finished jobs; their credit moves",
    "thread": "forum threads and news items; keep a copy of the forum, and set forum_url to it",
    "private_messages": "private messages",
    "profile": "profiles",
    "badge": "kinds of badge",
    "assignment WHERE multi": "broadcasts; make them again with `minga create-work --broadcast`",
    "msg_to_host WHERE NOT handled": "messages to hosts",
    "msg_from_host WHERE NOT handled": "trickle messages that were not handled; handle them first",
}


async def count_source(source: Source, report: Report) -> None:
    for what, (theirs, _) in (_PEOPLE | _WORK).items():
        report.amounts[what] = Amount(await source.value(f"SELECT {theirs}") or 0)
    for rows, what in _LEFT_BEHIND.items():
        if count := await source.value(f"SELECT count(*) FROM {rows}"):
            report.notes.append(f"left behind: {count:,} {what}")


async def count_copy(connection: Connection, report: Report, *which: str) -> None:
    """People and their credit must be equal. A job that is left behind has a note of its own."""
    for what in which:
        here = await connection.scalar(text(f"SELECT {(_PEOPLE | _WORK)[what][1]}")) or 0
        there, report.amounts[what].in_minga = report.amounts[what].in_boinc, here
        if what in _PEOPLE and abs(here - there) > 1e-10 * there:
            raise MingaError(f"{what}: {there:,} in BOINC became {here:,}, so nothing was kept")
