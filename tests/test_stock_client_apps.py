"""Each kind of app, under Debian's unmodified client."""

import hashlib
import os
import shutil
import sys

import pytest

from bench.neighbours import eventually, free_port, running
from tests.support.server import LINUX, UPPER, write_app
from tests.support.stock_client import StockClient

COUNTER = """#!/usr/bin/env python3
import os, pathlib, sys, time
saved = pathlib.Path("checkpoint")
first = int(saved.read_text()) if saved.exists() else 0
print("starting at", first, file=sys.stderr, flush=True)
for step in range(first, 4):
    while step == 2 and first == 0:
        time.sleep(1)
    until = time.process_time() + 1
    while time.process_time() < until:
        pass
    print(step, os.environ["WORD"], *sys.argv[1:], flush=True)
    saved.write_text(str(step + 1))
    pathlib.Path("fraction_done").write_text(str((step + 1) / 4))
print(sys.stdin.read().upper(), end="")
"""


def test_a_new_app_computes_a_folder_of_inputs(world, tmp_path):
    world, texts = world(), tmp_path / "my texts"
    texts.mkdir()
    for number in range(1, 5):
        (texts / f"año {number}.txt").write_text("Sí " * number)
    client = world.client("admin")

    world.minga("app", "new", tmp_path / "words")
    world.minga("app", "add", tmp_path / "words")
    client.attach(world.admin["weak_key"])
    world.minga("submit", "words", texts, "--fetch", tmp_path / "results")

    for number in range(1, 5):
        assert (tmp_path / f"results/año {number}/out").read_text() == f"{number} sí\n"


@pytest.mark.parametrize("starter", ["launcher", "wrapper"])
def test_a_program_resumes_from_its_checkpoint_when_the_client_restarts(world, tmp_path, starter):
    toml = 'stdin = "in"\nstdout = "out"\nenv = {WORD = "of"}\nfraction_done_exact = true'
    program = COUNTER.replace("/usr/bin/env python3", os.path.realpath(sys.executable))
    app = write_app(tmp_path / "app", toml=toml, program=program)
    if starter == "wrapper":
        if "BOINC_WRAPPER" not in os.environ:
            pytest.skip("set BOINC_WRAPPER to the path of BOINC's wrapper, built for this machine")
        shutil.copy(os.environ["BOINC_WRAPPER"], app / "1.0" / LINUX / "wrapper")
    world = world()
    world.minga("app", "add", app)
    world.submit([("only", "007 --device 4")])
    client = StockClient(tmp_path / "admin", world.prefix, world.url)
    with client.running():
        client.attach(world.admin["weak_key"])
        eventually(lambda: client.figure("fraction done") == 0.5, 90, every=0.5)
        eventually(lambda: 2 <= client.figure("CPU time at last checkpoint") < 2.6, every=0.5)
    with client.running():
        world.minga("watch", "b", "--fetch", tmp_path / "results")

    lines = (tmp_path / "results/only/out").read_text().splitlines()
    assert lines == [*(f"{step} of 007 --device 4" for step in range(4)), "HELLO"]
    [task] = world.minga.json("job", "only")["tasks"]
    assert "starting at 2" in task["stderr"]
    # The wrapper samples CPU time once a second, and may miss the last.
    assert (3.9 if starter == "launcher" else 3) <= task["cpu_time"] < 5


def test_a_client_follows_two_new_keys_and_takes_a_remote_input(world, tmp_path):
    world = world()
    minga, port = world.minga, free_port()
    minga("app", "add", app := write_app(tmp_path / "app"))
    world.submit([("before", "")])
    client = world.client("admin")
    client.attach(world.admin["weak_key"])
    minga("watch", "b")

    client.command("--project", world.url, "nomorework")
    minga("key", "rotate"), minga("key", "rotate")
    minga("app", "add", write_app(app, [f"1.1/{LINUX}"], program=UPPER + "echo new >> out"))
    digest = hashlib.md5((tmp_path / "in.txt").read_bytes()).hexdigest()
    address = f"http://127.0.0.1:{port}/in.txt#md5={digest}"
    minga("submit", "upper", "--input", f"in={address}", "--set", "name=after", "--batch", "b")
    mirror = [sys.executable, "-m", "http.server", "--bind=127.0.0.1", "-d", tmp_path, port]
    with running([*world.prefix, *mirror]):
        client.command("--project", world.url, "allowmorework")
        client.update()
        minga("watch", "b", "--fetch", tmp_path / "results")

    assert (tmp_path / "results/after/out").read_text() == "HELLO\nnew\n"
    assert [task["state"] for task in minga.json("job", "after")["tasks"]] == ["valid"]
