"""Estimates that learn themselves, and limits that grow."""

import random
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga.credit.averages import Average
from minga.credit.claims import Effort
from minga.credit.pricing import PriceList
from minga.credit.records import TrackRecord
from minga.credit.scales import VersionStats
from minga.db.states import TaskState
from minga.insight.estimates import Evidence
from minga.insight.outcomes import Outcome
from minga.insight.polls import Poll
from minga.jobs.lanes import AS_DECLARED, Needs
from minga.units import DAY, GB, MB
from tests.support.learning import run_round, sent_with, taking
from tests.support.server import LINUX

TRUE = {"flops": 4e13, "memory": 1 * GB, "disk": 1 * GB}


def fleet(server):
    return [
        server.client(cpu_flops=speed * 1e9, cpus=4, memory=memory * GB, free_disk=60 * GB)
        for speed, memory in [(2, 0.75), (3, 8), (4, 16), (6, 16), (9, 32)]
    ]


def honestly(client, task, bounds):
    seconds = TRUE["flops"] / client.machine.cpu_flops * random.Random(task.name).uniform(0.9, 1.1)
    if bounds["disk_bound"] < TRUE["disk"]:
        return {"exit_status": 196}
    if client.machine.memory < TRUE["memory"]:
        return {"exit_status": 198}
    return {"elapsed_time": seconds, "peaks": (TRUE["memory"], 0, TRUE["disk"])}


@pytest.mark.parametrize("factor", [0.01, 100])
@pytest.mark.parametrize("need", TRUE)
def test_jobs_declared_a_hundred_times_off_finish_and_teach_their_size(server, need, factor):
    server.submit(25, **TRUE | {need: TRUE[need] * factor})
    clients = fleet(server)
    for number in range(1, 30):
        if server.counts() == {"done": 25}:
            break
        if not run_round(server, clients, honestly, tasks=4):
            server.run("fleet", days_later=0.03 * number)
    assert server.counts() == {"done": 25}

    server.submit(1, prefix="next", **TRUE | {need: TRUE[need] * factor})
    reply = clients[2].call(cpu=1)
    speed = float(reply.root.findtext("app_version/flops"))
    assert sent_with(reply, "rsc_fpops_est")[0] / speed == pytest.approx(1e4, rel=0.25)
    assert sent_with(reply, "rsc_memory_bound")[0] == pytest.approx(TRUE["memory"], rel=0.25)
    assert sent_with(reply, "rsc_disk_bound")[0] >= 2 * TRUE["disk"]
    [learned] = server.project.estimates("b")
    assert learned.disk * (factor if need == "disk" else 1) == pytest.approx(1, rel=0.25)
    assert server.sql("SELECT count(*) FROM tasks WHERE state = 'error'") == [(0,)]


def test_a_task_that_outgrows_its_disk_blames_no_host_and_stops_at_the_ceiling(start_server):
    server = start_server(daily_quota=50)
    server.add_app(toml="max_growth = 100")
    server.submit(disk="1 MB")
    laptop, bounds = server.client(server.admin.weak_key), []

    def overflow(client, task, sent):
        bounds.append(sent["disk_bound"] / MB)
        return {"exit_status": 196}

    for _ in range(3):
        run_round(server, [laptop], overflow)
    assert server.sql("SELECT count(*) FROM track_records WHERE quota_change < 0") == [(0,)]
    while run_round(server, [laptop], overflow):
        pass
    assert bounds == [1, 8, 64, 100, 100, 100, 100]
    assert server.states() == ["outgrown"] * 3 + ["error"] * 4
    assert "more disk" in server.project.job("job0").failure


def test_a_task_that_runs_out_of_time_gets_longer(server):
    server.submit(deadline="1 day", flops=1e9)
    laptop, limits = server.client(server.admin.weak_key), []
    for _ in range(3):
        run_round(
            server,
            [laptop],
            lambda c, t, b: limits.append(b["fpops_bound"]) or {"exit_status": 197},
        )
    assert [limit / limits[0] for limit in limits] == pytest.approx([1, 4, 16])
    assert server.states() == ["outgrown", "outgrown", "error"]


def test_a_task_that_runs_out_of_memory_goes_to_a_larger_host_or_is_released(server):
    server.submit(2)
    small, alike, large = (server.client(memory=size * GB) for size in (4, 4, 8))
    run_round(server, [small], taking(5, exit_status=198), tasks=2)
    assert "memory" in alike.call(cpu=1).messages[0]
    assert len(large.call(cpu=1).tasks) == 1

    server.run("release", "credit", days_later=1)
    assert len(alike.call(cpu=2).tasks) == 2


def test_what_a_person_has_fixed_stands(server):
    server.submit(9, memory="2 GB", disk="1 MB", exact="memory, disk")
    laptop = server.client(server.admin.weak_key)
    run_round(server, [laptop], taking(100, peaks=(50 * MB, 0, 0)))
    run_round(server, [laptop], taking(100, exit_status=196))
    reply = laptop.call(cpu=1)
    assert sent_with(reply, "rsc_memory_bound") + sent_with(reply, "rsc_disk_bound") == [2 * GB, MB]
    assert sent_with(reply, "rsc_fpops_est") == [pytest.approx(4e11)]

    server.project.batch("b").set(exact="flops")
    assert sent_with(laptop.call(cpu=1), "rsc_fpops_est") == [1e13]


def test_absent_peaks_change_nothing_and_a_like_batch_starts_from_what_was_learned(server):
    server.submit(2)
    laptop = server.client(server.admin.weak_key)
    run_round(server, [laptop], taking(100), tasks=2)
    server.submit(batch="like"), server.submit(batch="other", flops=1e15)
    reply = laptop.call(cpu=2)
    assert sorted(sent_with(reply, "rsc_fpops_est")) == pytest.approx([4e11, 1e15])
    assert sent_with(reply, "rsc_memory_bound") == [200 * MB] * 2
    run_round(server, [laptop], taking(100))
    [like] = server.project.estimates("like")
    assert (like.cpu_time, like.gpu_time) == (pytest.approx(0.04), 1)


def test_jobs_that_really_need_more_than_any_host_has_are_probed_once_and_then_wait(server):
    server.submit(20, memory="100 GB")
    clients = fleet(server)
    server.run("fleet")
    assert not run_round(server, clients, taking(1), tasks=4)
    rounds = []
    for _ in range(3):
        server.run("fleet", "release", "credit", days_later=0.5)
        rounds.append(run_round(server, clients, taking(1, exit_status=198), tasks=4))
    assert rounds == [10, 0, 0]
    assert server.counts() == {"waiting": 20}


@pytest.mark.parametrize("benchmark", [1e6, 1e9, 4e9, 1e18])
def test_no_benchmark_short_job_or_new_version_brings_the_time_limit_under_the_deadline(
    server, benchmark
):
    server.submit(30, flops=1e9)
    laptop = server.client(server.admin.weak_key, cpu_flops=benchmark, cpus=16)
    run_round(server, [laptop], taking(0.6), tasks=15)
    [limit] = sent_with(laptop.call(cpu=1), "rsc_fpops_bound")
    server.add_app([f"1.1/{LINUX}"])
    laptop.machine.cpu_flops = 9e10
    assert limit / float(laptop.call(cpu=1).root.findtext("app_version/flops")) > 3 * DAY


@given(
    honest=st.lists(st.floats(0.9, 1.1), min_size=4, max_size=40),
    lies=st.lists(st.floats(1e-9, 1e9), max_size=3),
    repeats=st.integers(1, 30),
)
def test_three_volunteers_cannot_move_a_figure(honest, lies, repeats):
    poll = Poll()
    for volunteer, sample in [*enumerate(honest), *[*enumerate(lies, 100)] * repeats]:
        poll.add(volunteer, sample, is_trusted=False)
    assert 0.89 <= poll.typical() <= 1.11 and 0.8 <= poll.high() <= 1.11


@pytest.mark.parametrize("declared", [4e11, 4e15])
def test_neither_credit_nor_the_estimate_drifts_over_ten_thousand_jobs(declared):
    chance, evidence, needs = random.Random(1), Evidence(), Needs(declared, GB, GB, 3 * DAY)
    prices = PriceList({1: VersionStats(1, False, Average())})
    hosts = [
        (n, 2e9 * 5 ** chance.random(), chance.uniform(0.8, 1.25), TrackRecord()) for n in range(60)
    ]
    earned, sizes = [], []
    for _ in range(10_025):
        tasks = []
        for number, benchmark, luck, record in chance.sample(hosts, 2):
            seconds = 4e13 / benchmark * luck * chance.uniform(0.9, 1.1)
            who = number, number, 1, False
            evidence.add(Outcome(TaskState.VALID, needs, *who, seconds, benchmark, benchmark))
            size = declared * evidence.size(on_gpu=False)
            tasks.append((Effort(benchmark, 1, 0, seconds, seconds, DAY, size=size), 1, record))
        earned.append(prices.price(1, declared, tasks).credit)
        sizes.append(size)
    assert mean(earned[-1000:]) == pytest.approx(mean(earned[25:525]), rel=0.03)
    assert min(sizes[25:]) > 0.8 * 4e13 and max(sizes[25:]) < 1.2 * 4e13
    assert evidence.scale(AS_DECLARED, needs, 1000).cpu_time * declared == sizes[-1]


def test_one_volunteers_long_times_keep_no_idle_host_from_work(start_server):
    server = start_server()
    server.add_app(toml="quorum = 1")
    server.submit(20, flops=1e9, deadline="1 hour")
    run_round(server, [server.client(cpus=12)], taking(80_000), tasks=12)
    assert server.project.estimates()[0].cpu_time > 1e5
    assert server.client().call(cpu=1).tasks


def test_small_jobs_that_need_more_say_nothing_of_a_batchs_large_ones(server):
    server.submit(memory="10 MB", priority=1), server.submit(prefix="large", memory="4 GB")
    laptop = server.client(server.admin.weak_key)
    run_round(server, [laptop], taking(9, peaks=(100 * MB, 0, 0)))
    assert sent_with(laptop.call(cpu=1), "rsc_memory_bound") == [4 * GB]


@pytest.mark.parametrize("lie", [{"exit_status": 198}, {"peaks": (10**13, 0, 10**13)}])
def test_a_learned_need_that_fits_no_host_is_put_right(start_server, lie):
    server = start_server()
    server.add_app(toml="quorum = 1")
    server.submit(30, hurry=False)
    liars = [server.client(memory=100 * GB, cpus=1) for _ in range(3)]
    run_round(server, liars, taking(9, **lie))
    server.sql("UPDATE hosts SET seen_at = seen_at - interval '2 days'")
    honest = [server.client(cpus=1) for _ in range(5)]
    assert not run_round(server, honest, taking(9))

    server.run("fleet", "release", "credit", days_later=0.5)
    while run_round(server, honest, taking(9, peaks=(100 * MB, 0, MB))):
        pass
    assert server.counts() == {"done": 30}


def test_one_volunteer_cannot_grow_a_job_beyond_all_hosts(start_server):
    server = start_server()
    server.add_app(toml="quorum = 1")
    server.submit()
    liar = server.client()
    while run_round(server, [liar], taking(9, exit_status=196)):
        pass
    assert server.states() == ["outgrown", "outgrown", "error", "error"]
    small = server.client(free_disk=5 * GB)
    assert not small.call(cpu=1).tasks
    server.run("release", "credit", days_later=1)
    assert sent_with(small.call(cpu=1), "rsc_disk_bound") == [64 * GB]


@pytest.mark.parametrize("seconds", [5e-324, 1e-60, 1e300])
def test_absurd_times_break_no_call_and_no_review(start_server, seconds):
    server = start_server()
    server.add_app(toml="quorum = 1")
    server.submit(40), server.submit(batch="other", flops=1e12, priority=-1)
    odd, honest = [server.client(cpus=12) for _ in range(2)], server.client(cpus=64)
    run_round(server, odd, taking(seconds), tasks=12)
    run_round(server, [honest], taking(1000), tasks=12)
    assert len(honest.call(cpu=5).tasks) == 5
    assert server.run("alarms", "fleet") == [0, 3] and server.project.time_report().apps


def test_no_job_waits_for_a_larger_host_than_there_is(server):
    server.submit(hurry=False)
    liar, honest = server.client(), server.client()
    run_round(server, [liar], taking(5, exit_status=198))
    assert not honest.call(cpu=1).tasks
    server.run("fleet", "release", "credit")
    assert honest.call(cpu=1).tasks
