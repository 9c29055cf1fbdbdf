"""Grants credit, and counts ended tasks in their hosts' records."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from minga.credit import statistics
from minga.credit.claims import CREDIT_PER_FLOP, Effort
from minga.credit.pricing import by_runtime, rate_key
from minga.credit.totals import Earnings
from minga.db.engine import Connection
from minga.db.locks import Lock, acquire
from minga.db.rows import Rows
from minga.db.states import CreditOwner
from minga.protocol.names import TaskKey


class Work(NamedTuple):
    """An ended task, and who did it."""

    key: TaskKey
    host_id: int
    volunteer_id: int
    version_id: int
    effort: Effort
    was_checked: bool = True
    did_start: bool = True
    delay: float | None = None
    """Its turnaround, over what was predicted."""


class Award(NamedTuple):
    """Tasks of one job that have just been found valid."""

    app_id: int
    batch_id: int
    flops: float
    tasks: Sequence[Work]
    basis: str
    amount: float | None
    """What each gets, unless the basis is "pfc" or "runtime"."""


_TEAMS = text("""
    SELECT id, (SELECT id FROM teams WHERE name = team) FROM volunteers
    WHERE id = ANY(:ids) AND team IS NOT NULL
""")
_GRANTS = Rows(
    "granted",
    """job_id bigint, attempt smallint, credit float8, claim float8, seconds float8,
    peak_flops float8, version_scale float8, host_scale float8, anchor float8, team_id integer,
    is_normal boolean, basis text, cap text""",
)
_GRANT = text(f"""
    INSERT INTO grants ({_GRANTS.columns}, granted_at) SELECT granted.*, :now FROM {_GRANTS}
""")


async def settle(
    connection: Connection,
    awards: Sequence[Award],
    failures: Sequence[Work],
    base_quota: int,
    now: datetime,
) -> None:
    """Credit the valid tasks, and count the failed ones against their hosts.

    Every job touches the same few version rows, so one lock covers all that follows in the
    transaction. That makes the order of its row locks irrelevant.
    """
    await acquire(connection, Lock.CREDIT)
    valid = [work for award in awards for work in award.tasks]
    if not (ended := [*valid, *failures]):
        return
    wanted = {(award.app_id, rate_key(award.batch_id, award.flops)) for award in awards}
    lists = await statistics.load_price_lists(connection, wanted)
    records = await statistics.load_records(connection, {(w.host_id, w.version_id) for w in ended})
    members = await connection.execute(_TEAMS, {"ids": list({w.volunteer_id for w in valid})})
    teams: dict[int, int] = dict(members.all())

    grants, earnings = [], Earnings()
    for app_id, batch_id, flops, works, basis, amount in awards:
        tasks = [(w.effort, w.version_id, records[w.host_id, w.version_id]) for w in works]
        by_pfc = lists[app_id].price(batch_id, flops, tasks)
        priced = by_runtime([work.effort for work in works]) if basis == "runtime" else by_pfc
        credit = priced.credit if amount is None else amount
        for index, work in enumerate(works):
            tasks[index][2].note_valid(base_quota, was_checked=work.was_checked)
            own, effort, team_id = priced.claims[index], work.effort, teams.get(work.volunteer_id)
            grants.append((
                *work.key, credit, own.flops * CREDIT_PER_FLOP, effort.busy_seconds, effort.speed,
                own.version_scale, own.host_scale, priced.anchor, team_id, own.is_normal, basis,
                own.cap,
            ))  # fmt: skip
            owners = [
                (CreditOwner.HOST, work.host_id),
                (CreditOwner.VOLUNTEER, work.volunteer_id),
                (CreditOwner.APP, app_id),
            ]
            if team_id:
                owners.append((CreditOwner.TEAM, team_id))
            earnings.add(owners, credit, effort.turnaround)
            done = by_pfc.claims[index].flops * CREDIT_PER_FLOP
            earnings.add([(CreditOwner.VERSION, work.version_id)], done, effort.turnaround)
    for work in ended:
        records[work.host_id, work.version_id].note_delay(work.delay)
    # Last, so that no valid task in the same pass hides a failure from adaptive replication.
    for work in failures:
        records[work.host_id, work.version_id].note_failure(base_quota, did_start=work.did_start)

    await connection.execute(_GRANT, _GRANTS.bind(grants) | {"now": now})
    await statistics.save(connection, lists, records)
    await earnings.save(connection, now)
