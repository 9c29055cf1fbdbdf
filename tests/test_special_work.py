"""Work that is bound to some hosts, and messages about work that a host already has."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from minga import MingaError
from minga.protocol.resources import Resource
from minga.units import DAY
from tests.support.processes import Commands
from tests.support.server import LINUX, compute, fail, finish

WINDOWS = {"platform": "windows_x86_64", "host_facts": {"os_name": "Microsoft Windows 11"}}
BOTH = [f"1.0/{LINUX}", "1.0/windows_x86_64"]


def aborts(reply):
    return {e.findtext("name"): e.tag for e in reply.root if e.tag.startswith("result_abort")}


def test_a_jobs_copies_stay_in_one_class_until_it_has_waited_too_long(start_server):
    server = start_server()
    server.add_app(BOTH, 'homogeneous_redundancy = "coarse"\nrelease_after = "1 day"')
    server.submit(2)
    compute(server.client(), b"linux", tasks=2)
    windows = server.client(**WINDOWS)
    assert "same kind of computer (other x86)" in windows.call(cpu=2).messages[0]
    compute(server.client(), b"linux"), server.run("credit")
    assert server.counts() == {"done": 1, "waiting": 1}

    assert server.run("release") == [0]
    assert server.run("release", "credit", days_later=2) == [1, 1]
    compute(windows, b"windows"), server.run("credit")
    assert server.client().call(cpu=1).tasks == []
    compute(server.client(**WINDOWS), b"windows"), server.run("credit")
    assert server.states("job1") == ["unused", "valid", "valid"]


def test_hosts_of_two_classes_calling_at_once_never_share_a_job(start_server):
    server = start_server()
    server.add_app(BOTH, 'homogeneous_redundancy = "fine"')
    server.submit(40)
    clients = [server.client(**details) for details in [{}, WINDOWS] * 4]
    with ThreadPoolExecutor(8) as pool:
        for _ in range(12):
            list(pool.map(lambda client: client.call(cpu=2), clients))
    mixes = server.sql("SELECT count(*), count(DISTINCT host_class) FROM tasks GROUP BY job_id")
    assert mixes == [(2, 1)] * 40


def test_a_committed_job_keeps_its_version_though_superseded_and_deprecated(start_server):
    server = start_server()
    server.add_app(BOTH, "homogeneous_version = true")
    server.submit(2)
    server.client().call(cpu=1)
    server.add_app([f"1.1/{LINUX}"], "homogeneous_version = true")
    server.project.set_stage("upper", "1.0", "deprecated")
    assert server.client(**WINDOWS).call(cpu=2).tasks == []
    reply = server.client().call(cpu=2)
    assert [result.findtext("version_num") for result in reply.root.iter("result")] == [
        "100",
        "101",
    ]


def test_a_commitment_goes_with_the_last_task_that_made_it(start_server):
    server = start_server()
    server.add_app(BOTH, "homogeneous_version = true")
    server.submit()
    fail(server.client()), server.run("credit")
    assert len(server.client(**WINDOWS).call(cpu=1).tasks) == 1


def test_a_retry_waits_for_a_reliable_host_but_not_for_ever(start_server):
    server = start_server()
    server.add_app(toml="quorum = 1\nreliable_retries = true")
    server.submit(10, batch="proof", prefix="proof")
    reliable, new = server.client(cpus=10), server.client()
    compute(reliable, tasks=10)
    server.submit(2)
    compute(server.client(), None, tasks=2, state=3, exit_status=1), server.run("credit")

    assert "10 valid results in a row" in new.call(cpu=1).messages[0]
    [task] = reliable.call(cpu=1).tasks
    assert task.deadline == pytest.approx(time.time() + 1.5 * DAY, abs=60)
    server.run("release", "credit", days_later=1)
    assert len(new.call(cpu=1).tasks) == 1


def test_a_wrong_answer_shrinks_the_quota(start_server):
    server = start_server(daily_quota=5)
    server.add_app()
    server.submit()
    wrong = server.client(cpus=1)
    compute(wrong, b"WRONG"), compute(server.client()), server.run("credit")
    compute(server.client()), server.run("credit")
    server.submit(20, prefix="more")
    assert len(wrong.call(DAY, cpu=1).tasks) == 4 - 1


def test_a_host_prefers_jobs_whose_sticky_file_it_has(start_server, tmp_path):
    server = start_server()
    server.add_app(toml='quorum = 1\nsticky = ["in"]')
    for name in "abcdef":
        (tmp_path / name).write_text(name)
    server.project.submit("upper", [{"in": tmp_path / name} for name in "abcdef" * 4])
    client = server.client()
    [file] = client.call(cpu=1).tasks[0].inputs
    assert file.info.find("sticky") is not None
    client.machine.extra_xml = (
        f"<file_info>\n<name>{file['name']}</name>\n<status>1</status>\n</file_info>"
    )
    assert [client.call(cpu=1).tasks[0].inputs[0]["name"] for _ in range(3)] == [file["name"]] * 3


def test_placement_can_change_while_jobs_wait(server):
    server.submit(10)
    first, second = server.client(), server.client()
    server.project.set("volunteer", "v3@example.org", {"team": "Andes"})

    def takers():
        return [client.host_id for client in (first, second) if client.call(cpu=1).tasks]

    for changes, expected in [
        ({"host": 2}, [2]),
        ({"host": None, "volunteer": "v2@example.org"}, [1]),
        ({"volunteer": None, "team": "Andes"}, [2]),
        ({"team": None, "resource": "nvidia"}, []),
        ({"resource": None, "version": "1.0"}, [1, 2]),
    ]:
        server.project.set("batch", "b", changes)
        assert takers() == expected


def test_clearing_a_batchs_placement_never_widens_that_of_its_jobs(server):
    first, second = server.client(), server.client()
    server.submit(host=first.host_id, priority=5)
    server.project.set("batch", "b", {"priority": 0})
    assert server.project.set("batch", "b", {"priority": None})["priority"] is None
    with pytest.raises(MingaError, match="no host to clear, but its jobs were given their own"):
        server.project.set("batch", "b", {"host": None})
    server.project.set("batch", "b", {"host": second.host_id, "team": None})
    server.project.set("batch", "b", {"host": None})
    assert [len(client.call(cpu=1).tasks) for client in (second, first)] == [0, 1]


def test_one_job_can_be_placed_apart_from_its_batch_even_once_started(server):
    server.submit(3)
    first, second = server.client(), server.client(cpus=8)
    first.call(cpu=1)
    server.project.set("batch", "b", {"host": 1})
    for name in ("job0", "job2"):
        server.project.set("job", name, {"host": 2, "cpus": 4})
    reply = second.call(DAY, cpu=8)
    assert [(task.workunit, task.plan_class) for task in reply.tasks] == [
        ("job0_j1", "c4_g0"),
        ("job2_j3", "c4_g0"),
    ]


def test_a_mistaken_setting_is_named(server):
    server.submit()
    for subject, name, changes, said in [
        ("batch", "b", {"wieght": 2}, "did you mean 'weight'"),
        ("batch", "b", {"weight": 0}, "weight"),
        ("batch", "b", {"host": 9}, "there is no host 9"),
        ("job", "job0", {"version": "2.0"}, "version 2.00, and the app has 1.00"),
        ("job", "job0", {"resource": "cpu", "gpus": 1}, "rules out"),
        ("preferences", "1", {"apps": "uper"}, "did you mean 'upper'"),
        ("volunteer", "x@example.org", {}, "no volunteer"),
        ("host", "vm", {}, "no host"),
    ]:
        with pytest.raises(MingaError, match=said):
            server.project.set(subject, name, changes)


def test_priorities_and_scores_from_the_command_line(server):
    minga = Commands(server.folder.root)
    server.submit(9, batch="usual")
    minga("submit", "upper", __file__, "--batch", "urgent", "--set", "priority=1")
    assert "priority = -1" in minga("set", "scores", "priority=-1")
    client = server.client()
    assert client.call(cpu=1).tasks[0].name.startswith("job")
    assert minga.json("set", "scores", "priority=")["priority"] == 100
    assert client.call(cpu=1).tasks[0].name.startswith("test_special_work")


def test_preferences_follow_the_hosts_venue_however_they_were_set(start_server):
    server = start_server()
    server.add_app([f"1.0/{LINUX}", f"1.0/{LINUX}__cuda"])
    server.submit(20)
    client = server.client(gpus={Resource.NVIDIA: 1})

    def resources():
        return {task.resource for task in client.call(cpu=2, nvidia=1).tasks}

    xml = """<project_preferences><no_cuda>1</no_cuda><no_cpu>0</no_cpu>
        <venue name="work"><no_cpu/><project_specific><app_id>1</app_id></project_specific></venue>
        </project_preferences>"""
    form = {"account_key": client.key, "project_prefs": xml}
    assert "<success/>" in server.http.post("am_set_info.php", data=form).text
    assert resources() == {Resource.CPU}
    venue = {"hostid": client.host_id, "venue": "work"}
    assert (
        "error_num"
        in server.http.get(
            "am_set_host_info.php", params=venue | {"account_key": server.new_key()}
        ).text
    )
    server.http.get("am_set_host_info.php", params=venue | {"account_key": client.key})
    assert resources() == {Resource.NVIDIA}

    assert server.project.set("preferences", 2, {"max_jobs": 1}, venue="work")["apps"] == ["upper"]
    assert (
        "limit of 1 task in progress, which your project preferences set"
        in client.call(nvidia=1).messages[0]
    )


def test_a_broadcast_runs_once_on_each_matching_host_until_cancelled(server, tmp_path):
    batch = server.project.submit("upper", [{"name": "probe", "in": __file__}], broadcast=True)
    key = server.new_key()
    first, second = server.client(key, name="a"), server.client(key, name="b")
    compute(first, b"a"), fail(second), server.run("credit", "feeder")
    assert [client.call(cpu=2).tasks for client in (first, second, server.client(**WINDOWS))] == [
        []
    ] * 3
    assert len(server.client().call(cpu=2).tasks) == 1
    batch.fetch(tmp_path / "out")
    assert {job.name: job.state for job in batch.ended()} == {
        "probe-host1": "done",
        "probe-host2": "failed",
    }
    assert (tmp_path / "out/probe-host1/out").read_bytes() == b"a"
    assert batch.status().batches[0].is_broadcasting
    assert batch.cancel() == 1
    assert not batch.status().batches[0].is_broadcasting
    assert server.client().call(cpu=2).tasks == []


def test_cancelling_aborts_running_tasks_and_keeps_finished_results(server, tmp_path):
    batch = server.submit(5)
    compute(server.client(server.admin.weak_key))
    client = server.client()
    compute(client), server.run("credit")
    [task] = client.call(cpu=1).tasks

    assert "Cancelled 4 jobs" in Commands(server.folder.root)("cancel", "b")

    reply = client.call(cpu=2)
    assert (aborts(reply), reply.tasks) == ({task.name: "result_abort"}, [])
    client.call(), server.run("credit")
    assert server.counts() == {"done": 1, "cancelled": 4}
    assert (server.states("job1"), server.states("job2")) == (["unused"], ["aborted"])
    assert [job.state for job in batch.as_completed()] == ["done"] + ["cancelled"] * 4


def test_a_task_that_can_still_earn_credit_is_aborted_only_if_unstarted(server):
    server.submit()
    slow = server.client()
    [task] = slow.call(cpu=1).tasks
    assert aborts(slow.call()) == {}
    compute(server.client(server.admin.weak_key)), server.run("credit")
    assert aborts(slow.call()) == {task.name: "result_abort_if_not_started"}
    finish(slow), slow.call(), server.run("credit")
    assert server.states() == ["valid", "valid"]
    slow.held = {"never_sent": task}
    assert aborts(slow.call()) == {"never_sent": "result_abort"}


def test_trickles_go_both_ways_once(server):
    server.submit()
    client, other = server.client(), server.client()
    [task] = client.call(cpu=1).tasks
    message = f"<msg_from_host>\n<result_name>{task.name}</result_name>\n<time>7</time>\n"
    message += "<a> & é\0\n</msg_from_host>\n"
    client.machine.extra_xml, other.machine.extra_xml = message, message.replace("7", "8")
    for caller in (client, client, other):
        assert caller.call().root.find("message_ack") is not None
    for text in ("<go>1</go>", "<go>2</go>"):
        server.project.send_trickle(task.name, text)
    down = client.call().root.findall("trickle_down")
    assert sorted(each.findtext("go") for each in down) == ["1", "2"]
    assert {each.findtext("result_name") for each in down} == {task.name}
    assert len({each.findtext("time") for each in down}) == 2
    assert client.call().root.find("trickle_down") is None
    stored = server.project.job("job0").tasks[0].trickles
    assert [each.text for each in stored] == ["<a> & é\\x00", "<go>1</go>", "<go>2</go>"]
    with pytest.raises(MingaError, match="cannot pass on"):
        server.project.send_trickle(task.name, "</trickle_down><project_is_down/>")


def test_the_census_sets_size_classes_and_caps_benchmarks(start_server):
    server = start_server()
    server.add_app(toml="size_classes = 3")
    key = server.new_key()
    for number in range(1, 21):
        server.client(key, name=str(number), cpu_flops=9e10 if number == 20 else 5e9)
    server.sql(
        "INSERT INTO track_records SELECT id, 1, 0, 0, 1, 1.0 / id, 0, 0, 0, 0, 0, 0, 0"
        " FROM hosts WHERE id < 10"
    )
    assert server.run("census") == [1]
    assert server.sql("SELECT size_thresholds FROM apps") == [(pytest.approx([4, 7]),)]
    server.submit()
    assert server.client(cpu_flops=9e10).call(cpu=1)["app_version/flops"] == "5500000000"


@pytest.mark.parametrize(
    "fault", ["small requests", "dropped replies", "absurd speed", "old number"]
)
def test_a_broken_client_never_holds_more_than_it_can_finish(server, fault):
    """Each job takes one of its 2 cores for a day, and is due in 3."""
    server.submit(200, flops=4e9 * DAY)
    client = server.client(cpus=2, cpu_flops=1e25 if fault == "absurd speed" else 4e9)
    client.call()
    for _ in range(30):
        reply = client.send(client.request(1 if fault == "small requests" else 28 * DAY, cpu=2))
        if fault != "dropped replies":
            client.accept(reply)
        if fault == "old number" and client.seqno > 1:
            client.seqno = 0
    assert 2 <= server.counts()["running"] <= 6

    client.call()
    held = len(client.held)
    finish(client), client.call()
    assert server.sql("SELECT state, count(*) FROM tasks GROUP BY 1") == [("returned", held)]


def test_a_copy_is_told_to_drop_a_task_that_the_original_has_returned(server):
    server.submit()
    original = server.client()
    [task] = original.call(cpu=1).tasks
    clone = copy.copy(original)
    clone.held, clone.finished = dict(original.held), {}
    original.call(), original.call()
    assert aborts(clone.call()) == {}
    finish(original), original.call()
    assert aborts(clone.call()) == {task.name: "result_abort"}


def test_a_lost_task_is_not_sent_again_against_new_preferences(server):
    server.submit()
    client = server.client()
    client.send(client.request(cpu=1))
    server.project.set("preferences", 2, {"never_use": "cpu"})
    assert (client.call(cpu=1).tasks, server.states()) == ([], ["lost"])


def test_nothing_is_kept_for_an_idle_host_whose_owner_started_it(server):
    server.add_app(toml='homogeneous_redundancy = "coarse"')
    server.submit(10)
    assert len(server.client(cpus=32).call(DAY, cpu=32).tasks) == 10
    assert server.project.why_host(1).resources[0].would_get == 0
    assert len(server.client(cpus=2).call(DAY, cpu=2).tasks) == 10


def test_a_batchs_started_jobs_go_before_its_fresh_ones_of_another_size(server):
    server.submit(5, prefix="big", memory="8 GB"), server.submit(2, prefix="small")
    server.client(memory=2**30).call(cpu=2)
    assert {task.name[:5] for task in server.client().call(cpu=2).tasks} == {"small"}


def test_a_job_set_by_hand_follows_its_batch_in_everything_else(server):
    server.submit(cpus=64)
    server.project.set("batch", "b", {"cpus": 2, "priority": 7})
    shown = server.project.set("job", "job0", {"priority": 0})
    assert (shown["cpus"], shown["priority"]) == (2, 0)
    assert server.project.set("job", "job0", {"priority": None})["priority"] == 7
    assert len(server.client().call(cpu=2).tasks) == 1
