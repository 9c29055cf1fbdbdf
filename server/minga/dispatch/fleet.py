"""Describes, for each app, a sample of the devices that could run it."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from random import Random

from sqlalchemy import update

from minga.apps.catalogue import App
from minga.db.engine import Connection, allow_any_plan
from minga.db.events import announce_change
from minga.db.tables import apps
from minga.dispatch import host_store
from minga.dispatch.board import Board
from minga.dispatch.eligibility import eligible_offers
from minga.dispatch.feeder import load_board
from minga.dispatch.holdings import Holdings
from minga.dispatch.horizons import Devices
from minga.dispatch.host import Host
from minga.dispatch.offers import Offers
from minga.dispatch.refusals import Refusal
from minga.dispatch.shares import Shares
from minga.dispatch.task_store import as_if_calling
from minga.files.links import Links
from minga.jobs.lanes import NO_TERMS
from minga.settings import Limits

SAMPLE_SIZE = 200
SEEN_WITHIN = timedelta(days=1)
_MOST_SLOTS = 128


def describe(hosts: Iterable[Host], stands_for: float, app: App, board: Board) -> Iterator[Devices]:
    """Each host has a demand for every resource, and holds its tasks."""
    for host in hosts:
        offers = Offers(host, board.catalogue, board.policy, Random(host.id))
        for resource, budget in (
            Holdings(host, board.catalogue, board.policy.limits).budgets().items()
        ):
            ranked = eligible_offers(host, offers, app, NO_TERMS, resource)
            if not isinstance(ranked, Refusal):
                best = ranked[0]
                yield Devices(
                    stands_for * min(budget.devices / best.devices, _MOST_SLOTS),
                    best.use.gpus > 0,
                    best.wall_pace,
                    budget.wait_for(best.devices),
                    best.share_of_time,
                    best.standing.delay,
                    best.memory,
                    host.availability.usable_disk,
                )


async def survey(connection: Connection, links: Links, limits: Limits, now: datetime) -> int:
    """Return how many hosts were looked at."""
    await allow_any_plan(connection)
    sample = await host_store.sample_of_hosts(connection, now - SEEN_WITHIN, now, SAMPLE_SIZE)
    hosts = [host for host in await as_if_calling(connection, sample) if not host.is_blocked]
    board = await load_board(connection, links, limits, Shares(), [])
    stands_for = sample[0].out_of / len(sample) if sample else 1
    for app in board.catalogue.apps.values():
        able = [] if app.manifest.non_cpu_intensive else hosts
        fleet = list(map(list, describe(able, stands_for, app, board)))
        if fleet or app.fleet:
            # An app at a time, so that this never holds one while it waits for another.
            await connection.execute(update(apps).where(apps.c.id == app.id).values(fleet=fleet))
            await connection.commit()
    await announce_change(connection)
    await connection.commit()
    return len(hosts)
