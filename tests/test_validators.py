import gzip
import random
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.neighbours import eventually
from minga import MingaError
from minga.apps.folder import read_app
from minga.apps.signing import SigningKey
from minga.hooks import numeric
from tests.support.processes import Commands
from tests.support.server import LARGE, compute, finish, write_app

KEY = SigningKey.generate()
VALID = ["valid", "valid"]
UNDECIDED = ["returned", "returned"]


def judged(server, *outputs, batch="b", **details):
    """The states of one job's tasks, once hosts have returned those outputs."""
    server.submit(batch=batch)
    for output in outputs:
        compute(server.client(), output, **details), server.settle()
    states = server.states(f"{batch}/job0")
    if batch != "b":
        server.project.batch(batch).cancel()
    return states


def packed(content, name="", level=9, mtime=0):
    with gzip.GzipFile(name, "wb", level, file := BytesIO(), mtime) as packing:
        packing.write(content)
    return file.getvalue()


def test_a_missing_optional_output_equals_only_another_missing_one(server):
    server.add_app(toml='outputs = ["extra", "out"]\noptional_outputs = ["extra"]')
    bare = {"out": b"x"}
    assert judged(server, {"extra": b"", **bare}, bare, bare) == ["invalid", *VALID]
    [job] = server.project.batch("b").ended()
    assert (job.outputs, job.output("out").read_bytes()) == (["out"], b"x")
    assert judged(server, {"extra": b"x"}, batch="c") == ["incomplete"]
    server.submit(batch="d")
    reply = server.client().call(cpu=1)
    marked = [ref.findtext("open_name") for ref in reply.root.iterfind("result/file_ref[optional]")]
    assert marked == ["extra"]


def test_an_ignored_output_is_kept_and_not_compared(server):
    server.add_app(toml='outputs = ["out", "log"]\n[validator]\nignore = "log"')
    assert judged(server, {"out": b"x", "log": b"1"}, {"out": b"x", "log": b"2"}) == VALID
    assert next(server.project.batch("b").ended()).output("log").read_bytes() == b"1"


def test_gzip_files_agree_by_what_they_hold(server):
    server.add_app(toml='[validator]\nkind = "gzip"\nmax_unpacked = "1 MB"')
    content = random.Random(1).randbytes(20_000) + LARGE
    plain = packed(content)
    other_system = plain[:9] + b"\x00" + plain[10:]
    for number, twin in enumerate([packed(content, "a.txt", 1, 12345), other_system]):
        assert judged(server, plain, twin, batch=f"same{number}") == VALID
    assert judged(server, plain, packed(b"other"), batch="other") == UNDECIDED
    for output, cause in [
        (b"plain text, and long enough", "'out' is not a gzip file"),
        (plain[:9], "not a gzip file"),
        (plain[:-20], "damaged"),
        (packed(bytes(2**21)), "over max_unpacked, 1 MB"),
    ]:
        assert judged(server, output, batch=cause) == ["rejected"]
        assert cause in server.project.job(f"{cause}/job0").tasks[0].cause


def test_stderr_can_be_required_and_forbidden(server):
    rules = 'stderr_has = ["done", "<ok>"]\nstderr_lacks = "overflow"'
    server.add_app(toml=f'[validator]\nkind = "substring"\n{rules}')
    assert judged(server, b"1", b"2", stderr=b"<ok> and done", batch="good") == VALID
    assert judged(server, b"1", stderr=b"done", batch="lacking") == ["rejected"]
    assert judged(server, *[b"1"] * 4, stderr=b"done <ok> overflow") == ["rejected"] * 4
    assert server.project.job("b/job0").failure == (
        "4 tasks ended in errors: the validator rejected it (its stderr holds 'overflow')"
    )


def test_the_trivial_validator_takes_anything(server):
    server.add_app(toml='validator = "trivial"')
    assert judged(server, b"1", b"2") == VALID


def test_even_a_lenient_validator_minds_a_missing_output(server):
    shape = 'outputs = ["extra", "out"]\noptional_outputs = ["extra"]\n'
    own = '[validator]\nkind = "script"\ncompare = "yes.sh"'
    for number, validator in enumerate(['validator = "trivial"', own]):
        server.add_app(toml=shape + validator, code={"yes.sh": "#!/bin/sh\n"})
        outputs = {"extra": b"", "out": b"x"}, {"out": b"x"}
        assert judged(server, *outputs, batch=f"b{number}") == UNDECIDED


def test_the_outputs_of_tasks_that_disagree_can_be_looked_at(server, tmp_path):
    assert judged(server, b"one", LARGE) == UNDECIDED
    minga = Commands(server.folder.root)
    assert "Their outputs differ in: out" in minga("job", "job0", "--outputs", tmp_path / "seen")
    assert [path.read_bytes() for path in sorted(tmp_path.glob("seen/*/out"))] == [b"one", LARGE]


def test_by_default_whole_numbers_and_empty_cells_must_match():
    assert alike(b"3000000.1 7", b"3000000.2 +7", None, None)
    assert not alike(b"3000001", b"3000002", None, None)
    assert alike(b"3000001", b"3000002", 1e-6, None)
    assert not alike(b"1\t\t2", b"\t1\t2")


def alike(one, other, relative=1e-6, absolute=0.0):
    return numeric.are_alike(BytesIO(one), BytesIO(other), relative, absolute)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (b"x,y\n1.0,2\n", b"\xef\xbb\xbfx,y\r\n1.0000001, 2.0\r\n\r\n"),
        (b"e = -1.5D+03;nan", b"e=-1500.0001 ; -NaN\n"),
        (b'"1e-300",inf', b'"1.0000001E-300",+Infinity'),
        (b"0 -0.0 .5", b"0.0  0 0.5"),
    ],
)
def test_numbers_agree_however_they_are_spelt(one, other):
    assert alike(one, other) and alike(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (b"1.0", b"1.00001"),
        (b"1,,2", b"1,2,"),
        (b"1 2\n3", b"1\n2 3"),
        (b"1 2", b"1 2 3"),
        (b"", b"0"),
        (b"1", b"nan"),
        (b"inf", b"-inf"),
        (b"1e308", b"inf"),
        (b"1e999", b"2e999"),
        (b"run10000001", b"run10000002"),
        (b"0,001", b"0,1"),
        (b"\0 1.0", b"\0 1.00"),
        (b"1e999999", b"-9e999999"),
    ],
)
def test_what_differs_beyond_the_tolerance(one, other):
    assert not alike(one, other) and not alike(other, one)


def test_tolerances_are_exact():
    assert alike(b"0", b"1e-9", 0, 1e-9) and not alike(b"0", b"1.1e-9", 0, 1e-9)
    assert not alike(b"9007199254740993", b"9007199254740992", 0, 0)


@given(
    st.lists(st.floats(-1e30, 1e30, allow_subnormal=False), min_size=1),
    st.integers(16, 64),
    st.data(),
)
def test_a_table_agrees_with_itself_rounded_wherever_its_chunks_end(values, chunk, data):
    def table(numbers, form):
        return ",\n".join(map(form.format, numbers)).encode()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numeric, "MB", chunk + 32)
        assert alike(table(values, "{!r}"), table(values, "{:.9e}"))
        wrong = list(values)
        index = data.draw(st.integers(0, len(values) - 1))
        wrong[index] += 1 + abs(values[index])
        assert not alike(table(values, "{!r}"), table(wrong, "{!r}"))


def test_the_numeric_validator_outvotes_and_takes_stragglers(server):
    server.add_app(toml='[validator]\nkind = "numeric"\nabsolute = 0.01')
    server.submit()
    late = server.client()
    late.call(cpu=1), server.run("deadlines", "credit", days_later=4)
    for output in (b"1.5", b"1.001", b"1.002"):
        compute(server.client(), output), server.settle()
    assert next(server.project.batch("b").ended()).output("out").read_bytes() == b"1.001"
    finish(late, b"0.995"), late.call(), server.settle()
    assert server.states() == ["valid", "invalid", "valid", "valid"]


PYTHON = '[validator]\nkind = "python"\ncheck = "json.py:check"\ncompare = "json.py:same"\n'


def test_python_functions_see_copies_and_no_secrets(server, monkeypatch):
    monkeypatch.setenv("MINGA_TOKEN", "secret")
    code = """
        import os
        from helper import fold

        def check(result):
            assert "MINGA_TOKEN" not in os.environ and result.name == "job0"
            print("not the input")
            text = result.output("out").read_text()
            result.output("out").write_text("spoilt")
            return text.lower().startswith(result.input("in").read_text())

        def same(a, b):
            return fold(a.output("out").read_text()) == fold(b.output("out").read_text())
    """
    server.add_app(toml=PYTHON, code={"json.py": code, "helper.py": "fold = str.casefold"})
    assert judged(server, b"bye", b"Hello" + LARGE, b"HELLO" + LARGE) == ["rejected", *VALID]
    assert "not the input" in server.project.job("job0").tasks[0].cause
    assert next(server.project.batch("b").ended()).output("out").read_bytes() == b"Hello" + LARGE
    assert list((server.folder.files / "incoming").iterdir()) == []


def test_an_outlier_earns_credit_and_teaches_nothing(server):
    toml = '[validator]\nkind = "python"\ncheck = "v.py:check"'
    server.add_app(toml=toml, code={"v.py": "def check(result): return 'outlier'"})
    assert judged(server, b"1", b"2", b"1") == ["valid", "invalid", "valid"]
    assert server.project.job("job0").tasks[0].credit > 0
    assert server.sql("SELECT max(pfc_samples), max(pace_samples) FROM track_records") == [(0, 0)]


def test_scripts_follow_boincs_conventions(server):
    toml = """[validator]
kind = "script"
check = "init.sh result_id runtime files"
compare = "same.sh"
"""
    init = '#!/bin/sh\necho "$1 $2" >> calls\ngrep -qi hello "$3"'
    same = '#!/bin/sh\ntest "$(wc -c < "$1")" = "$(wc -c < "$2")"'
    server.add_app(toml=toml, code={"init.sh": init, "same.sh": same})
    states = judged(server, b"bye", b"hello", b"hello!", b"HELLO", elapsed_time=2.5)
    assert states == ["rejected", "valid", "invalid", "valid"]
    assert (server.folder.root / "calls").read_text().splitlines()[1] == "10001 2.500000"


FAULTS = {
    "raises": ("v.py", "def check(r): return 1 / 0", "ZeroDivisionError: division by zero (v.py"),
    "returns nothing": ("v.py", "def check(r): pass", "returned None, not True or False"),
    "exits": ("v.py", "import os\ndef check(r): os._exit(1)", "its process died"),
    "hangs": ("v.py", "def check(r):\n  while True: pass", "time_limit of 1 second"),
    "is killed": ("v.sh", "#!/bin/sh\nkill -SEGV $$", "ended by a signal"),
    "lacks a command": ("v.sh", "#!/bin/sh\nno-such-command", "not found"),
    "lacks an interpreter": ("v.sh", "#!/no/such/shell\n", "No such file"),
    "is misindented": ("v.sh", "#!/usr/bin/env python3\nif 1:\npass", "IndentationError"),
    "is bad shell": ("v.sh", "#!/bin/sh\nif then", "yntax error"),
    "asks to wait": ("v.sh", "#!/bin/sh\nexit 3", "tried later"),
    "is a Python script that raises": ("v.sh", "#!/usr/bin/env python3\n1 / 0", "ZeroDivision"),
}


def faulty(file, time_limit=1):
    kind, check = ("python", "v.py:check") if file == "v.py" else ("script", file)
    return f'[validator]\nkind = "{kind}"\ncheck = "{check}"\ntime_limit = {time_limit}'


@pytest.mark.parametrize(("file", "code", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_broken_validator_sets_the_job_aside_and_blames_nobody(server, file, code, cause):
    server.add_app(toml=faulty(file, 1 if "while" in code else 30), code={file: code})
    server.submit()
    compute(server.client()), compute(server.client()), server.settle()
    assert (server.states(), server.project.status().set_aside) == (UNDECIDED, 1)
    assert server.client().call(cpu=1).tasks == []
    assert server.sql("SELECT * FROM track_records") == []
    assert cause in server.project.job("job0").set_aside_for
    assert cause in server.project.why_job("job0").summary
    [duty] = [duty for duty in server.project.duties() if duty.name == "validate"]
    assert (duty.backlog, cause in duty.set_aside_for) == (1, True)

    server.add_app(toml=faulty("v.py", 30), code={"v.py": "def check(result): return True"})
    server.settle()
    assert server.states() == VALID


def test_a_verdict_of_a_validator_that_was_replaced_meanwhile_is_dropped(server):
    slow = "#!/bin/sh\ntouch started\nuntil [ -e go ]; do sleep 0.05; done"
    server.add_app(toml="quorum = 1\n" + faulty("v.sh", 30), code={"v.sh": slow})
    server.submit(), compute(server.client()), server.run("credit")
    with ThreadPoolExecutor() as pool:
        pool.submit(server.run, "validate")
        eventually((server.folder.root / "started").exists)
        server.add_app(toml="quorum = 1\n" + faulty("v.sh", 30), code={"v.sh": "#!/bin/sh\nexit 1"})
        server.run("credit"), (server.folder.root / "go").touch()
    server.settle()
    assert server.states() == ["rejected"]


def test_a_passing_fault_is_tried_again(server):
    script = "#!/bin/sh\ntest -e ready || exit 3"
    server.add_app(toml="quorum = 1\n" + faulty("v.sh", 30), code={"v.sh": script})
    assert judged(server, b"x") == ["returned"]
    (server.folder.root / "ready").touch()
    assert server.settle() == [0, 0, 0]
    server.settle(days_later=1)
    assert server.states() == ["valid"]


def test_a_hanging_script_holds_up_no_other_app_and_dies_with_the_duties(server):
    script = "#!/bin/sh\nsleep 600 &\necho $! > pid\nwait"
    server.add_app(toml=faulty("v.sh", 500), code={"v.sh": script})
    server.add_app(name="other", toml='quorum = 1\nvalidator = "numeric"')
    server.submit(), compute(server.client())
    with Commands(server.folder.root).up("--role", "duties"):
        pid_file = server.folder.root / "pid"
        pid = int(eventually(lambda: pid_file.exists() and pid_file.read_text()))
        server.project.set("batch", "b", {"host": 1})
        server.submit(app="other", batch="other")
        compute(server.client())
        eventually(lambda: server.counts("other") == {"done": 1})
    stat = Path(f"/proc/{pid}/stat")
    eventually(lambda: not stat.exists() or ") Z" in stat.read_text())


def test_code_for_the_server_needs_the_signing_key(server, tmp_path):
    folder = write_app(tmp_path / "app", toml=faulty("v.py"), code={"v.py": "check = bool"})
    publication, _ = read_app(folder, SigningKey.load(server.folder.signing_key))
    server.project.add_app(folder, server.folder.signing_key)
    body = publication.model_dump(mode="json")
    program = body["versions"][0]["files"][0]
    body["code"] = {key: program[key] for key in ("sha256", "signature")}
    token = {"authorization": f"Bearer {server.token}"}
    assert "another key" in server.http.post("api/apps", json=body, headers=token).text
    assert server.http.post("api/apps", json=publication.model_dump(mode="json")).status_code == 401


@pytest.mark.parametrize(
    ("toml", "code", "message"),
    [
        ('validator = "numerical"', {}, "'numeric'"),
        ('validator = "substring"', {}, "stderr_has or stderr_lacks"),
        ("[validator]\nrelative = 0.1", {}, 'set kind = "numeric"'),
        ('[validator]\nignore = ["log"]', {}, "not one of the outputs"),
        (PYTHON, {}, "json.py, which is not in"),
        (PYTHON, {"json.py": "def check(r): pass\ndef sane(a, b): pass"}, "did you mean 'sane'"),
        (PYTHON, {"json.py": "def check(r:"}, "not valid Python"),
        (faulty("v.sh"), {"v.sh": "exit 0"}, "first line like #!/bin/sh"),
        (faulty("v.sh files2"), {}, "cannot be given 'files2'"),
        (faulty("../1.0/run"), {}, "which is not in"),
        ("[delivery]\ntime_limit = 5", {}, "exactly one of"),
        ('[delivery]\nwebhook = "file:///etc/passwd"', {}, "http"),
        ("quorum = 1\nadaptive_replication = true", {}, "quorum of 2"),
    ],
)
def test_mistakes_are_named_when_the_app_is_added(tmp_path, toml, code, message):
    with pytest.raises(MingaError, match=message):
        read_app(write_app(tmp_path, toml=toml, code=code), KEY)
