"""The container set-up, as far as it can be checked without a container engine."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import yaml

from bench.neighbours import eventually, free_port, running
from minga.simulation.client import SimulatedClient
from minga.simulation.messages import Machine
from tests.support.processes import MINGA, Commands, require_program
from tests.support.server import compute, write_app

ROOT = Path(__file__).parents[1]


def test_compose_accepts_the_file_only_with_a_password(tmp_path):
    require_program("docker-compose", "docker-compose")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)

    def validate(**environment):
        environment["PATH"] = os.environ["PATH"]
        command = ["docker-compose", "config"]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert "set POSTGRES_PASSWORD" in validate().stderr
    services = yaml.safe_load(validate(POSTGRES_PASSWORD="p@ss/word").stdout)["services"]
    assert services["web"]["environment"]["PGPASSWORD"] == "p@ss/word"
    assert "ports" not in services["database"]


def test_the_services_commands_finish_a_job_as_plain_processes(tmp_path, new_database):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    port = free_port()
    settings = {"MINGA_DATABASE_URL": new_database(), "MINGA_LISTEN": f"127.0.0.1:{port}"}
    assert settings.keys() < services["web"]["environment"].keys()
    minga, url = Commands(tmp_path / "project", **settings), f"http://127.0.0.1:{port}/"
    admin = minga.json("init", minga.folder, "--url", url)
    assert not (minga.folder / "database").exists()

    with ExitStack() as stack:
        for name in ("web", "duties"):
            stack.enter_context(running(MINGA + services[name]["command"], env=minga.environment))
        eventually(lambda: minga.attempt("status").returncode == 0)
        minga("app", "add", write_app(tmp_path / "app"))
        minga("submit", "upper", tmp_path / "app/app.toml")
        compute(SimulatedClient(url, admin["weak_key"], Machine()))
        eventually(lambda: minga.json("status")["jobs"]["done"] == 1)
