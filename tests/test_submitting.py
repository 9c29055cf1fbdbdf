from pathlib import Path

import pytest

from minga import MingaError, Project
from minga.sdk.tables import jobs_for_files, jobs_in_table
from tests.support.server import compute


@pytest.mark.parametrize(
    "table",
    [
        "name,in,args\na,x.txt,007 1e5\n",
        "```csv\nname,in,args\na,x.txt,007 1e5\n```\n",
        ",name,in,args\n0,a,x.txt,007 1e5\n",
        "\ufeffName;IN ;Args\r\n\r\na; x.txt;007 1e5\r\n;;\r\n",
        'My jobs, by name\n\nname\tin\targs\t\na\t"x.txt"\t007 1e5\t\n',
        '\n{"Name": "a", "in": "x.txt", "args": "007 1e5"}\n',
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, table):
    (tmp_path / "x.txt").touch()
    (tmp_path / "jobs").write_bytes(table.encode())
    jobs = list(jobs_in_table(tmp_path / "jobs", ["in"]))
    assert jobs == [{"name": "a", "in": tmp_path / "x.txt", "args": "007 1e5"}]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (
            "name,memroy\na,1\n",
            "line 1: 'memroy' is not an input or a setting; did you mean 'memory'",
        ),
        ("name,args\na,1,2\n", "line 2: '2' is under no heading"),
        ("name,Name\na,b\n", "two columns named 'name'"),
        ('name,args\na,"b c" d\n', "line 2: .*group arguments with '"),
        ("a,b\n", "it has no header"),
        ('{"name": "a"}\n[1]\n', "line 2 is not a JSON object"),
    ],
)
def test_a_mistake_in_a_table_is_named(tmp_path, table, said):
    (tmp_path / "jobs").write_text(table)
    with pytest.raises(MingaError, match=said):
        list(jobs_in_table(tmp_path / "jobs", ["in"]))


def test_jobs_are_named_after_their_files():
    paths = map(Path, ["a.txt", "b.txt", "b.csv", "x/c.txt", "y/C.txt"])
    names = [job["name"] for job in jobs_for_files(list(paths), ["in"])]
    assert names == ["a", "b.txt", "b.csv", "c.txt", "C.txt-2"]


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
