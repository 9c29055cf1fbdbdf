"""Watching, fetching and steering a batch."""

import csv
import gc
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from bench.neighbours import eventually
from minga import MingaError, Project
from minga.jobs.forecast import forecast, window
from minga.jobs.views import JobCounts
from minga.results import cancel
from minga.sdk import progress
from minga.simulation.messages import Finished
from minga.simulation.volunteer import run_task
from minga.units import GB, MB
from tests.support.processes import Commands
from tests.support.proxy import cutting_proxy
from tests.support.server import compute


@pytest.fixture
def laptop(server):
    return server.client(server.admin.weak_key, memory=64 * GB, cpus=4)


def test_map_gives_jobs_in_the_order_of_their_items(server, laptop):
    batch = server.project.submit("upper", [{"in": b"another's", "priority": -1}], "b")
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        stack.callback(batch.cancel)
        mapped = pool.submit(server.project.map, "upper", [b"a", b"b", b"c"], "b")
        eventually(lambda: server.counts() == {"waiting": 4})
        for task in reversed(laptop.call(cpu=3).tasks):
            laptop.finish(Finished(task), {"out": laptop.download(task.inputs[0]).upper()})
            laptop.call(), server.run("credit")
        assert [job.output("out").read_text() for job in mapped.result(30)] == ["A", "B", "C"]


def test_a_download_goes_on_where_it_was_cut(server, laptop, tmp_path):
    content = random.Random(1).randbytes(2 * MB)
    server.submit(), compute(laptop, content), server.run("credit")
    with cutting_proxy(server.url, b"GET /api/outputs", after_bytes=MB) as (url, seen):
        for _ in range(2):
            assert Project(url, server.token).batch("b").fetch(tmp_path / "out").done == 1
    assert [path.read_bytes() for path in (tmp_path / "out/job0").iterdir()] == [content]
    _, second = (request for request in seen if request.startswith(b"GET /api/outputs"))
    assert b"range: bytes=10" in second


def test_what_was_fetched_before_a_recall_is_set_aside(server, laptop, tmp_path):
    batch = server.submit()
    compute(laptop), server.run("credit"), batch.fetch(tmp_path)
    server.project.recall("host", laptop.host_id)
    assert batch.fetch(tmp_path).recalled == ["job0"]
    assert [path.name for path in (tmp_path / "job0").iterdir()] == ["out.recalled"]


def test_folders_go_to_a_program_and_come_back(start_server, tmp_path):
    server = start_server()
    program = "#!/bin/sh\ncp -r data/* made/; mkdir made/empty; echo $WORD; cat"
    toml = 'inputs = ["data/", "in"]\noutputs = ["made/", "said"]\nstdin = "in"\nstdout = "said"'
    server.add_app(toml=f'{toml}\nenv = {{WORD = "two words"}}', program=program)
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/deep/é.txt").write_text("x")
    batch = server.project.submit("upper", [{"name": "a", "data": tmp_path / "data", "in": b"in"}])
    for client in (server.client(), server.client()):
        run_task(client, *client.call(cpu=1).tasks), client.call()
    server.run("credit")
    assert [batch.fetch(tmp_path / "out").done for _ in range(2)] == [1, 1]
    assert (tmp_path / "out/a/made/deep/é.txt").read_text() == "x"
    assert (tmp_path / "out/a/said").read_text() == "two words\nin"
    assert (next(batch.ended()).output("made") / "empty").is_dir()


def test_a_paused_batch_waits(server, laptop):
    minga = Commands(server.folder.root)
    server.submit()
    minga("pause", "b")
    assert laptop.call(cpu=1).tasks == []
    assert "paused" in minga("status") and "minga resume" in server.project.why_job("job0").summary
    minga("resume", "b")
    assert len(laptop.call(cpu=1).tasks) == 1


def test_failures_are_grouped_then_retried_and_exported(server, laptop, tmp_path):
    minga = Commands(server.folder.root)
    batch = server.submit(2, prefix="=job", args=["-n", 7])
    for number in range(4):
        stderr = f"step {number}\nNeeded {number} GB\n".encode()
        compute(laptop, None, tasks=2, state=3, exit_status=137, stderr=stderr)
        server.run("credit")
    shown = minga("failures", "b")
    assert "2 jobs failed" in shown
    assert "8 tasks, such as one of =job0: the program was killed" in shown
    assert "Needed" in shown

    assert "2 failed jobs" in minga("retry", "b", "--set", "memory=32 GB")
    server.run("credit")
    assert server.client(memory=8 * GB).call(cpu=1).tasks == []
    compute(laptop, tasks=2, cpu_time=3.0), server.run("credit")
    assert batch.wait(progress=False) == JobCounts(done=2)

    minga("export", "b", tmp_path / "b.csv")
    with (tmp_path / "b.csv").open(encoding="utf-8-sig") as file:
        first, _ = csv.DictReader(file)
    cells = [first[key] for key in ("name", "args", "state", "tasks", "host")]
    assert cells == ["'=job0", "'-n 7", "done", "5", str(laptop.host_id)]


def test_an_expiry_needs_a_unit(server):
    with pytest.raises(MingaError, match='as in "30 days"'):
        server.submit().set(expire_after="30")


def test_watching_says_why_nothing_runs(server, monkeypatch, capsys):
    monkeypatch.setattr(progress, "EXPLAIN_AFTER", -1)
    server.client(memory=GB)
    next(server.submit(memory="2 GB").watch())
    assert "no active host can take it" in (said := capsys.readouterr().err) and "2 GB" in said


def test_a_notebook_shows_a_bar(server, laptop, monkeypatch):
    shown = []
    handle = SimpleNamespace(update=lambda data, raw: shown.append(data["text/html"]))
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setitem(
        sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: handle)
    )
    batch = server.submit(batch="<b>")
    compute(laptop), server.run("credit"), batch.wait()
    assert shown == [batch._repr_html_()]
    assert shown[0].startswith('<b>&lt;b&gt;</b> <progress value="1" max="1">')


@pytest.mark.parametrize("seed", range(5))
def test_the_finish_mostly_falls_inside_its_estimate(seed):
    chance, total = random.Random(seed), 2000
    speeds = [chance.lognormvariate(0, 0.4) for _ in range(50)]
    free_at, ends = [0.0] * len(speeds), []
    for _ in range(total):
        host = free_at.index(min(free_at))
        free_at[host] += chance.lognormvariate(4, 0.4) / speeds[host]
        ends.append(free_at[host])
    ends.sort()
    hits = []
    for done in range(100, total - 10, 20):
        running, recent = min(len(speeds), total - done), window(done)
        counts = JobCounts(waiting=total - done - running, running=running, done=done)
        told = forecast(counts, recent, ends[done - 1] - ends[done - recent - 1], 0)
        hits.append(told.soonest <= ends[-1] - ends[done - 1] <= told.latest)
    assert sum(hits) >= 0.9 * len(hits)


def test_the_sdk_loads_none_of_the_server():
    code = "import sys; from minga import Project; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sqlalchemy", "fastapi", "cryptography", "pydantic_settings"} & set(loaded)


def test_the_shell_completes_commands_and_batches(server):
    server.submit(batch="texts")
    for words, offered in [("minga fai", "failures"), ("minga fetch te", "texts")]:
        state = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert Commands(server.folder.root, _MINGA_COMPLETE="complete_bash", **state)().split() == [
            offered
        ]


def test_a_huge_batch_is_counted_from_the_other_side_with_the_same_figures(server, monkeypatch):
    server.submit(9), server.submit(2, batch="other", priority=1)
    first, second = server.client(cpus=8), server.client(cpus=8)
    compute(first, tasks=5), server.settle()
    compute(second, tasks=3), second.call(cpu=4)
    usual = server.counts("b"), server.counts("other")
    assert usual[0].keys() == {"waiting", "running"}

    monkeypatch.setattr("minga.jobs.status.HUGE", 0)
    assert (server.counts("b"), server.counts("other")) == usual


@pytest.mark.parametrize("is_listed_first", [False, True])
def test_a_large_batch_is_cancelled_before_its_rows_are_rewritten(
    server, monkeypatch, is_listed_first
):
    monkeypatch.setattr(cancel, "AT_ONCE", 5)
    batch, client = server.submit(2500), server.client()
    [task] = client.call(cpu=1).tasks
    assert (batch.cancel(), batch.cancel()) == (2500, 0)
    assert server.sql("SELECT count(*) FROM jobs WHERE state = 'open'") == [(2499,)]
    assert server.counts() == {"cancelled": 2500}
    assert server.project.job("job7").state == "cancelled"
    assert {job.state for job in batch.jobs()} == {"cancelled"}
    reply = client.call(cpu=1)
    assert (reply["result_abort/name"], reply.tasks) == (task.name, [])
    assert server.violations() == {}
    if not is_listed_first:
        assert server.run("purge") == [2499]
    assert [job.rank for job in batch.ended()] == list(range(1, 2501))
    assert server.run("purge") == [0]


def test_an_export_that_fails_leaves_the_earlier_one(server, tmp_path):
    batch, path = server.submit(2), tmp_path / "b.csv"
    assert batch.export(path) == 2
    earlier = path.read_bytes()
    batch.cancel(), batch.retire()
    with pytest.raises(MingaError, match="retired"):
        batch.export(path)
    assert path.read_bytes() == earlier


def test_no_reply_is_kept_once_it_has_been_read(server):
    batch = server.submit(3)

    def replies():
        return sum(isinstance(each, httpx.Response) for each in gc.get_objects())

    gc.collect(), gc.disable()
    try:
        before = replies()
        assert len(list(batch.jobs())) == 3
        assert replies() == before
    finally:
        gc.enable()
