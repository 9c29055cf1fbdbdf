"""Runs the real planner against counts of jobs, and sends nothing."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from random import Random

from minga.dispatch.board import Board
from minga.dispatch.holdings import UNLIMITED
from minga.dispatch.host import Host
from minga.dispatch.planner import Plan, Planner
from minga.dispatch.stock import Asker, Fit, QueuedJob
from minga.jobs.lanes import Lane
from minga.protocol.request import Demand
from minga.protocol.resources import Resource


class PaperStock:
    """Every job is taken to be like its lane's easiest."""

    def __init__(self, already_out: Mapping[int, int] = {}, barred: Collection[int] = ()) -> None:
        self.spare: dict[int, float] | None = {}
        self.copies_out: Counter[int] = Counter()
        self._already_out = already_out
        self._barred = barred
        self._jobs_out: Counter[tuple[int, int]] = Counter()

    def left_in(self, lane: Lane) -> int:
        return UNLIMITED if lane.is_plentiful else lane.copies - self._already_out.get(lane.id, 0)

    def take(self, lane: Lane, host_id: int, fit: Fit, alone_from: float) -> QueuedJob | None:
        has_had_all = (
            self._jobs_out[lane.id, fit.volunteer_id] >= lane.jobs and not lane.is_plentiful
        )
        left = self.left_in(lane) - self.copies_out[lane.id]
        is_barred = fit.volunteer_id in self._barred or fit.network in (
            *self._barred,
            lane.sole_network,
        )
        if has_had_all or left <= 0 or is_barred:
            return None
        self.copies_out[lane.id] += min(left, lane.quorum if lane.quorum >= alone_from else 1)
        self._jobs_out[lane.id, fit.volunteer_id] += 1
        return QueuedJob(0, "", "", [], *lane.declared, position=0, copies=0, attempts=1, barred=[])

    def is_searched_out(self, lane: Lane, asker: Asker) -> bool:
        return True

    def can_spare(self, lane: Lane) -> bool:
        return True

    def charge(self, lane: Lane, resource: Resource, device_seconds: float) -> None:
        pass


def plan_on_paper(host: Host, board: Board, stock: PaperStock, now: float) -> Plan:
    planner = Planner(host, board, now, Random(host.id))
    # A paper stock never has to be waited for.
    for _ in (*planner.fill_idle(stock), *planner.fill_buffers(stock)):
        pass
    return planner.plan


def spare_copies(
    idle: Sequence[tuple[Host, Mapping[Resource, float]]],
    out_of: int,
    board: Board,
    already_out: Mapping[int, int],
    now: float,
) -> dict[int, float]:
    """What each lane has left once the idle hosts, of which these are a sample, have theirs."""
    stock = PaperStock(already_out)
    for host, devices in idle:
        in_order = sorted(devices.items(), key=lambda item: item[0] is Resource.CPU)
        host.demands = {resource: Demand(0, count, 0) for resource, count in in_order}
        plan_on_paper(host, board, stock, now)
    return {
        lane_id: stock.left_in(board.lanes[lane_id]) - wanted * out_of / len(idle)
        for lane_id, wanted in stock.copies_out.items()
    }
