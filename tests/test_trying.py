"""`minga app new` and `minga app try`, which need no project."""

import pytest

from minga.simulation.trial import try_app
from minga.units import MB
from tests.support.processes import Commands
from tests.support.server import write_app

NOISY = "#!/bin/sh\necho 1.00000000$$ > out\n"


def test_a_new_app_works_as_it_stands(tmp_path):
    minga, app = Commands(tmp_path / "no project"), tmp_path / "words"
    minga("app", "new", app)
    shown = minga("app", "try", app, app / "sample.txt", "--keep", tmp_path / "kept")
    assert "The validator would accept the pair" in shown
    assert (tmp_path / "kept/run2/out").read_text().startswith("2 many\n")
    assert "exists already" in minga.error("app", "new", app)
    assert "one path for each of the app's inputs (in)" in minga.error("app", "try", app)


def test_time_memory_and_disk_are_measured(tmp_path):
    program = """#!/usr/bin/env python3
import os, sys, time
ballast = b"x" * (80 << 20)
open("scratch", "wb").write(bytes(5 << 20))
while time.process_time() < 0.4: pass
time.sleep(0.3)
os.remove("scratch")
open("out", "w").write(repr(sys.argv[1:]))
"""
    app = write_app(tmp_path, toml='inputs = []\n[job]\nmemory = "50 MB"', program=program)
    trial = try_app(app, [], ["007", "a b"])
    assert (trial.problem, len(trial.runs)) == (None, 2)
    for run in trial.runs:
        assert 0.35 < run.cpu_time < run.elapsed_time
        assert 80 * MB < run.peak_memory < 120 * MB and 5 * MB < run.peak_disk < 6 * MB
        assert run.outputs == {"out": len("['007', 'a b']")}
    assert "set memory" in trial.notes[0]


@pytest.mark.parametrize(
    ("program", "toml", "problem"),
    [
        (NOISY, "", "runs disagree (outputs that differ: out)"),
        (NOISY, 'validator = "numeric"', None),
        ("echo hello", "", "did not write 'out'; if it prints that, set stdout"),
        ("echo hello", 'stdout = "out"', None),
        ("exit 3", "", "run 1: the program exited with status 3"),
        ("touch out", '[validator]\nkind = "python"\ncheck = "v.py:check"', "rejects it (empty)"),
    ],
)
def test_the_verdict_is_the_projects(tmp_path, program, toml, problem):
    code = {"v.py": "def check(result): return bool(print('empty'))"}
    trial = try_app(write_app(tmp_path, toml=toml, program=program, code=code), [__file__], [])
    assert problem in trial.problem if problem else trial.problem is None
