import json
import re
import subprocess
from pathlib import Path

import pytest

from bench.neighbours import free_port, running
from minga.cli.output import print_json_list, print_long_table
from minga.duties.catalogue import DUTIES
from tests.support.processes import MINGA, Commands
from tests.support.server import compute, fail

ROOT = Path(__file__).parents[1]


def test_from_files_to_results(server, tmp_path):
    minga = Commands(server.folder.root)
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text(name)
    assert "2 jobs" in minga("submit", "upper", *tmp_path.glob("?.txt"), "--batch", "texts")
    compute(server.client(), tasks=2, stderr=b"\x1b[2Jhello", peaks=(3 << 20, 4 << 20, 2048))
    minga("run", "credit")
    assert "Waiting for another volunteer: 2 jobs" in minga("status")
    shown = minga("job", "a")
    assert re.search(r"returned .* 3 MB +4 MB +2 KB", shown)
    assert "\\x1b[2Jhello" in shown

    minga("host", "trust", "1")
    minga("run", "credit")
    counts = {"waiting": 0, "running": 0, "done": 2, "failed": 0, "cancelled": 0}
    assert minga.json("status", "texts")["jobs"] == counts
    assert minga.json("fetch", "texts", tmp_path / "out")["fetched"] == 2
    assert (tmp_path / "out/b/out").read_text() == "HELLO"


def test_waiting_ends_in_an_error_when_a_job_fails(server):
    minga, laptop = Commands(server.folder.root), server.client(server.admin.weak_key)
    command = [*MINGA, "submit", "upper", __file__, "--wait"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running(command, env=minga.environment, **pipes) as waiting:
        assert "Submitted 1 job" in waiting.stdout.readline()
        for _ in range(4):
            fail(laptop), server.run("credit")
        assert "1 of 1 jobs have no result" in waiting.communicate(timeout=30)[1]
    assert waiting.returncode == 1


def test_remote_use_needs_only_an_address_and_a_token(server, tmp_path):
    remote = Commands(tmp_path / "none", MINGA_URL=server.url, MINGA_TOKEN=server.token)
    assert remote.json("status")["batches"] == []
    elsewhere = f"http://127.0.0.1:{free_port()}/"
    assert "set MINGA_TOKEN" in Commands(server.folder.root, MINGA_URL=elsewhere).error("status")
    away = Commands(tmp_path, MINGA_URL=elsewhere, MINGA_TOKEN="x")
    assert "is `minga up` running" in away.error("status")


def test_errors_are_one_line_with_the_fix(server, tmp_path):
    minga = Commands(server.folder.root)
    assert "did you mean 'upper'" in minga.error("submit", "uper", __file__)
    assert "No such file" in minga.error("submit", "upper", "--table", tmp_path / "none.csv")
    assert "did you mean 'scales'" in minga.error("run", "scale")
    assert "there is no batch" in minga.error("fetch", "none", tmp_path)
    assert "minga init" in Commands(tmp_path).error("status")


def test_the_documented_crontab_does_every_duty(server):
    server.submit()
    compute(server.client(server.admin.weak_key))
    crontab = re.search(r"```crontab\n(.*?)```", (ROOT / "docs/running.md").read_text(), re.DOTALL)[
        1
    ]
    lines = [line.split(None, 5)[5] for line in crontab.splitlines() if "minga run" in line]
    assert {duty for line in lines for duty in line.split()[2:-1]} == DUTIES.keys()
    environment = {"MINGA_PROJECT": str(server.folder.root), "PATH": str(Path(MINGA[0]).parent)}
    for line in lines:
        subprocess.run(["/bin/sh", "-c", line], env=environment, cwd="/", check=True)
    assert server.counts() == {"done": 1}


def test_the_demo_validates_real_results_and_ignores_a_real_projects_settings(tmp_path):
    shown = Commands(tmp_path, MINGA_DATABASE_URL="postgresql://127.0.0.1:1/real")("demo", "--exit")
    # The widest gap below 50 million is a known record.
    assert "gap of 220 after 47326693" in shown
    assert shown.count("validated") == 12
    assert "boinccmd --project_attach http://127.0.0.1:" in shown


@pytest.mark.parametrize("count", [0, 1, 2001])
def test_long_listings_print_every_row(capsys, count):
    print_json_list({"id": n} for n in range(count))
    assert json.loads(capsys.readouterr().out) == [{"id": n} for n in range(count)]
    print_long_table(["id"], ([n] for n in range(count)))
    header, *lines = capsys.readouterr().out.split()
    assert (header, [int(n) for n in lines if n != "id"]) == ("id", list(range(count)))
