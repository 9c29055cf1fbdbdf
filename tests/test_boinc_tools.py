"""`create-work`, `stage-file`, and the remote calls of BOINC's bindings."""

from io import BytesIO
from zipfile import ZipFile

import pytest
from lxml import etree

from tests.support.old_project import OUTPUT_TEMPLATE, digest
from tests.support.processes import Commands
from tests.support.server import LARGE, compute, fail

TWO_INPUTS = """<input_template>
<file_info/><file_info><physical_name>table</physical_name></file_info>
<workunit><file_ref><open_name>a</open_name></file_ref><file_ref><open_name>b</open_name></file_ref>
<delay_bound>7200</delay_bound></workunit></input_template>"""


@pytest.fixture
def minga(server, tmp_path):
    commands = Commands(server.folder.root)
    (tmp_path / "files").mkdir()
    for name in ("one", "two", "table"):
        (tmp_path / "files" / name).write_text(name)
    commands("stage-file", "--gzip", tmp_path / "files")
    return commands


def test_create_work_knows_by_its_id_only_a_batch_that_boincs_tools_made(server, minga):
    server.submit(batch="unrelated")
    request = (
        f"<create_batch><authenticator>{server.token}</authenticator>"
        "<app_name>upper</app_name></create_batch>"
    )
    assert (
        "<batch_id>2<" in server.http.post("submit_rpc_handler.php", data={"request": request}).text
    )
    remote = server.project.status().batches[-1].name
    for number, name in ((2, remote), (1, "upper-1")):
        said = minga("create-work", "--appname", "upper", "--batch", number, "one")
        assert said.split()[-1] == name
    assert server.counts("unrelated") == {"waiting": 1}


def test_create_work_takes_boincs_flags(server, minga, tmp_path):
    assert not list((tmp_path / "files").iterdir())
    (tmp_path / "two_in").write_text(TWO_INPUTS)
    flags = ["-appname", "upper", "--batch", 7, "--delay_bound", 9000, "--max_total_results", 5]
    minga(
        "create-work",
        *flags,
        "--wu_name",
        "w",
        "--command_line",
        "-n 007",
        "--priority",
        99999,
        "one",
    )
    lines = f"""two

        --wu_name own --command_line "-x 1e5" --remote_file http://example.org/f 3 {digest("f")}
        --wu_template two_in one"""
    more = ["--stdin", "--wu_name", "s", "--command_line", "-v", "--config_dir", tmp_path]
    assert minga("create-work", *flags, *more, input=lines).count("Submitted") == 2
    assert server.sql("SELECT name, command_line, deadline FROM jobs ORDER BY id") == [
        ("w", "-n 007", 9000),
        ("s_0", "-v", 9000),
        ("own", "-v -x 1e5", 9000),
        ("s_3", "-v", 7200),
    ]
    assert server.counts("upper-7") == {"waiting": 3}
    client = server.client(cpus=4)
    tasks = {task.workunit[:3]: task for task in client.call(cpu=4).tasks}
    assert {f.open_name: client.download(f) for f in tasks["s_3"].inputs} == {
        "a": b"one",
        "b": b"table",
    }
    assert tasks["own"].inputs[0]["download_url"] == "http://example.org/f"
    assert server.http.get("old_download/one").status_code == 404

    for batch in server.project.status().batches:
        server.project.batch(batch.name).cancel()
        server.project.batch(batch.name).retire()
    client.call()
    client.call()
    server.run("credit", "purge")
    server.run("files", days_later=1)
    assert server.sql("SELECT name FROM staged_files") == [("table",)]
    minga("stage-file", "--remove", "table")
    server.run("files", days_later=1)
    assert not server.sql("SELECT 1 FROM files WHERE content = 'table'")


def test_create_work_names_what_is_wrong_and_adds_nothing(server, minga, tmp_path):
    flags, lines = ["create-work", "--appname", "upper"], "one\nthree\none two\n--prority 1 one\n"
    assert "did you mean 'wu_name'" in minga.error(*flags, "--wu_nam", "x", "one")
    assert (
        "line 4: there is no flag --prority" in minga.attempt(*flags, "--stdin", input=lines).stderr
    )
    (other := tmp_path / "one").write_text("other")
    assert "other content" in minga.error("stage-file", other)
    assert other.exists() and not server.counts()
    outcome = minga.attempt(
        *flags, "--stdin", "--continue_on_error", "--min_quorum", 1, input=lines
    )
    assert "line 2 is left out: no file is staged as 'three'" in outcome.stderr
    assert "line 3 is left out: the job gives 2 files" in outcome.stderr
    compute(server.client())
    server.settle()
    assert server.counts() == {"done": 1}


class Binding:
    def __init__(self, server, name="ann"):
        server.project.add_submitter(email := f"{name}@example.org", ["upper"])
        self.server, self.token = server, server.project.create_token(email).token

    def attempt(self, operation, rest="", files=None):
        request = (
            f"<{operation}>\n<authenticator>{self.token}</authenticator>\n{rest}</{operation}>"
        )
        script = "/job_file" if "files" in operation else "submit_rpc_handler"
        response = self.server.http.post(
            f"{self.server.url}{script}.php", data={"request": request}, files=files
        )
        reply = etree.fromstring(response.content)
        assert reply.tag == operation
        return reply

    def __call__(self, *arguments, **options):
        reply = self.attempt(*arguments, **options)
        assert reply.findtext("error/error_msg") is None
        return reply

    def error(self, *arguments, **options):
        return self.attempt(*arguments, **options)[0].findtext("error_msg")

    def output(self, command, **given):
        shown = digest(f"{self.token}{next(iter(given.values()))}")
        query = {"cmd": command, "auth_str": shown} | given
        return self.server.http.get(f"{self.server.url}/get_output.php", params=query).content


def job(name, source, mode="local_staged", more=""):
    file = f"<input_file><mode>{mode}</mode><source>{source}</source></input_file>"
    return f"<job><name>{name}</name>{file}{more}</job>"


def batch_of(*jobs, head="<batch_name>runs</batch_name>"):
    return f"<batch><app_name>upper</app_name>{head}{''.join(jobs)}</batch>"


def test_a_binding_submits_polls_and_downloads(server):
    ann, names = Binding(server), "<phys_name>a</phys_name><phys_name>b</phys_name>"
    made = ann("create_batch", "<app_name>upper</app_name><batch_name>runs</batch_name>")
    which = f"<batch_id>{(batch_id := made.findtext('batch_id'))}</batch_id>"
    assert ann("query_batch", which).findtext("state") == "0"
    assert ann("query_files", names).xpath("absent_files/file/text()") == ["0", "1"]
    ann("upload_files", names, {"file_0": ("a", LARGE), "file_1": ("b", b"")})
    assert not ann("query_files", names).xpath("absent_files/file")
    assert "other content" in ann.error(
        "upload_files", "<phys_name>a</phys_name>", {"file_0": ("a", b"new")}
    )
    jobs = [
        job("j1", "a", more="<command_line>-n 007</command_line>"),
        job("j2", "b"),
        job("j3", " x & y", "inline"),
    ]
    zeros = "<job_params><delay_bound>0.0</delay_bound></job_params><priority>0</priority>"
    assert float(ann("estimate_batch", batch_of(*jobs)).findtext("seconds")) > 0
    ann("submit_batch", batch_of(*jobs, head=which + zeros))
    assert server.sql("SELECT 1 FROM files WHERE content = ' x & y'")

    for _ in range(2):
        compute(server.client(), b"ONE", stderr=b"a <b>\nc")
    fail(server.client())
    server.settle()
    ann("abort_jobs", "<job_name>j3</job_name>")
    polled = ann(
        "query_batch", f"{which}<get_job_details>1</get_job_details><get_cpu_time>1</get_cpu_time>"
    )
    assert polled.xpath("job/status/text()") == ["done", "in_progress", "error"]
    assert [polled.findtext(tag) for tag in ("state", "njobs", "nerror_jobs")] == ["1", "3", "1"]
    assert ann("query_batch2", "<batch_name>runs</batch_name>").xpath(
        "batch_size/text() | job/status/text()"
    ) == ["3", "DONE", "IN_PROGRESS", "ERROR"]
    assert (
        ann("query_completed_job", "<job_name>j1</job_name>").findtext("*/stderr_out").strip()
        == "a <b>\nc"
    )
    assert ann("get_templates", "<job_name>j1</job_name>").xpath("//open_name/text()") == [
        "in",
        "out",
    ]
    job_id = polled.findtext("job/id")
    task = ann("query_job", f"<job_id>{job_id}</job_id>").findtext("instance/name")
    assert ann.output("result_file", result_name=task, file_num=0) == b"ONE"
    assert ann.output("workunit_file", wu_name="j1", file_num=0, auth_str=ann.token) == b"ONE"
    for command, subject in (
        ("batch_files", {"batch_id": batch_id}),
        ("workunit_files", {"wu_id": job_id}),
    ):
        archive = ZipFile(BytesIO(ann.output(command, **subject)))
        assert {name: archive.read(name) for name in archive.namelist()} == {"j1_0": b"ONE"}

    bob = Binding(server, "bob")
    assert not bob("query_batches").xpath("batch")
    assert bob("query_files", names).xpath("absent_files/file/text()") == ["0", "1"]
    for operation in ("query_batch", "abort_batch", "retire_batch", "set_expire_time"):
        assert "no such batch" in bob.error(operation, which)
    assert "no job" in bob.error("abort_jobs", "<job_name>j2</job_name>")
    assert bob.output("batch_files", batch_id=batch_id).startswith(b"ERROR")
    assert bob.output("workunit_file", wu_name="j1", auth_str=bob.token).startswith(b"ERROR")

    ann("retire_batch", "<batch_name>runs</batch_name>")
    assert ann("query_batches").findtext("batch/state") == "4"
    server.project.remove_submitter("ann@example.org")
    assert b"auth_str is wrong" in ann.output("result_file", result_name=task, file_num=0)


def test_a_remote_call_is_refused_with_its_cause(server):
    ann = Binding(server)
    other_names = (
        f"<output_template>{OUTPUT_TEMPLATE.replace('>out<', '>lib.so<')}</output_template>"
    )
    for request, cause in {
        batch_of(job("j", "/etc/passwd", "local")): "reads no path",
        batch_of(job("j", "http://127.0.0.1/", "semilocal")): "reads no path",
        batch_of(job("j", "../x")): "slashes",
        batch_of(job("j", "absent")): "no file is staged",
        batch_of(job("j", "x", "inline", other_names)): "only an admin",
        batch_of(job("j", "x", "inline", "<target_host>1</target_host>")): "only an admin",
        batch_of(
            head="<input_template_filename>../config.xml</input_template_filename>"
        ): "no template by name",
        batch_of(job("j", "x", "inline"), job("j", "y", "inline")): "two jobs named",
        "<batch>": "not XML",
    }.items():
        assert cause in ann.error("submit_batch", request)
    assert not server.project.status().batches
    ann.token = server.project.create_token("ann@example.org", scope="read").token
    assert "scope submit" in ann.error("submit_batch", batch_of())
    [[ann.token]] = server.sql("SELECT account_key FROM volunteers WHERE name = 'ann'")
    assert "an account key does not serve" in ann.error("query_batches")
