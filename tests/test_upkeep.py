"""Backups, maintenance, restarts, overload and the doctor."""

import asyncio
import json
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from alembic import command

from bench.neighbours import eventually, free_port
from minga import MingaError, Project
from minga.db.engine import is_outage
from minga.db.migrate import migrate
from minga.dispatch import scheduler
from minga.dispatch.feeder import Feeder
from minga.protocol.request_parser import MAX_REQUEST_SIZE
from minga.sdk.transport import patiently
from minga.simulation.client import SimulatedClient, create_account
from minga.simulation.messages import Machine
from minga.web import connections
from tests.support.processes import NO_LIMITS, Commands, workers
from tests.support.server import LARGE, compute, finish, write_app


def test_hosts_that_are_ahead_of_a_backup_carry_on(tmp_path, new_database):
    url, backup = f"http://127.0.0.1:{free_port()}/", tmp_path / "backup"
    old, new = (Commands(tmp_path / name, **NO_LIMITS) for name in ("old", "new"))
    old("init", old.folder, "--url", url, "--database-url", new_database("migrated"))
    project = Project(url, (old.folder / "keys/admin.token").read_text())
    with old.up():
        patiently(project.status)
        project.add_app(write_app(old.folder / "apps/upper"), old.folder / "keys/code_signing.pem")
        project.submit("upper", [{"in": LARGE}, {"in": b"\\\n\t"}, {"in": b""}], "b")
        ann, bob = (
            SimulatedClient(url, create_account(url, n, f"{n}@a.org"), Machine()) for n in "ab"
        )
        for client in (ann, bob):
            client.call()
        [kept] = ann.call(cpu=1).tasks
        assert "holds the signing key" in old("backup", backup)
        project.submit("upper", [{"in": b"lost"}], "b")
        lost = {task.name for client in (ann, bob) for task in client.call(1e6, cpu=2).tasks}
        assert len(lost) == 7
    assert "exists already" in old.error("backup", backup)
    assert backup.stat().st_mode & 0o077 == 0
    shutil.rmtree(old.folder / "keys")
    assert "lacks the signing key" in old("backup", tmp_path / "keyless")
    assert "set MINGA_TOKEN" in old.error("status")
    assert "code_signing.pem is not here" in old.attempt("doctor").stdout

    whole, database = backup.read_bytes(), ["--database-url", new_database()]
    for damaged in (whole[:-9], whole[:-2] + b"xx", whole[:1000], b"text"):
        (tmp_path / "damaged").write_bytes(damaged)
        assert "damaged" in new.error("restore", tmp_path / "damaged", new.folder, *database)
    new("restore", backup, new.folder, *database)
    for taken in (old.folder, new.folder):
        error = new.error("restore", backup, taken, "--database-url", new_database())
        assert f"{taken} holds a project already" in error
    for variable, cause in {
        "MINGA_LOG_FORMAT": "the database holds a project already",
        "MINGA_DATABASE_URL": "MINGA_DATABASE_URL would override",
        "MINGA_STORAGE__ACCESS_KEY": "the old project's bucket",
    }.items():
        third = Commands(tmp_path / "third", **{variable: "text"})
        assert cause in third.error("restore", backup, third.folder, *database)
    with new.up():
        patiently(project.status)
        project.submit("upper", [{"in": b"new"}], "b")
        finish(bob)
        assert {task.name for task in ann.held.values()} & lost
        ann.call()
        assert list(ann.held) == [kept.name]
        assert ann.download(kept.inputs[0]) == LARGE
        sent = set()
        while project.status().jobs.done < 4:
            for client in (ann, bob):
                finish(client)
                sent |= {task.name for task in client.call(1e6, cpu=2).tasks}
        assert len(sent) == 7 and sent.isdisjoint(lost)
        assert "1 version unchanged" in new("app", "add", new.folder / "apps/upper")
        new("check")


def test_a_restart_drops_no_call_and_the_doctor_finds_faults(tmp_path, new_database):
    url = f"http://127.0.0.1:{free_port()}/"
    minga = Commands(tmp_path / "project", MINGA_LOG_FORMAT="json")
    minga("init", minga.folder, "--url", url, "--database-url", new_database("migrated"))
    stop, log = threading.Event(), tmp_path / "log"

    def keep_calling():
        with httpx.Client(trust_env=False, headers={"connection": "close"}) as http:
            while not stop.wait(0.05):
                http.get(f"{url}healthz").raise_for_status()

    def faults():
        checks = json.loads(minga.attempt("doctor", "--json").stdout)["checks"]
        return {each["subject"] for each in checks if not each["is_ok"]}

    systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    systemd.bind(f"\0{url}"), systemd.settimeout(60)
    with (
        systemd,
        log.open("w") as file,
        minga.up(environment={"NOTIFY_SOCKET": f"@{url}"}, stderr=file) as up,
        ThreadPoolExecutor(1) as thread,
    ):
        assert systemd.recv(100) == b"READY=1"
        eventually(lambda: minga.attempt("status").returncode == 0)
        before, calling = workers(up), thread.submit(keep_calling)
        try:
            up.send_signal(signal.SIGUSR1)
            eventually(lambda: "has been restarted" in log.read_text(), 60)
        finally:
            stop.set()
        calling.result()
        assert len(workers(up)) == 2 and set(workers(up)).isdisjoint(before)
        serving, needed = workers(up), minga.folder / "files/blobs"
        needed.rmdir()
        needed.touch()
        assert all(json.loads(line)["level"] == "info" for line in log.read_text().splitlines())
        up.send_signal(signal.SIGUSR1)
        eventually(lambda: "the old ones go on" in log.read_text(), 60)
        assert workers(up) == serving
        needed.unlink()
        settings = (path := minga.folder / "minga.toml").read_text()
        path.write_text(f"typo = 1\n{settings}")
        up.send_signal(signal.SIGUSR1)
        eventually(lambda: "typo" in log.read_text())
        assert "typo" in json.loads(log.read_text().splitlines()[-1])["cause"]
        path.write_text(settings.replace(url, f"http://127.0.0.1:{free_port()}/"))
        assert f"was started for {url}" in minga.attempt("doctor").stdout
        path.write_text(settings)
        # The tests' cluster runs without fsync.
        assert faults() == {"database"}
        assert "Maintenance" not in minga("status")
        minga("maintenance", "on", "Back soon")
        assert "hosts are told: Back soon" in minga("status")
    (minga.folder / "keys/code_signing.pem").write_text("lost")
    assert faults() >= {"server", "URL", "keys", "maintenance"}


def test_maintenance_sends_hosts_away_and_holds_deadlines(server):
    server.submit()
    client = server.client()
    client.call(cpu=1)
    finish(client)
    server.project.set_maintenance("Back at <noon>")
    reply = client.call(cpu=1)
    assert (reply.messages, reply.acknowledged) == (["Back at <noon>"], [])
    server.age_tasks(4 * 86400)
    server.sql("UPDATE project SET maintenance_since = maintenance_since - interval '4 days'")
    assert server.run("deadlines") == [0]

    async def end_it_during_an_upload(engine):
        async with engine.begin() as connection:
            await connection.exec_driver_sql("SELECT FROM tasks FOR SHARE")
            ending = asyncio.create_task(asyncio.to_thread(server.project.set_maintenance, None))
            await asyncio.wait([ending], timeout=0.3)
        await ending

    server.with_engine(end_it_during_an_upload)
    assert server.run("deadlines") == [0]
    assert len(client.call().acknowledged) == 1


def test_a_busy_server_takes_reports_and_gives_no_work(server, monkeypatch):
    server.submit(3)
    reporting, idle = server.client(), server.client()
    reporting.call(cpu=1)
    finish(reporting)
    monkeypatch.setattr(scheduler, "BUSY_FROM", 0)
    reply = reporting.call(cpu=1)
    assert (len(reply.acknowledged), reply.tasks) == (1, [])
    assert 10 <= int(reply["next_rpc_delay"]) <= 60
    waits = {int(idle.call(cpu=1)["request_delay"]) for _ in range(20)}
    assert len(waits) > 5 and min(waits) >= 10 and max(waits) <= 60
    monkeypatch.undo()
    compute(idle)


def test_a_host_with_more_reports_than_a_request_holds_makes_progress(server):
    server.submit(1100)
    client = server.client(cpus=1100)
    while client.call(cpu=1100).tasks:
        pass
    running = client.held.popitem()
    finish(client, {}, stderr=b"x" * 64_000, state=3, exit_status=1)
    client.held = dict([running])
    assert len(client.request()) > MAX_REQUEST_SIZE
    for _ in range(2):
        assert not client.call().tasks
    assert server.sql("SELECT CAST(state AS text), count(*) FROM tasks GROUP BY 1 ORDER BY 1") == [
        ("error", 1099),
        ("running", 1),
    ]


def test_a_connection_that_never_finishes_its_head_is_closed(server, monkeypatch):
    monkeypatch.setattr(connections, "HEAD_TIME_LIMIT", 0.2)
    with socket.create_connection(server.listener.getsockname(), timeout=10) as slow:
        slow.sendall(b"POST /scheduler HTTP/1.1\r\nhost: x")
        assert server.http.get("healthz").is_success
        assert slow.recv(1) == b""


def test_a_migration_that_fails_changes_nothing(server, monkeypatch):
    def upgrade(config, _):
        config.attributes["connection"].exec_driver_sql("DELETE FROM version_files")
        config.attributes["connection"].exec_driver_sql("DROP TABLE no_such_table")

    monkeypatch.setattr(command, "upgrade", upgrade)
    with pytest.raises(MingaError, match=r"no_such_table.*is as it was"):
        server.with_engine(migrate)
    assert server.sql("SELECT 1 FROM version_files")


def test_calls_share_one_wait_for_a_silent_database():
    async def call_at_once():
        class Silent:
            tries = 0

            async def connect(self):
                self.tries += 1
                await asyncio.sleep(0.01)
                raise TimeoutError

        feeder = Feeder(engine := Silent(), None, None)
        errors = await asyncio.gather(*(feeder.board() for _ in range(50)), return_exceptions=True)
        return engine.tries, all(map(is_outage, errors))

    assert asyncio.run(call_at_once()) == (1, True)
