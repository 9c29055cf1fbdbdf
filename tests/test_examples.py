"""The examples, really computed. The demo's test runs `prime-gaps` as a batch."""

import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.neighbours import eventually, running
from minga.simulation.volunteer import run_task
from tests.support.processes import Commands, require_program
from tests.support.server import compute

EXAMPLES = Path(__file__).parents[1] / "examples"


def work(client):
    for task in client.call(seconds=86400, cpu=2).tasks:
        run_task(client, task)
    client.call()


def test_the_script_finds_a_known_gap(tmp_path):
    Commands(tmp_path)("app", "try", EXAMPLES / "prime-gaps", "--args=2 1500", "--keep", tmp_path)
    assert (tmp_path / "run1/out").read_text() == "gap of 34 after 1327\n"


def test_the_compiled_program_agrees_with_a_build_that_rounds_differently(server, tmp_path):
    require_program("cc", "gcc")
    app, minga = shutil.copytree(EXAMPLES / "heat", tmp_path / "heat"), Commands(server.folder.root)
    subprocess.run(["make", "--always-make", "--directory", app], check=True)
    minga("app", "add", app)
    minga("submit", "heat", app / "rod.txt", "--sweep", "steps=5000", "--batch", "b")
    work(server.client())

    source = (app / "heat.c").read_text().replace("now[i] + DIFF", "now[i] / 3 * 3 + DIFF")
    subprocess.run(
        ["cc", "-xc", "-o", tmp_path / "other", "-"], input=source, text=True, check=True
    )
    rod = (app / "rod.txt").read_bytes()
    other = subprocess.check_output([tmp_path / "other", "5000"], input=rod)
    compute(server.client(), other), server.settle()

    assert server.states("rod,steps=5000") == ["valid", "valid"]
    minga("fetch", "b", tmp_path / "out")
    accepted = (tmp_path / "out/rod,steps=5000/cooled.csv").read_text()
    assert accepted != other.decode()
    settled = [float(row["temperature"]) for row in csv.DictReader(accepted.splitlines())]
    assert settled == pytest.approx(range(10, 31, 2))


def test_the_sweep_ends_in_a_plot(server, tmp_path):
    minga, laptop = Commands(server.folder.root), server.client(server.admin.weak_key)
    minga("app", "add", EXAMPLES / "wildfire")
    options = {"env": minga.environment, "cwd": tmp_path, "stdout": subprocess.PIPE, "text": True}
    with running([sys.executable, EXAMPLES / "wildfire/plot.py"], **options) as script:
        eventually(lambda: (work(laptop), server.run("credit"), script.poll() is not None)[-1], 90)
        shares = [int(share) for share in re.findall(r"(\d+)%", script.stdout.read())]
    # Fire crosses a square grid from a density of 0.593 up.
    assert len(shares) == 7 and max(shares[:3]) < 25 and min(shares[4:]) > 75
    assert (tmp_path / "wildfire.png").read_bytes().startswith(b"\x89PNG")
