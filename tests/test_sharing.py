"""How the planner shares a host's cores among tasks, and the fleet's time among batches."""

from collections import Counter
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga.dispatch.packing import Piece, first_to_pack
from minga.dispatch.paper import PaperStock
from tests.support.planning import World, host, profile


@given(
    st.dictionaries(st.integers(1, 12), st.integers(1, 3), min_size=1, max_size=4),
    st.integers(1, 32),
)
def test_packing_fills_as_many_cores_as_any_mix_could(available, cores):
    best = {0}
    for width in Counter(available).elements():
        best |= {total + width for total in best if total + width <= cores}
    idle = cores
    while pieces := [Piece(width, n, 0) for width, n in available.items() if n and width <= idle]:
        width = pieces[first_to_pack(pieces, idle)].cores
        available[width] -= 1
        idle -= width
    assert cores - idle == max(best)


@pytest.mark.parametrize("order", list(permutations([(14, 2), (9, 4)])))
def test_a_host_gets_the_mix_that_fills_it(order):
    world = World()
    app = world.app("")
    for cpus, jobs in order:
        world.lane(app, jobs=jobs, cpus=cpus)
    assert sorted(each.offer.devices for each in world.plan(host(facts=profile(cpus=32))).new) == [
        9,
        9,
        14,
    ]


class ChargingStock(PaperStock):
    def __init__(self, shares):
        super().__init__()
        self.charge = lambda lane, *work: shares.charge(lane.share.batch_id, *work)


def shares_of_time(world, calls=1000):
    board, time = world.board(), Counter()
    for _ in range(calls):
        for each in world.plan(host(), ChargingStock(world.shares), board).new:
            time[each.lane.id] += (
                each.job.flops * each.offer.pace * each.offer.devices * each.lane.share.time_ratio
            )
    return [time[lane.id] / time.total() for lane in world.lanes]


@pytest.mark.parametrize("second", [{}, {"flops": 1e12}, {"flops": 2e14}, {"cpus": 4}])
def test_batches_get_time_by_weight_whatever_their_jobs(second):
    world = World()
    app = world.app("")
    world.lane(app, weight=3), world.lane(app, **second)
    assert shares_of_time(world) == pytest.approx([0.75, 0.25], rel=0.05)


def test_time_is_shared_among_submitters_then_apps_then_batches():
    world = World()
    heavy, light = world.app("", weight=3), world.app("")
    world.lane(heavy), world.lane(heavy), world.lane(light)
    world.lane(light, owner=2, owner_weight=4)
    assert shares_of_time(world) == pytest.approx([0.075, 0.075, 0.05, 0.8], rel=0.05)


def test_a_late_batch_is_owed_nothing_and_a_wrong_estimate_buys_nothing():
    world = World()
    app = world.app("")
    world.lane(app)
    shares_of_time(world)
    late = world.lane(app)
    late.share = late.share._replace(time_ratio=10)
    assert shares_of_time(world) == pytest.approx([0.5, 0.5], rel=0.05)


@pytest.mark.parametrize("earlier", [{"host": 1}, {"priority": 5}])
def test_a_batch_that_did_not_compete_skews_no_later_share(earlier):
    world = World()
    app = world.app("")
    world.lane(app)
    shares_of_time(world)
    other = world.lane(app, **earlier)
    shares_of_time(world, calls=1 if "host" in earlier else 500)
    world.lanes.remove(other)
    world.lane(app)
    assert shares_of_time(world, calls=200) == pytest.approx([0.5, 0.5], rel=0.05)


def test_a_batch_that_packs_badly_still_gets_its_share():
    world = World()
    app = world.app("")
    world.lane(app, cpus=3, weight=3), world.lane(app, cpus=4)
    assert shares_of_time(world) == pytest.approx([0.75, 0.25], rel=0.05)
