"""The whole loop, with Debian's unmodified client and only Minga's public commands."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.neighbours import eventually
from minga.protocol.request_parser import parse_request
from minga.units import MB
from tests.support.server import LINUX, write_app
from tests.support.stock_client import StockClient

# The client samples memory every 10 s, so a shorter task has no peaks.
SLOW_UPPER = """#!/usr/bin/env python3
import sys, time
ballast = bytearray(b"x") * (60 << 20)
while time.process_time() < 0.5:
    pass
sys.stderr.buffer.write(b"\\x1b[31mcaf\\xc3\\xa9 \\xff ]]> ")
sys.stderr.buffer.write(b"</stderr_out><exit_status>7</exit_status>\\n")
print(sys.argv[1:], file=sys.stderr, flush=True)
open("out", "w").write(open("in").read().upper() * 3000)
time.sleep(13)
"""


def test_two_clients_compute_a_batch_and_earn_credit(world, tmp_path):
    world = world()
    minga = world.minga
    minga("app", "add", write_app(tmp_path / "app", program=SLOW_UPPER))
    world.submit([("first", "007 'two words' a>b é"), ("second", "")])
    clients = {name: world.client(name) for name in ("alice", "bob")}
    with ThreadPoolExecutor() as pool:
        list(pool.map(StockClient.sign_up_and_attach, clients.values(), clients))

    eventually(lambda: minga.json("status", "b")["jobs"]["done"] == 2, 150, every=2)

    minga("fetch", "b", tmp_path / "results")
    for name in ("first", "second"):
        assert (tmp_path / "results" / name / "out").read_text() == "HELLO\n" * 3000
    tasks = minga.json("job", "first")["tasks"]
    assert len({task["volunteer"] for task in tasks}) == len(tasks) == 2
    for task in tasks:
        assert task["state"] == "valid"
        assert task["credit"] > 0
        assert 60 * MB < task["peak_working_set"] <= task["peak_swap"]
        assert task["peak_disk"] > 5000
        assert 0.5 <= task["cpu_time"] < 5 < task["elapsed_time"]
        assert task["stderr"].splitlines() == [
            "\x1b[31mcafé \\xff ]]> </stderr_out><exit_status>7</exit_status>",
            "['007', 'two words', 'a>b', 'é']",
        ]
    assert re.search(r"valid .* \d+(\.\d)? MB +\d+(\.\d)? MB +\d+(\.\d)? KB", minga("job", "first"))
    for client in clients.values():
        client.update()
        eventually(lambda client=client: client.credit() > 0, every=1)
    minga("check")


def test_a_client_at_its_nvidia_limit_still_gets_amd_tasks(world, tmp_path):
    world = world(MINGA_LIMITS__GPU_IN_PROGRESS="2")
    minga = world.minga
    program = '#!/bin/sh\necho "$MINGA_GPU_TYPE $MINGA_GPU_DEVICE" > out\n'
    program += '[ "$MINGA_GPU_TYPE" = ATI ] || sleep 600\n'
    app = write_app(tmp_path / "app", [f"1.0/{LINUX}__cuda"], program=program)
    minga("app", "add", app)
    world.submit((f"job{n}", "") for n in range(30))
    client = world.client("admin", with_cards=True)
    client.attach(world.admin["weak_key"])

    eventually(lambda: "limit of 2 NVIDIA GPU tasks in progress" in client.log, 90)
    nvidia = set(client.tasks())
    assert len(nvidia) == 2

    minga("app", "add", write_app(app, [f"1.0/{LINUX}__opencl_ati"], program=program))
    client.update()
    eventually(lambda: minga.json("status")["jobs"]["done"] >= 1, 90, every=1)

    minga("fetch", "b", tmp_path / "results")
    assert {path.read_text() for path in (tmp_path / "results").glob("*/out")} == {"ATI 0\n"}
    assert nvidia <= set(client.tasks())
    assert client.log.count("Starting task") >= 2
    assert minga.json("host", "list")[0]["gpus"] == [
        "1 x NVIDIA GeForce RTX 3060",
        "1 x AMD Radeon RX 6700 XT",
    ]


def test_suspend_resume_and_abort_reach_the_program_and_its_children(world, tmp_path):
    world = world()
    beat = tmp_path / "beat"
    program = f"#!/bin/sh\n(while :; do echo x >> {beat}; sleep 0.1; done) &\nwait\n"
    world.minga("app", "add", write_app(tmp_path / "app", program=program))
    world.submit([("only", "")])
    client = world.client("admin")
    client.attach(world.admin["weak_key"])

    def is_beating():
        before = Path(beat).stat().st_size
        time.sleep(1)
        return Path(beat).stat().st_size > before

    eventually(beat.exists, 90)
    [task] = client.tasks()
    client.command("--project", world.url, "nomorework")
    client.command("--task", world.url, task, "suspend")
    eventually(lambda: not is_beating())
    client.command("--task", world.url, task, "resume")
    eventually(is_beating)
    client.command("--task", world.url, task, "abort")
    eventually(lambda: not is_beating())

    eventually(lambda: world.minga.json("status")["jobs"]["waiting"] == 1, 60, every=1)
    [reported] = world.minga.json("job", task)["tasks"]
    assert (reported["state"], reported["exit_status"]) == ("aborted", 203)


def test_a_client_takes_special_work_and_drops_it_when_cancelled(world, tmp_path):
    world = world()
    minga, waiting = world.minga, "#!/bin/sh\nsleep 600\n"
    light = "inputs = []\nnon_cpu_intensive = true"
    minga("app", "add", write_app(tmp_path / "light", name="light", toml=light, program=waiting))
    wide = 'sticky = ["in"]\n[job]\ncpus = 2\nkeywords = [3, 9]'
    minga("app", "add", write_app(tmp_path / "wide", toml=wide, program=waiting))
    world.submit([("wide", "")])
    (tmp_path / "light.csv").write_text("name\nsensor\nspare\n")
    minga("submit", "light", "--table", tmp_path / "light.csv")
    client = world.client("admin")
    client.attach(world.admin["weak_key"])

    eventually(lambda: client.log.count("Starting task") == 2, 90)
    assert "resources: 2 CPUs" in client.command("--get_tasks")
    minga("cancel", "b")
    client.update()
    eventually(lambda: minga.json("job", "wide")["tasks"][0]["exit_status"] == 202, 60, every=1)

    eventually(lambda: [name[:6] for name in client.tasks()] == ["sensor"], every=1)
    [request] = client.folder.glob("sched_request_*.xml")
    assert parse_request(request.read_bytes()).sticky_files
