#!/usr/bin/env python3
"""Runs a plain program as a BOINC task, and speaks to the client on its behalf.

This file is sent to volunteers' hosts as the main program of a version. It may use only the
standard library of Python 3.7, on Linux and macOS.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path
from typing import IO, Any

OWN_NAME = "minga_launcher"
RECIPE_FILE = "minga_launcher.json"
PROGRESS_FILE = "fraction_done"
FOLDER_ENDING = ".minga.zip"
API_VERSION = "7.20.5"
"""Makes the client share memory through a file, and keep `--device` off the command line."""

CHANNEL_SIZE = 1024
CONTROL, STATUS = 0, 5
POLL_INTERVAL = 0.1
STATUS_INTERVAL = 1.0
METER_INTERVAL = 15.0
SYSFS_CARDS = Path("/sys/class/drm")
GRACE_PERIOD = 5.0
CANNOT_START = 127
ABORTED = 194
RESTART_SIGNALS = (1, 2, 3, 15)
"""HUP, INT, QUIT and TERM. Windows, which imports this file to pack folders, lacks two."""

# Reads until the launcher is gone, however it went, then ends the program's process group.
KEEPER = 'trap "" HUP INT TERM; read -r group; read -r _; kill -s KILL -- "-$group"'


def wire_name(name: str) -> str:
    """A folder, whose name ends in a slash, travels as an archive."""
    return name[:-1] + FOLDER_ENDING if name.endswith("/") else name


def pack(folder: Path, archive: Path | IO[bytes]) -> None:
    """The same files give the same bytes on every system, so nothing is compressed or dated."""

    def fail(error: OSError) -> None:
        raise error

    paths = [
        Path(parent, name)
        for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True)
        for name in folders + files
    ]
    with zipfile.ZipFile(archive, "w") as packed:
        for name, path in sorted((path.relative_to(folder).as_posix(), path) for path in paths):
            member = zipfile.ZipInfo(name + "/" * path.is_dir())
            member.create_system = 3
            member.file_size = 0 if path.is_dir() else path.stat().st_size
            member.external_attr = (0o755 if path.stat().st_mode & 0o100 else 0o644) << 16
            with packed.open(member, "w") as target:
                if not path.is_dir():
                    with path.open("rb") as source:
                        shutil.copyfileobj(source, target)


def open_archive(archive: IO[bytes]) -> zipfile.ZipFile:
    """It may come from a stranger, and must hold no more than its own size."""
    size = archive.seek(0, os.SEEK_END)
    packed = zipfile.ZipFile(archive)
    members = packed.infolist()
    is_plain = all(m.compress_type == zipfile.ZIP_STORED and not m.flag_bits & 1 for m in members)
    if not is_plain or sum(member.file_size for member in members) > size:
        raise zipfile.BadZipFile("it is not a folder as Minga packs them")
    return packed


def unpack(archive: IO[bytes], folder: Path) -> None:
    """The folder appears whole or not at all."""
    partial = folder.with_name(f".{folder.name}.unpacking")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    with open_archive(archive) as packed:
        for member in packed.infolist():
            path = Path(packed.extract(member, partial))
            if member.external_attr >> 16 & 0o100:
                path.chmod(0o755)
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)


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

    def report(self, figures: dict[str, float]) -> None:
        start = STATUS * CHANNEL_SIZE
        message = "".join(f"<{tag}>{x:f}</{tag}>\n" for tag, x in figures.items()).encode() + b"\0"
        self._memory[start + 1 : start + 1 + len(message)] = message
        self._memory[start] = 1


class Program:
    """The app's program and its children, which are followed into other process groups on Linux."""

    def __init__(
        self, command: list[str], environment: dict[str, str], stdin: IO[bytes], stdout: Any
    ) -> None:
        self.peak_memory = 0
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
            stdin=stdin,
            stdout=stdout,
            preexec_fn=os.setpgrp,
        )
        self._groups = {self._process.pid}
        assert self._keeper.stdin
        self._keeper.stdin.write(b"%d\n" % self._process.pid)

    def _family(self) -> list[list[int]]:
        """The group, parent, CPU ticks and pages of each living member. macOS cannot tell."""
        everyone = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, IndexError):
                fields = path.read_bytes().rpartition(b")")[2].split()
                ticks = sum(map(int, fields[11:15]))
                everyone[int(path.parent.name)] = [
                    int(fields[2]),
                    int(fields[1]),
                    ticks,
                    int(fields[21]),
                ]
        members = [pid for pid, (group, *_) in everyone.items() if group in self._groups]
        for member in members:
            members += [
                p for p, (_, up, *_) in everyone.items() if up == member and p not in members
            ]
        family = [everyone[pid] for pid in members]
        self._groups = {self._process.pid, *(group for group, *_ in family)} - {os.getpgrp()}
        pages = sum(member[3] for member in family)
        self.peak_memory = max(self.peak_memory, pages * mmap.PAGESIZE)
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
        ticks = sum(member[2] for member in self._family())
        ended = os.times()
        return ticks / os.sysconf("SC_CLK_TCK") + ended.children_user + ended.children_system


class Progress:
    """What the client is told of a task, over all of its runs."""

    def __init__(self, checkpoint: str, earlier_cpu_time: float) -> None:
        self._checkpoint = checkpoint
        self._saved = self._checkpoint_times()
        self._earlier = self._at_checkpoint = earlier_cpu_time if self._saved else 0.0
        self._fraction = 0.0
        self.is_resuming = bool(self._saved)
        if not self.is_resuming:
            with contextlib.suppress(OSError):
                Path(PROGRESS_FILE).unlink()

    def _checkpoint_times(self) -> list[int]:
        times = []
        for path in Path().glob(self._checkpoint):
            with contextlib.suppress(OSError):
                times.append(path.stat().st_mtime_ns)
        return sorted(times)

    def figures(self, program: Program) -> dict[str, float]:
        import resource

        cpu_time, saved = self._earlier + program.cpu_time(), self._checkpoint_times()
        if saved and saved != self._saved:
            self._saved, self._at_checkpoint = saved, cpu_time
        with contextlib.suppress(OSError, ValueError, IndexError), Path(PROGRESS_FILE).open(
            "rb"
        ) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 64))
            fraction = float(file.read().split()[-1])
            self._fraction = fraction if 0 <= fraction <= 1 else self._fraction
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        return {
            "current_cpu_time": cpu_time,
            "checkpoint_cpu_time": self._at_checkpoint,
            "fraction_done": self._fraction,
            "minga_peak": max(
                program.peak_memory, largest * (1 if sys.platform == "darwin" else 1024)
            ),
        }


class CardMeter:
    """Samples how busy the task's card is, which clients do not report."""

    def __init__(self) -> None:
        self.is_suspended = False
        self._samples: list[float] = []
        self._type, self._device = field("gpu_type"), field("gpu_device_num")
        self._stop = threading.Event()
        # A card that tasks share says nothing about any one of them.
        is_alone = self._device.isdigit() and float(field("gpu_usage") or 1) >= 1
        if is_alone and self._type in ("NVIDIA", "ATI"):
            threading.Thread(target=self._run, daemon=True).start()

    def _percent(self) -> float:
        if self._type == "NVIDIA":
            query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
            command = ["nvidia-smi", *query, "-i", self._device]
            return float(subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=10))
        cards = sorted(SYSFS_CARDS.glob("card[0-9]/device/gpu_busy_percent"))
        return float(cards[int(self._device)].read_text())

    def _run(self) -> None:
        with contextlib.suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
            while not self._stop.wait(min(METER_INTERVAL, 0.5 + len(self._samples))):
                if not self.is_suspended:
                    self._samples.append(min(1.0, max(0.0, self._percent() / 100)))

    def report(self) -> None:
        self._stop.set()
        if self._samples:
            mean = sum(self._samples) / len(self._samples)
            print(f"\nminga: GPU utilisation {mean:.3f}", file=sys.stderr)


def command_for(program: str) -> list[str]:
    path = Path(program).absolute()
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"#!") or b"\0" in start:
        return [str(path)]
    return [sys.executable if path.suffix == ".py" else "/bin/sh", str(path)]


def field(tag: str) -> str:
    # The file is not always well-formed XML.
    match = re.search(f"<{tag}>([^<]*)<", Path("init_data.xml").read_text("latin-1"))
    return match.group(1).strip() if match else ""


def environment_for(threads: str) -> dict[str, str]:
    added = {"MINGA_THREADS": threads, "OMP_NUM_THREADS": threads}
    gpu_type, device = field("gpu_type"), field("gpu_device_num")
    if gpu_type and device.isdigit():
        added.update(MINGA_GPU_TYPE=gpu_type, MINGA_GPU_DEVICE=device)
        # With one card hidden from it, a program that takes the first gets the right one.
        hides_others = {"NVIDIA": "CUDA_VISIBLE_DEVICES", "ATI": "GPU_DEVICE_ORDINAL"}.get(gpu_type)
        if hides_others and float(field("gpu_usage") or 1) <= 1:
            added[hides_others] = device
    return {**os.environ, **added}


def supervise(program: Program, client: Client, progress: Progress, meter: CardMeter) -> int | None:
    """Return the task's exit status, or None if it is to be started again."""
    signals: list[int] = []
    for number in RESTART_SIGNALS:
        signal.signal(number, lambda received, _: signals.append(received))
    reported_at = time.monotonic()
    while True:
        status = program.wait(POLL_INTERVAL)
        if status is not None:
            program.signal(signal.SIGKILL)
            client.report(progress.figures(program))
            # At shutdown every process is signalled, and the program may answer by exiting with 0.
            time.sleep(POLL_INTERVAL)
            return None if signals or -status in RESTART_SIGNALS else status
        command = client.command()
        if b"<suspend/>" in command:
            program.signal(signal.SIGSTOP)
            meter.is_suspended = True
        elif b"<resume/>" in command:
            program.signal(signal.SIGCONT)
            meter.is_suspended = False
        elif b"<abort/>" in command:
            program.end()
            return ABORTED
        if b"<quit/>" in command or signals or client.is_gone():
            program.end()
            client.report(progress.figures(program))
            return None
        if time.monotonic() - reported_at >= STATUS_INTERVAL:
            client.report(progress.figures(program))
            reported_at = time.monotonic()


def finish(status: int, recipe: dict[str, Any]) -> int:
    if status < 0:
        print(f"minga: the program was ended by signal {-status}", file=sys.stderr)
        return 128 - status
    if status == 0:
        for name in recipe.get("pack", []):
            if Path(name).is_dir():
                pack(Path(name), Path(wire_name(name)))
        Path("boinc_finish_called").write_text("0\n")
    return status


def prepare_folders(recipe: dict[str, Any]) -> None:
    for name in recipe.get("unpack", []):
        if not Path(name).exists():
            with Path(wire_name(name)).open("rb") as archive:
                unpack(archive, Path(name))
    for name in recipe.get("make", []):
        Path(name).mkdir(parents=True, exist_ok=True)


def start(recipe: dict[str, Any], arguments: list[str], threads: str, is_resuming: bool) -> Program:
    command, environment = command_for(recipe["program"]) + arguments, environment_for(threads)
    environment.update(recipe.get("env", {}))
    with contextlib.ExitStack() as files:
        stdin = files.enter_context(Path(recipe.get("stdin", os.devnull)).open("rb"))
        stdout: Any = sys.stderr
        if "stdout" in recipe:
            stdout = files.enter_context(Path(recipe["stdout"]).open("ab" if is_resuming else "wb"))
        return Program(command, environment, stdin, stdout)


def main() -> int:
    import fcntl

    # The server ends every command line with `--nthreads N`, which is meant for the launcher.
    *arguments, _, threads = sys.argv[1:]
    client = Client()
    with Path("boinc_lockfile").open("w") as lock:
        # After a crash of the client, this task's last run may not have noticed yet.
        fcntl.flock(lock, fcntl.LOCK_EX)
        recipe = json.loads(Path(RECIPE_FILE).read_text())
        prepare_folders(recipe)
        progress = Progress(
            recipe.get("checkpoint", "checkpoint"), float(field("wu_cpu_time") or 0)
        )
        try:
            program = start(recipe, arguments, threads, progress.is_resuming)
        except OSError as error:
            print(
                f"minga: cannot start {recipe['program']}: {error.strerror}. Does this host have "
                "the interpreter or the libraries that it needs?",
                file=sys.stderr,
            )
            return CANNOT_START
        meter = CardMeter()
        status = supervise(program, client, progress, meter)
        if status == 0:
            meter.report()
        # The client starts a task again if it exits with 0 and leaves no finish file.
        return 0 if status is None else finish(status, recipe)


if __name__ == "__main__":
    sys.exit(main())
