"""A BOINC project on MariaDB is imported, and its hosts carry on."""

import socket
from contextlib import ExitStack

import httpx
import pytest
from lxml import etree

from minga import MingaError, Project
from minga.boinc.importing.run import Wishes, import_project
from minga.boinc.importing.source import address_of
from minga.project_folder import ProjectFolder
from minga.simulation.client import SimulatedClient
from minga.simulation.messages import File, Finished, Machine, Task, write_upload
from tests.support.browsing import Visitor, call
from tests.support.old_project import KEY, PASSWORD, PROGRAM, OldProject, digest
from tests.support.processes import Commands
from tests.support.server import LARGE, Server, compute, finish, write_app


class Moving(Server):
    """It holds the address that the old project had."""

    def __init__(self, scratch, database_url, mariadb_socket, stack):
        self.scratch, self._database_url, self._stack = scratch, database_url, stack
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.old_url = f"http://127.0.0.1:{self.listener.getsockname()[1]}/Gaps/"
        self.url, self.is_sound = self.old_url.lower(), True
        self.old = OldProject(scratch / "boinc", mariadb_socket, self.old_url)
        self.http = httpx.Client(base_url=self.url, trust_env=False)
        self._numbers = iter(range(100, 999))

    def move(self, **wishes):
        usual = {"target": self.scratch / "project", "database_url": self._database_url}
        wanted = Wishes(self.old.root, boinc_database=self.old.database, **usual | wishes)
        self.report = import_project(wanted, [], lambda *_: None)
        self.folder = ProjectFolder(self.scratch / "project")
        return self.report

    def start(self):
        self.move()
        self.folder.settings = self.folder.settings.model_copy(
            update={
                "limits": self.folder.settings.limits.model_copy(update={"request_interval": 0})
            }
        )
        self.project = Project(self.url, self.folder.admin_token.read_text())
        self._stack.enter_context(self)
        assert self.violations() == {}
        self.settle()

    def returning(self, who, name, *tasks, key=None):
        """A client as the BOINC server left it."""
        client = SimulatedClient(self.old_url, key or digest(name), Machine(name))
        client.scheduler_url, client.host_id, client.seqno = f"{self.old.site}_cgi/cgi", who, 10
        for task in tasks:
            info = etree.fromstring(
                f"<f><name>{task}_r77_0</name><max_nbytes>1e9</max_nbytes>"
                f"<upload_url>{self.old.site}_cgi/file_upload_handler</upload_url></f>"
            )
            client.held[task] = Task(task, "", None, "", "", 0, [], [], [File("out", False, info)])
        return client

    def says(self, *words):
        return any(all(word in note for word in words) for note in self.report.notes)


@pytest.fixture
def moving(tmp_path, new_database, mariadb_socket):
    with ExitStack() as stack:
        yield Moving(tmp_path, new_database("migrated"), mariadb_socket, stack)


SUCCESS = {"outcome": 1, "received_time": 2**31 - 1}


def test_hosts_upload_report_earn_and_get_new_work(moving):
    old = moving.old
    ann, bob = old.user("ann", id=12), old.user("bob")
    old.task(job := old.job("half", id=40), "half_0", ann)
    old.task(job, "half_1", bob, b"HELLO", **SUCCESS)
    old.job("fresh", "--seed 007 &gt;x")
    old.add(
        "host_app_version",
        host_id=ann,
        app_version_id=7,
        et_n=30,
        et_avg=2e-10,
        consecutive_valid=25,
    )
    old.write(packed := old.fanned_out("download", "words.txt") + ".gz", "packed")
    before = {path: path.read_bytes() for path in old.root.rglob("*") if path.is_file()}
    moving.start()

    client = moving.returning(ann, "ann", "half_0")
    reply = client.call()
    assert (reply["hostid"], reply["user_total_credit"]) == ("", "1000.000000")
    assert not reply.root.xpath("result_abort | result")
    assert moving.http.get(f"{old.site}/{old.fanned_out('download', 'words.txt')}").text == "hello"
    assert moving.http.get(f"{old.site}/download/upper_1.0").content == PROGRAM
    assert moving.http.get(f"{old.site}/{packed}").text == "packed"
    finish(client, elapsed_time=5)
    sticky = ("old.db", f"in_{'0' * 32}")
    client.machine.extra_xml = "".join(f"<file_info><name>{n}</name></file_info>" for n in sticky)
    reply = client.call()
    assert reply.acknowledged == ["half_0"]
    assert reply.root.xpath("delete_file_info/text()") == ["old.db"]
    moving.settle()
    assert moving.states("half") == ["valid", "valid"]
    reply = client.call(cpu=1)
    earned = moving.project.job("half").tasks[0].credit
    assert earned > 0
    assert float(reply["user_total_credit"]) == pytest.approx(1000 + earned)
    assert float(reply["host_total_credit"]) == pytest.approx(600 + earned)

    [task] = reply.tasks
    assert (task.name, task.command_line.strip()) == ("fresh_j41_0", "--seed 007 >x")
    assert [(f["name"], f["file_signature"]) for f in task.program_files] == [
        ("upper_1.0", KEY.sign(digest(PROGRAM)))
    ]
    assert client.download(task.inputs[0]) == b"hello"
    assert reply["app/user_friendly_name"] == "Upper & lower"
    assert len(reply.root.xpath("(workunit|result)/file_ref/copy_file | */dont_throttle")) == 3
    assert moving.sql("SELECT valid_streak FROM track_records WHERE host_id = 12") == [(26,)]
    assert {path: path.read_bytes() for path in old.root.rglob("*") if path.is_file()} == before
    # The old private key signs new versions.
    assert moving.project.add_app(
        write_app(moving.scratch / "v2", ["2.0/unix"]), moving.folder.signing_key
    ).added


def test_old_passwords_keys_preferences_and_consent_hold(moving):
    old = moving.old
    old.add("team", id=3, name="Équipe", joinable=1, total_credit=70, url="javascript:x", userid=1)
    old.add("team", name="équipe")
    own = """<project_preferences>
        <resource_share>30</resource_share><app_id>4</app_id></project_preferences>"""
    computing = """<global_preferences><mod_time>1600000000.5</mod_time>
        <max_ncpus_pct>250</max_ncpus_pct><cpu_usage_limit>40</cpu_usage_limit></global_preferences>"""
    ann = old.user("ann", teamid=3, project_prefs=own, global_prefs=computing, name="Añn")
    old.user("bob", passwd_hash=digest(PASSWORD + "bob@example.org"), project_prefs="<broken")
    old.user("eve", authenticator="x" + digest("eve"))
    old.user("zed", passwd_hash="")
    kind = old.add("consent_type", shortname="STATSEXPORT", enabled=1)
    for who, flag, at in ((1, 0, 5), (1, 1, 6), (2, 1, 5), (2, 0, 6)):
        old.add("consent", userid=who, consent_type_id=kind, consent_flag=flag, consent_time=at)
    old.add("user_submit", user_id=2, submit_all=1, max_jobs_in_progress=50)
    [[hashed]] = old.sql("SELECT passwd_hash FROM user WHERE id = 1")
    moving.start()

    assert not moving.sql("SELECT 1 FROM volunteers WHERE password_hash ~ '^[0-9a-f]{32}$'")
    for name in ("ann", "bob"):
        assert Visitor(moving).log_in(f"{name}@example.org", "wrong").path == "login"
        for _ in range(2):
            assert Visitor(moving).log_in(f"{name}@example.org", PASSWORD).path == "account"
    assert len(moving.sql("SELECT 1 FROM volunteers WHERE password_hash LIKE '$argon2%'")) == 3
    for name in ("eve", "zed"):
        given = {
            "email_addr": f"{name}@example.org",
            "passwd_hash": digest(f"{PASSWORD}{name}@example.org"),
        }
        assert call(moving, "lookup_account", **given).tag == "error"
    reply = moving.returning(ann, "ann", key=f"1_{digest(digest('ann').encode() + hashed)}").call()
    assert [reply[tag] for tag in ("user_name", "teamid", "team_name", "hostid")] == [
        "Añn",
        "3",
        "Équipe",
        "",
    ]
    assert float(reply["project_preferences/resource_share"]) == 30
    computing = reply.root.find("global_preferences")
    tags = ("mod_time", "max_ncpus_pct", "cpu_usage_limit", "run_if_user_active")
    assert [float(computing.findtext(tag)) for tag in tags] == [1_600_000_000, 100, 40, 0]
    assert moving.sql("SELECT id FROM volunteers WHERE exported_since IS NOT NULL") == [(1,)]
    assert moving.sql("SELECT name, url FROM teams ORDER BY id") == [
        ("Équipe", "http://javascript:x"),
        ("équipe (4)", ""),
    ]
    assert [(s.email, s.apps, s.max_jobs) for s in moving.project.submitters()] == [
        ("bob@example.org", ["upper"], 50)
    ]
    assert moving.says("unreadable preferences", "account 2")


def test_two_tasks_of_one_volunteer_count_once(moving):
    ann = moving.old.user("ann")
    job = moving.old.job("twice")
    names = ["looks_j9_0", "looks_j9_1"]
    for name in names:
        moving.old.task(job, name, ann)
    moving.start()
    client = moving.returning(ann, "ann", *names)
    assert client.call().root.xpath("result_abort_if_not_started/name/text()") == names[1:]
    finish(client)
    assert sorted(client.call().acknowledged + client.call().acknowledged) == names
    moving.settle()
    assert sorted(moving.states("twice")) == ["returned", "unused"]
    compute(moving.client())
    moving.settle()
    assert moving.counts() == {"done": 1}


def test_an_imported_upload_goes_by_its_recorded_name_and_size(moving):
    ann = moving.old.user("ann")
    moving.old.task(moving.old.job("cut"), "cut_0", ann, LARGE[:20_000])
    moving.start()
    client = moving.returning(ann, "ann", "cut_0", "other_0")
    [file], [unknown] = (task.outputs for task in client.held.values())

    def status(body):
        return etree.fromstring(
            httpx.post(file["upload_url"], content=body, trust_env=False).content
        ).findtext("status")

    assert status(write_upload(file, b"x" * 50_001)) == status(write_upload(unknown, b"x")) == "-1"
    # BOINC had only the start of it, which the client goes on from.
    assert status(write_upload(file, LARGE, 20_000)) == "1"
    client.finish(Finished(client.held["cut_0"]), {"out": LARGE})
    assert client.call().root.xpath("result_abort/name/text()") == ["other_0"]
    status(write_upload(file, b"too late"))
    moving.settle()
    assert [output.size for output in moving.project.job("cut").tasks[0].outputs] == [len(LARGE)]


def test_each_kind_of_job_arrives_in_its_state(moving, tmp_path):
    old, log = moving.old, tmp_path / "delivered"
    old.write("bin/keep", f'#!/bin/sh\necho "$1 $(cat "$2")" >> {log}\n').chmod(0o755)
    old.configure(
        "sample_bitwise_validator --app upper",
        'script_assimilator --app upper --script "keep wu_name files"',
    )
    ann, bob = old.user("ann"), old.user("bob")
    valid = SUCCESS | {"validate_state": 1, "granted_credit": 12.5}

    def accepted(name, host, output, **row):
        result = old.task(job := old.job(name, **row), f"{name}_0", host, output, **valid)
        old.sql("UPDATE workunit SET canonical_resultid = %s WHERE id = %s", result, job)
        return job

    old.add("batch", id=9, app_id=4, user_id=bob, name="runs/1", state=1)
    old.task(accepted("owed", ann, LARGE[:20], assimilate_state=1, batch=9), "owed_1", bob)
    accepted("ownerless", 0, b"B", assimilate_state=2)
    accepted("collected", ann, None, assimilate_state=2, file_delete_state=2, batch=9)
    old.write("results/9/collected__file_out", "C")
    accepted("lost", ann, None, assimilate_state=1)
    accepted("taken", ann, None, assimilate_state=2, batch=9)
    accepted("cleared", ann, None, assimilate_state=2, file_delete_state=2)
    old.task(
        old.job("failed", error_mask=2, assimilate_state=2),
        "failed_0",
        ann,
        outcome=3,
        exit_status=1,
    )
    old.job("cancelled", error_mask=16)
    old.add("assignment", workunitid=old.job("aimed", min_quorum=1), target_type=1, target_id=bob)
    old.input = old.input.replace("words.txt", "gone.txt")
    old.job(
        "starved",
        xml_doc=f"{old.input}<file_ref><file_name>gone.txt</file_name></file_ref>",
        assimilate_state=2,
    )
    moving.move(target=None)
    assert moving.says("taken away") and moving.says("would fail", "gone.txt")
    moving.start()

    assert dict(moving.sql("SELECT name, CAST(state AS text) FROM jobs")) == {
        **dict.fromkeys(("owed", "ownerless", "collected"), "done"),
        **dict.fromkeys(("lost", "aimed"), "open"),
        **dict.fromkeys(("failed", "starved"), "failed"),
        "cancelled": "cancelled",
    }
    assert moving.sql("SELECT name, owner_id, done FROM batches WHERE id = 9") == [
        ("runs-1", bob, 3)
    ]
    assert moving.says("taken away", "taken") and moving.says("run again", "lost")
    moving.run("deliver")
    assert log.read_text() == f"owed {LARGE[:20].decode()}\n"
    assert [task.workunit[:4] for task in moving.client().call(cpu=2).tasks] == ["lost"]
    late = moving.returning(bob, "bob", "owed_1")
    finish(late, LARGE[:20])
    assert "aimed" in {task.workunit[:5] for task in late.call(cpu=2).tasks}
    moving.settle()
    assert float(late.call()["user_total_credit"]) == 1012.5
    for batch in moving.project.status().batches:
        moving.project.batch(batch.name).retry()
    moving.settle()
    assert moving.project.job("starved").state == "waiting"


def test_results_wait_for_a_validator_that_stays_behind(moving):
    old = moving.old
    old.configure("fuzzy_validator --app upper", "my_assimilator --app upper")
    old.version(id=8, plan_class="cuda_special")
    old.version("upper_1.1", id=9, version_num=101)
    old.write("download/upper_1.1", "changed")
    job = old.job("both")
    for name, output in (("ann", b"1.0"), ("bob", b"1.00")):
        old.task(job, f"both_{name}", old.user(name), output, **SUCCESS)
    moving.start()
    assert moving.says("fuzzy_validator", "wait") and moving.says("my_assimilator", "minga fetch")
    assert moving.says("cuda_special", "deprecated") and moving.says("1.01", "not signed")
    assert moving.states("both") == ["returned"] * 2

    settings = moving.folder.root / "apps/upper/app.toml"
    held = 'kind = "script"\ncheck = "missing_validator"'
    settings.write_text(settings.read_text().replace(held, 'kind = "numeric"'))
    moving.project.add_app(settings.parent, moving.folder.signing_key)
    moving.settle()
    assert moving.states("both") == ["valid"] * 2


def test_an_import_can_be_tried_and_repeated_until_the_project_is_used(moving):
    old = moving.old
    ann = old.user("ann")
    old.add("thread")
    minga = Commands(moving.scratch / "project")
    shown = minga("import-boinc", old.root, "--boinc-database", old.database, "--dry-run")
    assert "1 forum threads" in shown and "accounts' credit  1,000" in shown
    assert not minga.folder.exists()
    with pytest.raises(MingaError, match="only read"):
        moving.move(target=old.root / "minga")
    assert "check --boinc-database" in minga.error(
        "import-boinc", old.root, "--boinc-database", old.database.replace(old.name, "none")
    )

    old.job("first")
    moving.move()
    old.configure("sample_trivial_validator --app upper")
    old.user("bob")
    old.sql("DELETE FROM workunit")
    assert moving.move(email="Ann@example.org").password is None
    assert moving.sql("SELECT name, is_admin FROM volunteers ORDER BY id") == [
        ("ann", True),
        ("bob", False),
    ]
    assert not moving.sql("SELECT 1 FROM jobs")
    settings = minga.folder / "apps/upper/app.toml"
    assert "trivial" in settings.read_text()
    settings.write_text(edited := f"# Mine\n{settings.read_text()}")
    moving.move()
    assert settings.read_text() == edited and moving.says("has your edits")

    old.sql("ALTER TABLE host DROP COLUMN p_fpops")
    with pytest.raises(MingaError, match="p_fpops"):
        moving.move()
    assert len(moving.sql("SELECT 1 FROM hosts")) == 2
    old.sql("ALTER TABLE host ADD COLUMN p_fpops double DEFAULT 0")
    with ExitStack() as moving._stack:
        moving.start()
        moving.returning(ann, "ann").call()
        with pytest.raises(MingaError, match="is running"):
            moving.move()
    with pytest.raises(MingaError, match="has been used"):
        moving.move()


def test_a_project_with_flat_folders_and_downloads_at_its_own_path(moving):
    old = moving.old
    config = (old.root / "config.xml").read_text().replace("1024", "0").replace("/download<", "<")
    old.write("config.xml", config)
    old.write("download/words.txt", "hello")
    old.write("upload/flat_0_r77_0", "HELLO")
    old.task(old.job("flat", min_quorum=1), "flat_0", old.user("ann"), **SUCCESS)
    moving.start()
    assert moving.states("flat") == ["valid"]
    assert Visitor(moving).open(f"{old.url}login").status == 200


def test_a_slash_in_the_databases_password_is_explained_and_not_shown():
    with pytest.raises(MingaError, match="%2F") as refusal:
        address_of(None, "mysql://boinc:secret/word@localhost/project")
    assert "secret" not in str(refusal.value)
    assert address_of(None, "mysql://b:secret%2Fword@localhost/p")["password"] == "secret/word"
