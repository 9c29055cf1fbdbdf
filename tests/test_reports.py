"""Reports and alarms."""

import base64
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from minga import MingaError, Project
from minga.protocol.resources import Resource
from minga.units import GB, MB
from tests.support.browsing import admin_of, submitter_of
from tests.support.learning import run_round, taking
from tests.support.processes import Commands
from tests.support.server import LINUX, compute, finish


@pytest.fixture
def server(start_server):
    server = start_server()
    server.add_app(toml="quorum = 1")
    return server


def alarms(server, **options):
    server.run("alarms", **options)
    found = server.project.alarms()
    return {alarm.kind: alarm.subject for alarm in found if alarm.kind != "lagging_duty"}


def test_an_entry_that_matters_on_one_host_is_shown_and_an_even_one_is_not(server):
    small, large = server.client(), server.client()
    for batch, seconds in {
        "bulk": (18996, 4979004),
        "even": (4, 996),
        "<lump>": (1000, 0),
    }.items():
        for client, each in zip((small, large), seconds, strict=True):
            if each:
                server.submit(1, batch, prefix=f"{each}", host=client.host_id)
                run_round(server, [client], taking(each), days=60)

    minga = Commands(server.folder.root)
    report = minga.json("report", "time")
    bulk, lump = report["apps"][0]["children"][0]["children"]
    assert (bulk["name"], lump["name"], report["hidden"]) == ("bulk", "<lump>", 1)
    figures = [lump[key] for key in ("share", "worst_share", "worst_host", "imbalance")]
    assert figures == pytest.approx([0.0002, 0.05, small.host_id, 2])
    text = minga("report", "time")
    assert ["<lump>", "16.7", "minutes", "0.02%", "2x", "1", "5%"] in map(
        str.split, text.splitlines()
    )
    assert "even" not in text and "even" in minga("report", "time", "--threshold", "0.01")
    assert "<lump> 16.7 minutes 0.02%" in admin_of(server).open("admin/reports/time").text


def test_peaks_are_set_against_bounds_and_the_highest_names_its_host(server):
    server.submit(4)
    clients = [server.client() for _ in range(4)]
    peaks = dict(zip(clients, (50 * MB, 60 * MB, 3 * GB, 0), strict=True))
    run_round(server, clients, lambda client, *_: {"peaks": (peaks[client], 0, 0)})
    [use] = server.project.memory_report("b")
    assert (use.hosts, use.memory_bound, use.typical_memory) == (3, 200 * MB, 60 * MB)
    assert (use.peak_memory, use.peak_memory_host, use.peak_disk) == (3 * GB, 3, None)
    minga = Commands(server.folder.root)
    assert "3 GB (host 3)" in minga("report", "memory")
    assert "4 tasks, 4 volunteers" in minga("report", "estimates")


def test_a_version_is_compared_with_its_predecessor_on_the_same_hosts(server):
    server.submit(20)
    old_hands, newcomers = ([server.client() for _ in range(count)] for count in (3, 5))
    run_round(server, old_hands, lambda client, *_: {"elapsed_time": 100 * client.host_id})
    server.add_app([f"1.1/{LINUX}"], toml="quorum = 1")
    run_round(server, old_hands, lambda client, *_: {"elapsed_time": 150 * client.host_id})
    run_round(server, newcomers, taking(1))

    _, new = server.project.version_report()
    assert (new.predecessor, new.hosts, new.time_ratio) == ("1.00", 3, pytest.approx(1.5))
    assert "1.5x" in Commands(server.folder.root)("report", "versions")
    assert alarms(server) == {"slower_version": f"upper/1.01/{LINUX}"}
    server.project.set_stage("upper", "1.1", "deprecated")
    assert alarms(server) == {}


def test_a_version_that_fails_nearly_everywhere_is_paused_and_its_jobs_are_saved(server):
    server.add_app([f"1.1/{LINUX}"], toml="quorum = 1")
    server.submit(1), server.submit(1, prefix="other")
    clients = [server.client() for _ in range(3)]
    for client in clients[:2] * 2:
        run_round(server, [client], taking(1, exit_status=1))
    assert server.run("brake") == [0]
    run_round(server, clients[2:], taking(1, exit_status=1))
    assert server.counts()["failed"] >= 1

    assert server.run("brake", "credit")[0] == 1
    assert alarms(server) == {"paused_version": f"upper/1.01/{LINUX}"}
    run_round(server, clients, taking(1))
    assert server.counts() == {"done": 2}
    assert server.project.job("job0").tasks[-1].version == f"1.00/{LINUX}"

    server.project.set_stage("upper", "1.1", "live")
    assert server.run("brake") == [0]
    assert alarms(server) == {"failing_version": f"upper/1.01/{LINUX}"}


def test_a_few_quick_failures_pause_nothing_while_others_compute(server):
    server.submit(20)
    for _ in range(2):
        server.client().call(cpu=1)
    run_round(server, [server.client() for _ in range(3)], taking(1, exit_status=1))
    assert server.run("brake") == [0]


def test_a_card_that_is_outvoted_raises_an_alarm(start_server):
    server = start_server()
    server.add_app([f"1.0/{LINUX}", f"1.0/{LINUX}__cuda"])
    server.submit(3)
    cards = [server.client(gpus={Resource.NVIDIA: 1}, gpu_model="Odd 9000") for _ in range(3)]
    for card in cards:
        server.submit(1, f"for{card.host_id}", priority=card.host_id)
        run_round(server, [card], taking(9, output=b"wrong"), nvidia=1)
        for _ in range(2):
            run_round(server, [server.client()], taking(9))
    assert alarms(server) == {"disagreeing_gpu": "upper: Odd 9000"}


@pytest.fixture
def inbox():
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204 if len(posts) > 1 else 500)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever).start()
        yield f"http://127.0.0.1:{listener.server_port}/", posts
        listener.shutdown()


def test_an_alarm_reaches_the_page_the_metrics_and_the_webhook(start_server, inbox):
    url, posts = inbox
    server = start_server(settings=f'alarm_webhook = "{url}"')
    server.add_app(toml="quorum = 1")
    server.submit(3, 'a "b"')
    run_round(server, [server.client() for _ in range(3)], taking(600, cpu_time=1))
    with pytest.raises(Exception, match="answered 500"):
        server.run("alarms")
    assert alarms(server) == {"idle_cpu": 'a "b"'}

    headers, body = posts[-1]
    assert (len(posts), json.loads(body)["state"]) == (2, "raised")
    key = base64.b64decode(server.project.alarm_secret().removeprefix("whsec_"))
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"][3:]
        == base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    )
    metrics = server.http.get("api/metrics", headers={"authorization": f"Bearer {server.token}"})
    assert 'minga_alarm{kind="idle_cpu",subject="a \\"b\\""} 1.0' in metrics.text
    assert "0.2% of their CPUs" in admin_of(server).text
    assert "idle_cpu" in Commands(server.folder.root)("alarms")

    assert alarms(server, days_later=2) == {}
    assert ("idle_cpu", "cleared") in {
        (b["kind"], b["state"]) for b in (json.loads(b) for _, b in posts)
    }


def test_a_stalled_batch_and_a_lagging_duty_raise_alarms(server):
    server.submit()
    assert alarms(server) == {}
    assert alarms(server, days_later=0.1) == {"stalled_batch": "b"}
    server.client().call(cpu=1)
    assert alarms(server, days_later=0.1) == {}

    server.run("alarms", "credit")
    assert server.project.alarms() == []
    server.sql("UPDATE duty_runs SET ran_at = now() - interval '1 hour' WHERE name = 'alarms'")
    assert [(a.kind, a.subject) for a in server.project.alarms()] == [("lagging_duty", "alarms")]


def test_a_submitter_sees_reports_of_their_own_batches_only(server):
    server.submit()
    run_round(server, [server.client()], taking(5))
    server.project.add_submitter("eve@example.org", ["upper"])
    eve = Project(server.url, server.project.create_token("eve@example.org").token)
    assert eve.efficiency_report().batches == eve.memory_report() == eve.estimates() == []
    for call in (eve.time_report, eve.version_report, eve.alarms, eve.alarm_secret):
        with pytest.raises(MingaError, match="that takes"):
            call()
    for kind in ("efficiency", "memory", "estimates", "usage"):
        assert admin_of(server).open(f"admin/reports/{kind}").page.findtext(".//td") == "b"
        assert submitter_of(server, "eve").open(f"admin/reports/{kind}").page.find(".//td") is None


def test_usage_counts_each_reported_task_once_whatever_becomes_of_it(server):
    def usage():
        [row] = server.project.usage()
        return row.tasks, row.valid, row.elapsed_time, row.cpu_time, row.peak_working_set

    server.submit()
    compute(server.client(), None, state=6, exit_status=203, elapsed_time=1, peaks=(900, 0, 0))
    server.run("credit")
    compute(server.client(), None, state=3, exit_status=1, elapsed_time=2, cpu_time=1)
    server.run("credit")
    (late := server.client()).call(cpu=1)
    server.run("deadlines", "credit", days_later=30)
    assert (server.states(), usage()) == (["aborted", "error", "timed_out"], (2, 0, 3, 2, 900))

    finish(late, elapsed_time=4), late.call(), server.run("credit", days_later=30)
    assert usage() == (3, 1, 7, 6, 900)
    server.project.recall("host", late.host_id), server.run("credit", days_later=30)
    compute(server.client(), elapsed_time=8), server.run("credit", days_later=30)
    assert (server.states()[2:], usage()) == (["recalled", "valid"], (4, 2, 15, 14, 900))
    earned = sum(task.credit or 0 for task in server.project.job("job0").tasks)
    assert server.project.usage()[0].credit == pytest.approx(earned)


def test_a_task_that_is_reported_just_before_a_purge_is_in_the_usage(server):
    batch = server.submit()
    (client := server.client()).call(cpu=1)
    batch.cancel(), batch.retire()
    finish(client, None, state=6, exit_status=203, elapsed_time=5), client.call()
    assert server.run("purge") == [0]
    assert server.run("credit", "purge")[1] == 1
    assert [(row.tasks, row.elapsed_time) for row in server.project.usage()] == [(1, 5)]


def test_usage_takes_no_more_time_from_a_report_than_its_task_had(server):
    server.submit(deadline="1 hour")
    compute(server.client(), None, state=3, exit_status=1, elapsed_time=1e17), server.run("credit")
    [row] = server.project.usage()
    assert (row.elapsed_time, row.cpu_time) == pytest.approx((3600, 256 * 3600), rel=0.01)
