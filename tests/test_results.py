"""The life cycle, through the wire and the database."""

import pytest
from sqlalchemy.exc import IntegrityError

from minga import MingaError
from minga.units import DAY
from tests.support.server import compute, fail, finish


def test_two_volunteers_who_agree_finish_a_job_and_get_equal_credit(server):
    batch = server.submit()
    alice, bob = server.client(), server.client()
    assert server.counts() == {"waiting": 1}
    alice.call(cpu=1)
    assert server.counts() == {"running": 1}
    finish(alice, peaks=(300, 200, 100)), alice.call(), server.run("credit")
    status = server.project.status()
    assert (status.jobs.waiting, status.waiting_for_another_volunteer) == (1, 1)
    assert server.project.job("job0").state == "waiting"

    compute(bob), server.run("credit")

    [job] = batch.as_completed()
    assert job.output("out").read_bytes() == b"HELLO"
    first, second = server.project.job("job0").tasks
    assert (first.peak_working_set, first.peak_swap, first.peak_disk) == (300, 200, 100)
    assert second.peak_working_set is None
    assert first.credit == second.credit > 0
    for client in (alice, bob):
        reply = client.call()
        assert float(reply["user_total_credit"]) == pytest.approx(first.credit, abs=1e-6)
        assert reply["host_total_credit"] == reply["user_total_credit"]


def test_credit_follows_the_time_and_speed_of_the_work(server):
    server.submit(flops=1e13)
    clients = [server.client(cpu_flops=4e9), server.client(cpu_flops=4e9)]
    for client in clients:
        client.call(cpu=1)
    server.age_tasks(DAY)
    for client in clients:
        finish(client, elapsed_time=5000), client.call()
    server.run("credit")
    assert server.project.job("job0").tasks[0].credit == pytest.approx(5000 * 4 * 200 / DAY)


def test_a_wrong_answer_is_outvoted_and_earns_nothing(server, tmp_path):
    batch = server.submit()
    compute(server.client(), b"WRONG"), compute(server.client()), server.run("credit")
    assert batch.fetch(tmp_path / "early").done == 0
    compute(server.client()), server.run("credit")
    assert server.states() == ["invalid", "valid", "valid"]
    assert server.project.job("job0").tasks[0].credit == 0
    batch.fetch(tmp_path / "out")
    assert (tmp_path / "out/job0/out").read_bytes() == b"HELLO"


def test_errors_are_retried_until_the_job_fails_with_a_cause(server):
    batch = server.submit()
    for client in (server.client(), server.client()):
        for _ in range(2):
            fail(client), server.run("credit")
        assert client.call(cpu=1).tasks == []
    [job] = batch.as_completed()
    assert (job.state, server.counts()) == ("failed", {"failed": 1})
    with pytest.raises(
        MingaError, match="4 tasks ended in errors: the program exited with status 1"
    ):
        job.output("out")


def test_a_success_with_a_missing_or_different_output_is_retried(server):
    server.submit()
    compute(server.client(), None)
    client = server.client()
    client.call(cpu=1), finish(client)
    [finished] = client.finished.values()
    finished.uploaded = dict.fromkeys(finished.uploaded, b"not what was uploaded")
    client.call(), server.run("credit")
    assert (server.states(), server.counts()) == (["incomplete"] * 2, {"waiting": 1})


def test_a_late_report_counts_before_and_after_the_job_is_done(server):
    server.submit()
    late, later = server.client(), server.client()
    late.call(cpu=1), later.call(cpu=1)
    assert server.run("deadlines", "credit", days_later=2) == [0, 0]
    assert server.run("deadlines", "credit", days_later=4) == [2, 2]
    assert late.call(cpu=1).tasks == []

    compute(server.client()), finish(late), late.call(), server.run("credit")
    assert server.states() == ["valid", "timed_out", "valid"]
    finish(later), later.call(), server.run("credit")
    assert len({task.credit for task in server.project.job("job0").tasks}) == 1


def test_a_late_report_cannot_give_one_volunteer_both_halves_of_a_quorum(server):
    server.submit()
    key = server.new_key()
    slow, quick = server.client(key, name="slow"), server.client(key, name="quick")
    slow.call(cpu=1), server.run("deadlines", "credit", days_later=4)
    compute(quick), finish(slow), slow.call(), server.run("credit")
    assert (server.states(), server.counts()) == (["unused", "returned"], {"waiting": 1})
    with pytest.raises(IntegrityError, match="one_task_for_each_volunteer"):
        server.sql("UPDATE tasks SET state = 'returned'")


def test_a_late_report_bars_its_volunteer_at_once(server):
    server.submit()
    client = server.client()
    client.call(cpu=1), server.run("deadlines", "credit", days_later=4)
    finish(client)
    reply = client.call(cpu=1)
    assert (len(reply.acknowledged), reply.tasks) == (1, [])


def test_repeating_a_report_changes_nothing(server):
    server.submit()
    compute(server.client())
    client = server.client()
    client.call(cpu=1), finish(client)
    request = client.request()
    client.send(request), server.run("credit")
    before = server.project.job("job0")
    for body in (request, request.replace(b"<state>5", b"<state>3")):
        assert len(client.send(body).acknowledged) == 1
        server.run("credit")
    assert server.project.job("job0") == before


def test_the_first_admins_laptop_finishes_a_batch_alone(server):
    server.submit(2)
    laptop = server.client(server.admin.weak_key)
    laptop.call(cpu=2)
    assert server.client().call(cpu=2).tasks == []
    finish(laptop), laptop.call(), server.run("credit")
    assert server.counts() == {"done": 2}


def test_trusting_a_host_settles_the_jobs_that_waited_for_a_second_opinion(server):
    server.submit(2)
    client = server.client()
    compute(client), server.run("credit")
    server.project.trust_host(client.host_id), server.run("credit")
    assert server.counts() == {"done": 1, "waiting": 1}

    client.call(cpu=1)
    server.project.trust_host(client.host_id, is_trusted=False)
    finish(client), client.call(), server.run("credit")
    assert server.project.status().waiting_for_another_volunteer == 1


def test_a_job_that_breaks_its_review_is_set_aside_and_stops_no_other(server):
    server.submit(3)
    compute(server.client(server.admin.weak_key, cpus=3), tasks=3)
    server.sql("ALTER TABLE grants ADD CONSTRAINT poison CHECK (job_id <> 2)")
    server.run("credit")
    assert (server.counts()["done"], server.project.status().set_aside) == (2, 1)
    assert "poison" in server.violations()["no job is set aside"][0]
    server.sql("ALTER TABLE grants DROP CONSTRAINT poison")
    server.run("credit", days_later=1)
    assert server.counts() == {"done": 3}


def test_the_feeder_drops_only_the_lanes_of_ended_batches(server):
    server.submit(batch="first")
    laptop = server.client(server.admin.weak_key)
    compute(laptop)
    server.submit(batch="second", prefix="other")
    assert server.run("credit", "feeder") == [1, 1]
    server.submit(batch="first", prefix="more")
    compute(laptop, tasks=2), server.run("credit")
    assert server.counts() == {"done": 3}


def test_a_forgotten_output_is_named(server):
    server.submit()
    client = server.client()
    [task] = client.call(cpu=1).tasks
    log = f"<file_name>{task.outputs[0]['name']}</file_name>\n<error_code>-161 (not found)"
    finish(client, None, state=3, stderr=log.encode()), client.call()
    assert server.project.job("job0").tasks[0].cause == "the program did not write 'out'"
