#!/usr/bin/env python3
"""Runs a plain program as a BOINC task, and speaks to the client on its behalf.

This file is sent to volunteers' hosts as the main program of a version. It may use only the
standard library of Python 3.7, on Linux and macOS.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import mmap
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

OWN_NAME = "minga_launcher"
RECIPE_FILE = "minga_launcher.json"
API_VERSION = "7.20.5"
"""Makes the client share memory through a file, and keep `--device` off the command line."""

CHANNEL_SIZE = 1024
CONTROL, STATUS = 0, 5
POLL_INTERVAL = 0.1
STATUS_INTERVAL = 1.0
GRACE_PERIOD = 5.0
CANNOT_START = 127
ABORTED = 194
RESTART_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)

# Reads until the launcher is gone, however it went, then ends the program's process group.
KEEPER = 'trap "" HUP INT TERM; read -r group; read -r _; kill -s KILL -- "-$group"'


class Client:
    """The client's shared memory. A channel's first byte is 1 while a message waits in it."""

    def __init__(self) -> None:
        self._pid = os.getppid()
        with Path("boinc_mmap_file").open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 8 * CHANNEL_SIZE)

    def is_gone(self) -> bool:
        return os.getppid() != self._pid

    def command(self) -> bytes:
        start = CONTROL * CHANNEL_SIZE
        if not self._memory[start]:
            return b""
        message = self._memory[start + 1 : start + CHANNEL_SIZE].partition(b"\0")[0]
        self._memory[start] = 0
        return message

    def report(self, cpu_time: float) -> None:
        start = STATUS * CHANNEL_SIZE
        message = b"<current_cpu_time>%f</current_cpu_time>\n\0" % cpu_time
        self._memory[start + 1 : start + 1 + len(message)] = message
        self._memory[start] = 1


class Program:
    """The app's program and its children, which are followed into other process groups on Linux."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", KEEPER],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            preexec_fn=os.setpgrp,
        )
        self._groups = {self._process.pid}
        assert self._keeper.stdin
        self._keeper.stdin.write(b"%d\n" % self._process.pid)

    def _family(self) -> list[list[int]]:
        """The group, parent and CPU ticks of each living member. macOS has no /proc to tell."""
        everyone = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, IndexError):
                fields = path.read_bytes().rpartition(b")")[2].split()
                ticks = sum(map(int, fields[11:15]))
                everyone[int(path.parent.name)] = [int(fields[2]), int(fields[1]), ticks]
        members = [pid for pid, (group, _, _) in everyone.items() if group in self._groups]
        for member in members:
            members += [
                p for p, (_, up, _) in everyone.items() if up == member and p not in members
            ]
        family = [everyone[pid] for pid in members]
        self._groups = {self._process.pid, *(group for group, _, _ in family)} - {os.getpgrp()}
        return family

    def signal(self, number: int) -> None:
        self._family()
        for group in self._groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def wait(self, seconds: float) -> int | None:
        try:
            return self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def end(self) -> None:
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        self.wait(GRACE_PERIOD)
        self.signal(signal.SIGKILL)

    def cpu_time(self) -> float:
        ticks = sum(ticks for _, _, ticks in self._family())
        ended = os.times()
        return ticks / os.sysconf("SC_CLK_TCK") + ended.children_user + ended.children_system


def command_for(program: str) -> list[str]:
    path = Path(program).absolute()
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"#!") or b"\0" in start:
        return [str(path)]
    return [sys.executable if path.suffix == ".py" else "/bin/sh", str(path)]


def environment_for(threads: str) -> dict[str, str]:
    # The file is not always well-formed XML.
    init_data = Path("init_data.xml").read_text("latin-1")

    def field(tag: str) -> str:
        match = re.search(f"<{tag}>([^<]*)<", init_data)
        return match.group(1).strip() if match else ""

    added = {"MINGA_THREADS": threads, "OMP_NUM_THREADS": threads}
    gpu_type, device = field("gpu_type"), field("gpu_device_num")
    if gpu_type and device.isdigit():
        added.update(MINGA_GPU_TYPE=gpu_type, MINGA_GPU_DEVICE=device)
        # With one card hidden from it, a program that takes the first gets the right one.
        hides_others = {"NVIDIA": "CUDA_VISIBLE_DEVICES", "ATI": "GPU_DEVICE_ORDINAL"}.get(gpu_type)
        if hides_others and float(field("gpu_usage") or 1) <= 1:
            added[hides_others] = device
    return {**os.environ, **added}


def supervise(program: Program, client: Client) -> int:
    """Return the launcher's exit status. 0 without the finish file means "start me again"."""
    signals: list[int] = []
    for number in RESTART_SIGNALS:
        signal.signal(number, lambda received, _: signals.append(received))
    reported_at = time.monotonic()
    while True:
        status = program.wait(POLL_INTERVAL)
        if status is not None:
            program.signal(signal.SIGKILL)
            client.report(program.cpu_time())
            # At shutdown every process is signalled, and the program may answer by exiting with 0.
            time.sleep(POLL_INTERVAL)
            return 0 if signals else finish(status)
        command = client.command()
        if b"<suspend/>" in command:
            program.signal(signal.SIGSTOP)
        elif b"<resume/>" in command:
            program.signal(signal.SIGCONT)
        elif b"<abort/>" in command:
            program.end()
            return ABORTED
        if b"<quit/>" in command or signals or client.is_gone():
            program.end()
            return 0
        if time.monotonic() - reported_at >= STATUS_INTERVAL:
            client.report(program.cpu_time())
            reported_at = time.monotonic()


def finish(status: int) -> int:
    if status == 0:
        Path("boinc_finish_called").write_text("0\n")
    elif -status in RESTART_SIGNALS:
        # The computer is shutting down, which is no fault of the task.
        return 0
    elif status < 0:
        print(f"minga: the program was ended by signal {-status}", file=sys.stderr)
        return 128 - status
    return status


def main() -> int:
    # The server ends every command line with `--nthreads N`, which is meant for the launcher.
    *arguments, _, threads = sys.argv[1:]
    client = Client()
    with Path("boinc_lockfile").open("w") as lock:
        # After a crash of the client, this task's last run may not have noticed yet.
        fcntl.flock(lock, fcntl.LOCK_EX)
        name = json.loads(Path(RECIPE_FILE).read_text())["program"]
        try:
            program = Program(command_for(name) + arguments, environment_for(threads))
        except OSError as error:
            print(
                f"minga: cannot start {name}: {error.strerror}. Does this host have the "
                "interpreter or the libraries that it needs?",
                file=sys.stderr,
            )
            return CANNOT_START
        return supervise(program, client)


if __name__ == "__main__":
    sys.exit(main())
