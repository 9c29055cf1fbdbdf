import tomllib
from xml.etree import ElementTree

import pytest

from minga import MingaError, Project
from minga.apps.folder import read_app
from minga.apps.signing import SigningKey, is_signed
from minga.units import DAY, GB, MB
from tests.support.processes import Commands
from tests.support.proxy import cutting_proxy
from tests.support.server import LINKS_BOINC, LINUX, finish, write_app

KEY = SigningKey.generate()


def test_a_plain_program_goes_with_the_launcher_and_real_files(server):
    server.submit()
    client = server.client()
    reply = client.call(cpu=1)
    [task] = reply.tasks
    assert {file.open_name: file.is_main for file in task.program_files} == {
        "run": False,
        "minga_launcher.json": False,
        "minga_launcher": True,
    }
    for file in task.program_files:
        assert client.download(file)
        assert is_signed(reply["code_sign_key"], file["md5_cksum"], file["file_signature"])
    assert len(reply.root.findall("*/file_ref/copy_file")) == 4


def test_a_program_that_links_boinc_runs_directly(start_server):
    server = start_server()
    server.add_app(program="\0API_VERSION_8.1.0\0", toml="fraction_done_exact = true")
    server.submit()
    reply = server.client().call(cpu=1)
    assert [(file.open_name, file.is_main) for file in reply.tasks[0].program_files] == [
        ("run", True)
    ]
    assert (reply["app_version/api_version"], reply["app/fraction_done_exact"]) == ("8.1.0", "1")
    assert (reply.root.findall("*/file_ref/copy_file"), reply.tasks[0].command_line) == ([], " ")


def test_publishing_again_takes_new_settings_but_never_changes_a_version(server):
    assert server.add_app(toml="quorum = 3").unchanged == [f"1.00/{LINUX}"]
    with pytest.raises(MingaError, match="higher version number"):
        server.add_app([f"0.9/{LINUX}", f"1.0/{LINUX}"], toml="quorum = 1", program="changed")
    assert server.project.app("upper").quorum == 3
    assert server.sql("SELECT number FROM versions WHERE number > 0") == [(100,)]


def test_files_signed_with_another_key_are_refused(server, tmp_path):
    (tmp_path / "other.pem").write_text(KEY.pem())
    with pytest.raises(MingaError, match="signed with another key"):
        server.project.add_app(write_app(tmp_path / "app", name="new"), tmp_path / "other.pem")


def test_a_misspelt_plan_class_is_named(server):
    with pytest.raises(MingaError, match="did you mean 'opencl_nvidia'"):
        server.add_app([f"2.0/{LINUX}__opencl_nvida"])


def test_a_folder_is_read_as_people_leave_it(tmp_path):
    toml = '[job]\nmemory = "1.5gb"\ndisk = 1048576\ndeadline = "36 Hours"'
    folder = write_app(tmp_path, ["1.5/unix", f"1.5/{LINUX}"], toml)
    (folder / "1.5/.DS_Store").touch()
    (folder / f"1.5/{LINUX}/run").chmod(0o755)
    (folder / f"1.5/{LINUX}/data").mkdir()
    (folder / f"1.5/{LINUX}/data/table.txt").touch()
    publication, _ = read_app(folder, KEY)
    job = publication.manifest.job
    assert (job.memory, job.disk, job.deadline) == (1.5 * GB, MB, 1.5 * DAY)
    files = {version.label: len(version.files) for version in publication.versions}
    assert (len(files), files[f"1.05/{LINUX}"], files["1.05/arm64-apple-darwin"]) == (4, 4, 3)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"toml": "quorom = 2"}, "unknown key 'quorom'"),
        ({"toml": "quorum = "}, "not valid TOML"),
        ({"toml": '[job]\nmemory = "lots"'}, "job.memory: cannot read 'lots'"),
        ({"toml": 'inputs = ["../x"]'}, "cannot name a file"),
        ({"toml": 'inputs = ["RUN"]'}, "are named 'run'"),
        ({"toml": 'outputs = ["stderr.txt"]'}, "keeps its own"),
        ({"versions": ["1.0/windows_x86_64"], "program": "x"}, "put BOINC's wrapper"),
        ({"program": "\x7fELF" + "\0" * 14 + ">\0", "versions": ["1.0/unix"]}, "cannot start on"),
        ({"toml": 'stdout = "log"'}, "stdout names 'log', which is not one of the outputs"),
        ({"toml": '[validator]\nignore = "out"'}, "ignores every output"),
        ({"name": "a<b"}, "ASCII letters"),
        ({"versions": ["1.0/linux"]}, "no client reports the platform 'linux'"),
        ({"versions": ["1.0.3/unix"]}, "not a version number"),
        ({"versions": ["1.05/unix", "1.5/unix"]}, "the same version"),
        ({"program": "#!/bin/sh\r\ntrue\r\n"}, "Windows line ends"),
    ],
)
def test_a_mistake_in_a_folder_is_named(tmp_path, options, said):
    with pytest.raises(MingaError, match=said):
        read_app(write_app(tmp_path, **options), KEY)


def test_versions_move_between_stages(server, tmp_path):
    minga = Commands(server.folder.root)
    minga("app", "add", write_app(tmp_path / "app", [f"1.1/{LINUX}"]), "--beta")
    server.submit(3)

    def number_sent():
        return server.client().call(cpu=1)["app_version/version_num"]

    assert [each["stage"] for each in minga.json("app", "versions")] == ["live", "beta"]
    assert number_sent() == "100"
    minga("app", "promote", "upper", "1.1")
    assert number_sent() == "101"
    server.project.set_stage("upper", f"1.01/{LINUX}", "deprecated")
    assert number_sent() == "100"
    assert minga.json("app", "list") == [{"name": "upper", "version": "1.00"}]


def test_a_rotation_that_was_cut_short_is_finished(server, tmp_path, monkeypatch):
    key = server.folder.signing_key.replace(tmp_path / "elsewhere.pem")
    old = SigningKey.load(key).public_text()
    monkeypatch.setenv("MINGA_KEY", str(key))
    with cutting_proxy(server.url, b"PUT /api/key") as (url, _), pytest.raises(MingaError):
        Project(url, server.token).rotate_key()
    retired = server.project.rotate_key()
    assert SigningKey.load(retired).public_text() == old

    server.submit()
    reply = server.client().call(cpu=1)
    assert reply["code_sign_key"] == SigningKey.load(key).public_text() != old
    for file in reply.tasks[0].program_files:
        assert is_signed(reply["code_sign_key"], file["md5_cksum"], file["file_signature"])
    with pytest.raises(MingaError, match="signed with another key"):
        server.project.add_app(write_app(tmp_path / "app", name="new"), retired)
    assert server.project.add_app(tmp_path / "app").added


def test_a_version_that_cannot_start_on_a_host_is_sent_there_no_more(server):
    server.submit(10)
    lacking = server.client()
    said = b"/usr/bin/env: 'python3': No such file or directory"
    for _ in range(5):
        if (reply := lacking.call(cpu=1)).tasks:
            finish(lacking, None, state=3, exit_status=127, stderr=said)
            lacking.call(), server.run("credit")
    assert "start" in reply.messages[0]
    assert "failed" not in server.counts()
    assert len(server.client().call(cpu=1).tasks) == 1
    server.project.reset_host(lacking.host_id)
    assert len(lacking.call(cpu=1).tasks) == 1


def wrapped(folder, platform, wrapper, files, toml):
    write_app(folder, [], toml)
    (version := folder / "1.0" / platform).mkdir(parents=True)
    (version / wrapper).write_text(f"{LINKS_BOINC}--passthrough_child")
    for name, content in files.items():
        (version / name).write_text(content)
    publication, contents = read_app(folder, KEY)
    [spec] = publication.versions
    return {file.open_name: contents[file.sha256] for file in spec.files}


def test_a_wrappers_job_file_is_written_for_it(tmp_path):
    toml = 'stdin = "in"\nenv = {A = "1 < 2"}'
    files = wrapped(tmp_path, "windows_x86_64", "wrapper_26018.exe", {"sim.exe": "MZ\0"}, toml)
    task = ElementTree.fromstring(files["job.xml"]).find("task")
    assert (task.findtext("application"), task.findtext("stdin_filename")) == ("sim.exe", "in")
    assert "A=1 < 2" in [each.text for each in task.iter("setenv")]


def test_a_containers_job_file_is_written_for_it(tmp_path):
    docker = {"Dockerfile": "FROM debian\nWORKDIR /work\nCMD ./run"}
    files = wrapped(tmp_path, f"{LINUX}__docker", "docker_wrapper", docker, 'env = {A = "1"}')
    settings = tomllib.loads(files["job.toml"].decode())
    assert settings == {"workdir": "/work", "use_gpu": False, "create_args": "-w /work -e A=1"}
