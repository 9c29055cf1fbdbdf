"""Adaptive replication, shared addresses, unlike hardware and recalls."""

import pytest

from minga import MingaError
from minga.protocol.resources import Resource
from tests.support.processes import Commands
from tests.support.server import LINUX, compute, finish

PROXIED = 'trusted_proxies = ["127.0.0.1"]\nexempt_networks = ["10.1.0.0/16"]'


def jobs_of(reply):
    return sorted(task.name.partition("_")[0] for task in reply.tasks)


@pytest.fixture
def proven(server):
    """An adaptive app, and a host that is all but certain to be trusted."""
    server.add_app(toml="adaptive_replication = true")
    server.submit(batch="first", prefix="first")
    client = server.client(cpus=8)
    compute(client), server.run("credit")
    assert server.counts() == {"waiting": 1}
    compute(server.client()), server.run("credit")
    server.sql("UPDATE track_records SET valid_streak = 1000000000 WHERE host_id = 1")
    return client


def test_a_proven_host_works_alone_and_proves_nothing_by_it(server, proven):
    server.submit(2)
    proven.call(cpu=2)
    assert server.client().call(cpu=1).tasks == []
    finish(proven), proven.call(), server.run("credit")
    assert server.counts("b") == {"done": 2}
    assert server.project.job("job0").tasks[0].is_alone
    assert server.sql("SELECT max(valid_streak) FROM track_records") == [(1000000000,)]


def test_a_proven_host_still_checks_others(server, proven):
    server.submit()
    compute(server.client(), b"WRONG"), compute(proven), server.run("credit")
    assert server.counts("b") == {"waiting": 1}


def test_a_host_that_fails_has_what_it_holds_checked_after_all(server, proven):
    server.submit(2)
    _, second = proven.call(cpu=2).tasks
    del proven.held[second.name]
    finish(proven, None, state=3, exit_status=1)
    proven.held[second.name] = second
    proven.call(), server.run("credit")
    finish(proven), proven.call(), server.run("credit")
    assert server.counts("b") == {"waiting": 2}


def test_results_that_are_reported_with_an_error_are_checked_too(server, proven):
    server.submit(2)
    proven.call(cpu=2), finish(proven)
    next(iter(proven.finished.values())).exit_status = 1
    proven.call(), server.run("credit")
    assert server.counts("b") == {"waiting": 2}


def test_a_result_that_was_confirmed_after_all_rests_on_its_confirmation(server, proven):
    server.submit()
    proven.call(cpu=1), server.sql("UPDATE track_records SET valid_streak = 0")
    finish(proven), proven.call(), server.run("credit")
    compute(partner := server.client()), server.run("credit")
    assert server.project.recall("host", partner.host_id).jobs == ["b/job0"]


@pytest.fixture
def proxied(start_server):
    server = start_server(settings=PROXIED)
    server.add_app()
    return server


@pytest.mark.parametrize(
    ("one", "other"),
    [("192.0.2.7", "192.0.2.7"), ("192.0.2.7", "::ffff:192.0.2.7"), ("2001:db8::1", "2001:db8::2")],
)
def test_accounts_at_one_address_get_no_second_task_of_a_job(proxied, one, other):
    proxied.submit()
    compute(proxied.client(address=one)), proxied.run("credit")
    neighbour = proxied.client(address=other)
    reply = neighbour.call(cpu=1)
    assert (reply.tasks, "another network address" in reply.messages[0]) == ([], True)
    assert {r.rule for r in proxied.project.why_job("job0").reasons} == {"own_jobs", "same_network"}
    assert proxied.project.why_host(neighbour.host_id).resources[0].reason.rule == "same_network"
    compute(proxied.client(address="198.51.100.1")), proxied.run("credit")
    assert proxied.counts() == {"done": 1}


def test_a_neighbour_gets_the_other_jobs(proxied):
    proxied.submit(3)
    proxied.client(address="192.0.2.7").call(cpu=2)
    assert jobs_of(proxied.client(address="192.0.2.7").call(cpu=2)) == ["job2"]


def test_reporting_from_one_address_is_no_quorum_either(proxied):
    proxied.submit()
    for address in ("192.0.2.1", "192.0.2.2"):
        client = proxied.client(address=address)
        client.call(cpu=1), finish(client)
        client.machine.address = "192.0.2.99"
        client.call()
    proxied.run("credit")
    assert proxied.counts() == {"waiting": 1}
    compute(proxied.client(address="198.51.100.1")), proxied.run("credit")
    assert proxied.states() == ["valid"] * 3


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "10.1.2.3"])
def test_loopback_and_listed_networks_are_exempt(proxied, address):
    proxied.submit()
    compute(proxied.client(address=address)), compute(proxied.client(address=address))
    proxied.run("credit")
    assert proxied.counts() == {"done": 1}


def gpu_host(server, model):
    return server.client(gpus={Resource.NVIDIA: 1}, gpu_model=model)


def test_a_gpu_leaves_its_twins_job_to_another_model_while_there_is_other_work(start_server):
    server = start_server()
    server.add_app([f"1.0/{LINUX}__cuda"])
    server.submit(3)
    taken = [jobs_of(gpu_host(server, model).call(nvidia=1)) for model in "AABAAA"]
    assert taken == [["job0"], ["job1"], ["job0"], ["job2"], ["job1"], ["job2"]]
    server.submit(2, batch="later")
    gpu_host(server, "A").call(nvidia=1)
    server.sql("UPDATE queue SET started_at = started_at - interval '11 minutes'")
    assert jobs_of(gpu_host(server, "A").call(nvidia=1)) == ["job0"]


def test_recalling_a_host_reruns_what_rested_on_it_and_mends_fetched_files(server, tmp_path):
    batch = server.submit(2)
    cheat, partner = server.client(), server.client()
    compute(cheat, b"WRONG"), compute(partner, b"WRONG")
    compute(server.client()), compute(server.client()), server.run("credit", "feeder")
    batch.fetch(tmp_path / "out")
    minga = Commands(server.folder.root)
    assert minga.json("recall", "host", cheat.host_id, "--dry-run")["jobs"] == ["b/job0"]
    assert (server.counts(), server.project.recalls()) == ({"done": 2}, [])

    assert "b/job0" in minga("recall", "host", cheat.host_id)
    server.run("credit")
    assert (server.counts(), server.states()) == (
        {"done": 1, "waiting": 1},
        ["recalled", "returned"],
    )
    reply = cheat.call(cpu=1)
    assert (reply.tasks, "results from this computer" in reply.messages[0]) == ([], True)
    for _ in range(2):
        compute(server.client()), server.run("credit")
    assert server.states() == ["recalled", "invalid", "valid", "valid"]
    assert [task.grant.basis for task in server.project.job("job0").tasks] == ["pfc"] * 4
    assert server.sql("SELECT valid_streak FROM track_records WHERE host_id = 2") == [(0,)]
    assert [job.name for job in batch.as_completed()] == ["job1", "job0"]
    batch.fetch(tmp_path / "out")
    assert (tmp_path / "out/job0/out").read_bytes() == b"HELLO"

    assert minga.json("recall", "list")[0]["jobs"] == 1
    minga("recall", "lift", 1)
    server.submit(batch="more")
    assert len(cheat.call(cpu=1).tasks) == 1


def test_a_result_that_stands_without_the_recalled_volunteer_stays(start_server):
    server = start_server()
    server.add_app(toml="quorum = 3")
    server.submit()
    for _ in range(3):
        compute(server.client())
    server.run("credit")
    assert server.project.recall("volunteer", 4).jobs == []
    assert server.project.recall("volunteer", "V3@example.org").jobs == ["b/job0"]


def test_a_recalled_version_is_run_again_on_the_same_laptop(server):
    server.submit(3, priority=5)
    laptop = server.client(server.admin.weak_key)
    compute(laptop, b"BUG", tasks=2), server.run("credit")
    [running] = laptop.call(cpu=1).tasks
    assert server.project.recall("version", "upper/1.0").jobs == ["b/job0", "b/job1"]
    server.run("credit")
    reply = laptop.call(cpu=2)
    assert (reply.tasks, running.name in laptop.held) == ([], False)

    server.add_app([f"1.1/{LINUX}"])
    compute(laptop, tasks=2), compute(laptop), server.run("credit")
    outputs = {job.output("out").read_bytes() for job in server.project.batch("b").ended()}
    assert (server.counts(), outputs) == ({"done": 3}, {b"HELLO"})


def test_recalling_a_gpu_model_clears_the_host_that_it_outvoted(start_server):
    server = start_server()
    server.add_app([f"1.0/{LINUX}", f"1.0/{LINUX}__cuda"])
    server.submit()
    compute(server.client())
    for _ in range(2):
        host = gpu_host(server, "Faulty 3000")
        host.call(nvidia=1), finish(host, b"WRONG"), host.call(), server.run("credit")
    assert server.states() == ["invalid", "valid", "valid"]
    assert server.project.recall("gpu", "faulty 3000").name == "Faulty 3000"
    server.run("credit")
    assert host.call(nvidia=1).tasks == []
    compute(host), server.run("credit")
    assert server.states() == ["valid", "recalled", "recalled", "valid"]
    assert server.project.job("job0").tasks[0].credit > 0


def test_a_late_report_from_before_a_lifted_recall_does_not_count(server):
    server.submit()
    late = server.client()
    late.call(cpu=1), server.run("deadlines", "credit", days_later=4)
    server.project.recall("host", late.host_id), server.project.lift_recall(1)
    finish(late), late.call(), server.run("credit")
    assert server.states() == ["recalled"]


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        ("host", "9", "no host"),
        ("volunteer", "x@example.org", "no volunteer"),
        ("version", "upper", "say which version"),
        ("version", "upper/2.0", "did you mean '1.00'"),
        ("gpu", "RTX", "no host has had"),
        ("team", "x", "kind"),
    ],
)
def test_a_recall_of_nothing_is_refused(server, kind, name, message):
    with pytest.raises(MingaError, match=message):
        server.project.recall(kind, name)
