"""The launcher in a slot, with this test in the place of the client."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from bench.neighbours import eventually, running
from minga.insight.outcomes import utilisation_in
from minga.launcher import launch

LOOP = "while :; do echo x >> beat; sleep 0.02; done"
BEATING = f"#!/bin/sh\n({LOOP}) &\nwait\n"


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(program, *arguments, name="run", init_data=""):
            (tmp_path / name).write_text(program)
            (tmp_path / name).chmod(0o700)
            (tmp_path / launch.RECIPE_FILE).write_text(json.dumps({"program": name}))
            (tmp_path / "init_data.xml").write_bytes(b"A&B \xff" + init_data.encode())
            (tmp_path / "boinc_mmap_file").write_bytes(bytes(8192))
            command = [sys.executable, "-I", "-S", launch.__file__, *arguments, "--nthreads", "3"]
            options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True}
            return stack.enter_context(running(command, **options))

        yield start


def tell(slot, message):
    with (slot / "boinc_mmap_file").open("r+b") as memory:
        memory.write(b"\1" + message + b"\0")


def cpu_time(slot):
    status = (slot / "boinc_mmap_file").read_bytes()[5 * 1024 :]
    return float(status.partition(b">")[2].partition(b"<")[0] or 0)


def is_beating(slot):
    before = (slot / "beat").stat().st_size
    time.sleep(0.3)
    return (slot / "beat").stat().st_size > before


def test_a_success_leaves_the_finish_file_and_got_its_arguments(start, tmp_path):
    launcher = start('printf "%s|" "$@" "$MINGA_THREADS" "$MINGA_GPU_DEVICE"', "a b", "--nthreads")
    assert launcher.communicate()[1] == "a b|--nthreads|3||"
    assert (launcher.returncode, (tmp_path / "boinc_finish_called").exists()) == (0, True)


def test_a_python_file_needs_no_first_line(start):
    assert start("print(6 * 7)", name="job.py").communicate()[1] == "42\n"


@pytest.mark.parametrize(
    ("program", "status", "said"),
    [
        ("exit 3", 3, ""),
        ("kill -s SEGV $$", 139, "ended by signal 11"),
        ("kill -s KILL $$", 137, "ended by signal 9"),
        ("#!/no/such/interpreter\n", 127, "cannot start run"),
    ],
)
def test_a_failure_is_passed_on(start, tmp_path, program, status, said):
    launcher = start(program)
    assert said in launcher.communicate()[1]
    assert (launcher.returncode, (tmp_path / "boinc_finish_called").exists()) == (status, False)


def test_the_program_learns_its_card(start):
    card = "<gpu_type>NVIDIA</gpu_type>\n<gpu_device_num>2</gpu_device_num>"
    launcher = start("echo $MINGA_GPU_TYPE $MINGA_GPU_DEVICE $CUDA_VISIBLE_DEVICES", init_data=card)
    assert launcher.communicate()[1] == "NVIDIA 2 2\n"


def test_childrens_cpu_time_is_reported_while_they_run_and_at_the_end(start, tmp_path):
    burn = "import os, time\nwhile time.process_time() < 0.4: pass\n"
    burn += "while not os.path.exists('go'): time.sleep(0.05)"
    launcher = start(f'#!/bin/sh\n{sys.executable} -c "{burn}"\ntrue\n')
    if Path("/proc").exists():
        eventually(lambda: cpu_time(tmp_path) >= 0.35)
    (tmp_path / "go").touch()
    assert launcher.wait() == 0
    assert 0.35 <= cpu_time(tmp_path) < 0.75


def test_suspend_and_resume(start, tmp_path):
    start(BEATING)
    eventually((tmp_path / "beat").exists)
    tell(tmp_path, b"<suspend/>")
    eventually(lambda: not is_beating(tmp_path))
    tell(tmp_path, b"<resume/>")
    eventually(lambda: is_beating(tmp_path))


@pytest.mark.parametrize(
    ("ending", "status"),
    [(b"<quit/>", 0), (b"<abort/>", 194), (signal.SIGTERM, 0), (signal.SIGKILL, -9)],
)
def test_however_the_launcher_ends_its_program_ends_unfinished(start, tmp_path, ending, status):
    launcher = start(BEATING)
    eventually((tmp_path / "beat").exists)
    tell(tmp_path, ending) if isinstance(ending, bytes) else launcher.send_signal(ending)
    assert launcher.wait(10) == status
    eventually(lambda: not is_beating(tmp_path), 10)
    assert not (tmp_path / "boinc_finish_called").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who is whose child")
def test_a_child_in_a_group_of_its_own_is_suspended_and_ended_too(start, tmp_path):
    launcher = start(f"#!/bin/sh\ntimeout 60 sh -c '{LOOP}'\ntrue\n")
    eventually((tmp_path / "beat").exists)
    tell(tmp_path, b"<suspend/>")
    eventually(lambda: not is_beating(tmp_path))
    tell(tmp_path, b"<abort/>")
    assert launcher.wait(10) == 194
    assert not is_beating(tmp_path)


def test_a_program_that_exits_politely_at_shutdown_has_not_finished(start, tmp_path):
    launcher = start(f"#!/bin/sh\ntrap 'exit 0' TERM\necho $$ > pid\n{LOOP}\n")
    eventually((tmp_path / "beat").exists)
    os.killpg(int((tmp_path / "pid").read_text()), signal.SIGTERM)
    launcher.terminate()
    assert (launcher.wait(10), (tmp_path / "boinc_finish_called").exists()) == (0, False)


def test_a_cards_utilisation_is_measured_where_a_tool_gives_it(start, tmp_path, monkeypatch):
    (tool := tmp_path / "nvidia-smi").write_text('#!/bin/sh\n[ "$4" = 1 ] && echo 42\n')
    tool.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    card = "<gpu_type>NVIDIA</gpu_type><gpu_device_num>{}</gpu_device_num>"
    assert utilisation_in(start("sleep 1.5", init_data=card.format(1)).communicate()[1]) == 0.42
    failing = start("sleep 1", init_data=card.format(0))
    assert (failing.communicate()[1], failing.returncode) == ("", 0)
