from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.neighbours import free_port
from minga import MingaError, Project
from minga.sdk import submission
from tests.support.processes import Commands
from tests.support.proxy import cutting_proxy
from tests.support.server import LARGE, compute


def test_a_submission_is_all_or_nothing(server):
    good = {"in": __file__}
    for bad, said in [
        (good | {"name": "../up"}, "cannot name a folder"),
        (good | {"name": "b-1"}, "two jobs named 'b-1'"),
        (good | {"args": "a&b"}, "garble"),
        (good | {"args": "it's"}, "not closed"),
        (good | {"memory": "-1"}, "memory"),
        (good | {"flops": "nan"}, "flops"),
        (good | {"colour": 1}, "'colour' is not an input or a setting"),
        ({"in": "/no/such/file"}, "is not a file"),
        (good | {"memory": 512}, "give a unit"),
        (good | {"args": [None]}, "is None"),
        (__file__, "give a list of mappings"),
        ({}, "no file is given for the input 'in'"),
    ]:
        with pytest.raises(MingaError, match=f"job 2501: .*{said}"):
            server.project.submit("upper", [good] * 2500 + [bad], batch="b")
    assert server.project.status().batches == []


def test_batches_get_names_and_can_grow(server):
    job = {"in": __file__}
    assert [server.project.submit("upper", [job]).name for _ in range(2)] == ["upper-1", "upper-2"]
    server.project.submit("upper", [job], batch="upper-1")
    assert server.counts("upper-1") == {"waiting": 2}
    assert server.project.job("upper-1-2").batch == "upper-1"
    server.add_app(toml='outputs = ["other"]')
    with pytest.raises(MingaError, match="have changed since"):
        server.project.submit("upper", [job], batch="upper-1")


def test_any_name_reaches_its_folder_and_no_further(server, tmp_path):
    name = "größe <1> & 100% #?"
    batch = server.project.submit("upper", [{"in": __file__, "name": name}], batch=name)
    compute(server.client(server.admin.weak_key)), server.run("credit")
    batch.fetch(tmp_path / "out")
    assert (tmp_path / "out" / name / "out").read_bytes() == b"HELLO"
    assert server.project.job(name).state == "done"


def test_a_name_in_two_batches_must_be_told_apart(server):
    server.submit(batch="one"), server.submit(batch="two")
    with pytest.raises(MingaError, match="as in two/job0, one/job0"):
        server.project.job("job0")
    assert server.project.job("one/job0").batch == "one"


def test_only_an_admins_token_opens_the_api(server):
    paths = server.http.get("api/openapi.json").json()["paths"]
    assert len(paths) > 8
    [(account_key,)] = server.sql("SELECT account_key FROM volunteers")
    for path, methods in paths.items():
        for method in methods:
            for token in ("x", account_key, server.admin.weak_key):
                headers = {"authorization": f"Bearer {token}"}
                assert server.http.request(method, path, headers=headers).status_code == 401
    with pytest.raises(MingaError, match="MINGA_TOKEN"):
        Project(server.url, "wrong").status()


def test_a_file_that_does_not_match_its_digest_is_not_kept(server):
    headers = {"authorization": f"Bearer {server.token}"}
    assert (
        server.http.put(f"api/files/{'0' * 64}", content=b"x", headers=headers).status_code == 400
    )
    assert not list(server.folder.files.rglob("0" * 64))


def test_fetching_overwrites_nothing_and_one_bad_job_stops_no_other(server, tmp_path):
    batch, laptop = server.submit(3), server.client(server.admin.weak_key)
    for output in (b"zero", b"one", b"two"):
        compute(laptop, output)
    server.run("credit")
    (tmp_path / "out/job0").mkdir(parents=True)
    (tmp_path / "out/job0/out").write_text("another batch's")
    server.sql("UPDATE files SET content = 'eno' WHERE content = 'one'")
    with pytest.raises(MingaError, match=r"all but 2 jobs, such as job0: .* holds something else"):
        batch.fetch(tmp_path / "out")
    saved = {path.parent.name: path.read_text() for path in tmp_path.glob("out/*/*")}
    assert saved == {"job0": "another batch's", "job2": "two"}
    server.sql("UPDATE files SET content = 'one' WHERE content = 'eno'")


def test_a_submission_whose_answer_is_lost_arrives_once(server):
    with cutting_proxy(server.url, b"POST /api/apps/upper/jobs", times=2) as (url, _):
        batch = Project(url, server.token).submit("upper", [{"in": b"x"}] * 3)
    assert (batch.name, batch.submitted.is_repeat) == ("upper-1", False)
    assert server.counts() == {"waiting": 3}


def test_a_program_that_died_unanswered_can_be_run_again(server, monkeypatch):
    with cutting_proxy(server.url, b"POST /api/apps/upper/jobs") as (url, _):
        with monkeypatch.context() as patch, pytest.raises(MingaError, match="safe to submit"):
            patch.setattr(submission, "patiently", lambda call: call())
            Project(url, server.token).submit("upper", [{"in": b"x"}] * 3)
        assert Project(url, server.token).submit("upper", [{"in": b"x"}] * 3).submitted.is_repeat
    assert server.counts() == {"waiting": 3}


def test_named_jobs_in_a_named_batch_are_found_again(server):
    first, again = server.submit(2), server.submit(2)
    assert (first.submitted.is_repeat, again.submitted.is_repeat) == (False, True)
    assert server.counts() == {"waiting": 2}


def test_a_shared_input_is_sent_once(server, tmp_path):
    (tmp_path / "model").write_bytes(LARGE * 10)
    with cutting_proxy(server.url, b"", times=0) as (url, seen):
        for batch in "ab":
            Project(url, server.token).submit("upper", [{"in": tmp_path / "model"}] * 50, batch)
    assert sum(request.startswith(b"PUT /api/files/") for request in seen) == 1


def test_a_path_that_is_rewritten_between_jobs_gives_each_its_own_input(server, tmp_path):
    def jobs():
        for number in range(20):
            (tmp_path / "next").write_text(f"{number:02}")
            yield {"in": tmp_path / "next"}

    server.project.submit("upper", jobs())
    tasks = (client := server.client(cpus=20)).call(cpu=20).tasks
    assert sorted(int(client.download(task.inputs[0])) for task in tasks) == list(range(20))


def test_a_remote_input_is_never_fetched_by_the_server(server):
    address = f"http://127.0.0.1:{free_port()}/data.bin?a=1&b=2"
    server.project.submit("upper", [{"in": f"{address}#md5={'A' * 32}&size=5"}])
    [file] = server.client().call(cpu=1).tasks[0].inputs
    assert (file["download_url"], file["md5_cksum"]) == (address, "a" * 32)
    with pytest.raises(MingaError, match=r"job 1: .*URL#md5=DIGEST"):
        server.project.submit("upper", [{"in": address}])


def test_the_command_crosses_files_with_a_sweep_and_shares_an_input(server, tmp_path):
    server.add_app(toml='inputs = ["model", "in"]')
    minga = Commands(server.folder.root)
    (tmp_path / "texts").mkdir()
    for name in ("texts/a b.txt", "texts/.DS_Store", "model"):
        (tmp_path / name).write_text(name)
    words = ["--sweep", "n=007,1e5", "--args", "-n {n}", "--input", f"model={tmp_path}/model"]
    minga("submit", "upper", tmp_path / "texts", *words, "--batch", "b")
    jobs = [(job.name, job.args) for job in server.project.batch("b").jobs()]
    assert jobs == [("a b,n=007", "-n 007"), ("a b,n=1e5", "-n 1e5")]


def test_a_tables_mistakes_are_named_by_line_whoever_finds_them(server, tmp_path):
    minga, table = Commands(server.folder.root), tmp_path / "jobs.csv"
    for row, said in [
        ("b;none;1;", "is not a file"),
        ("b;jobs.csv;1;lots", "cannot read 'lots'"),
        ("a;jobs.csv;2;", "two jobs named 'a'"),
        ("b;jobs.csv;;", "{seed}, which has no value"),
    ]:
        table.write_text(f"Runs\nname;in;Seed;memory\na;jobs.csv;1;\n\n{row}\n")
        message = minga.error("submit", "upper", "--table", table, "--args", "{seed}")
        assert "line 5: " in message and said in message


def test_arguments_that_a_version_would_garble_are_refused(start_server):
    server = start_server()
    server.add_app(["1.0/windows_x86_64"])
    with pytest.raises(MingaError, match=r"Windows.* garbles"):
        server.submit(args=["é"])
    server.add_app()
    server.submit(args=["é"])
    assert server.client(platform="windows_x86_64").call(cpu=1).tasks == []
    assert len(server.client().call(cpu=1).tasks) == 1


def test_like_submissions_at_the_same_time_all_count(server):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: server.project.submit("upper", [{"in": b"x"}] * 5, "b"), range(4)))
    assert server.counts() == {"waiting": 20}


def test_cancelled_jobs_are_not_taken_for_a_repeat(server):
    server.submit(2).cancel()
    with pytest.raises(MingaError, match="has been cancelled; choose another name"):
        server.submit(2)


def test_a_backslash_reaches_the_program(server):
    server.submit(args=["a\\n", "\\N", "\\."])
    assert server.project.job("job0").command_line == "a\\n \\N \\."
