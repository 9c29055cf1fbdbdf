"""The end of a batch: horizons, duplicates, and the simulation."""

import pytest
from lxml import etree

from minga.dispatch.horizons import Devices, soonest
from minga.jobs.lanes import Lane, Needs, Share, Terms
from minga.units import DAY, GB, HOUR
from tests.support.processes import Commands
from tests.support.server import finish


@pytest.fixture
def hosts(server):
    """Six quick ones, and one that takes 30 times as long."""
    clients = [server.client(cpu_flops=speed) for speed in [1.5e10] * 6 + [5e8]]
    server.run("fleet")
    return clients


def test_a_slow_host_gets_none_of_a_batchs_last_jobs_but_its_share_of_many(server, hosts):
    quick, slow = hosts[0], hosts[-1]
    batch = server.submit(3)
    assert "computers that will return them within 15 minutes" in slow.call(cpu=1).messages[0]
    assert [reason.rule for reason in server.project.why_job("job0").reasons] == ["would_delay"]
    assert quick.call(cpu=1).root.find("result/report_immediately") is not None

    batch.set(hurry=False)
    assert slow.call(cpu=1).tasks
    batch.cancel(), server.submit(500, "many")
    assert slow.call(cpu=1).tasks


def test_no_job_waits_for_ever_for_quick_hosts_that_stay_away(server, hosts):
    server.submit(3)
    server.sql("UPDATE batches SET begun_at = now() - interval '1 day'"), server.run("feeder")
    assert hosts[-1].call(cpu=1).tasks


@pytest.mark.parametrize("has_started", [False, True])
def test_a_late_task_is_duplicated_and_its_host_loses_no_work(server, hosts, has_started):
    server.submit()
    late, punctual, helper = hosts[:3]
    late.call(cpu=1), punctual.call(cpu=1), finish(punctual), punctual.call()
    assert server.run("credit", "hurry")[1] == 0
    server.age_tasks(HOUR)
    assert server.run("hurry", "hurry", "credit")[:2] == [1, 0]

    assert not hosts[-1].call(cpu=1).tasks
    helper.call(cpu=1), finish(helper), helper.call(), server.run("credit")
    assert server.counts() == {"done": 1}
    assert late.call().root.find("result_abort_if_not_started") is not None
    finish(late) if has_started else finish(late, None, state=6, exit_status=202)
    late.call(), server.run("credit")
    first, *others = server.project.job("job0").tasks
    assert (first.state, first.credit) == (
        ("valid", others[0].credit) if has_started else ("aborted", 0)
    )


def test_nothing_is_duplicated_while_jobs_have_yet_to_start(server, hosts):
    server.submit(2)
    hosts[0].call(cpu=1), server.age_tasks(DAY)
    assert server.run("hurry") == [0]


def test_a_few_hosts_that_claim_to_be_instant_do_not_set_the_horizon():
    lane = Lane(1, 1, Share(1, 1, 1, 1, 1, 1), [], [], 2, Needs(1e13, GB, GB, DAY), Terms())
    honest = [Devices(4, False, 1e-9 * (1 + n / 20), 0, 1, 1, GB, GB) for n in range(100)]
    liars = [Devices(128, False, 1e-15, 0, 1, 1, GB, GB)] * 3
    for tasks in (10, 60_000):
        assert soonest(honest + liars, lane, tasks) > 0.85 * soonest(honest, lane, tasks)


def test_the_simulation_is_seeded_and_shows_what_hurrying_is_worth(tmp_path):
    minga, plot = Commands(tmp_path), tmp_path / "plot.svg"
    asked = "simulate", "--hosts", 60, "--jobs", 40
    usual, unhurried = minga.json(*asked, "--set", "hurry=false", "--plot", plot).values()
    assert 1.5 * usual["seconds"] < unhurried["seconds"]
    assert minga.json(*asked) == {"as it stands": usual}
    assert len(etree.parse(plot).findall("{*}polyline")) == 2
    assert "cannot be simulated" in minga.error("simulate", "--set", "validator=gzip")
