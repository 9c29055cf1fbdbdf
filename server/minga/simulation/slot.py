"""Runs a task's program on this machine, in a folder set up as the stock client does."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from minga.launcher.launch import CHANNEL_SIZE, OWN_NAME, STATUS

STDERR_KEPT = 63 * 1024
_SAMPLE_INTERVAL = 0.1
_PYTHON = Path(sys.executable).resolve()
_SYSTEM_PATH = f"/usr/local/bin:/usr/bin:/bin:{_PYTHON.parent}"


@dataclass
class Run:
    exit_status: int
    has_finished: bool
    elapsed_time: float
    cpu_time: float
    peak_memory: int
    peak_disk: int
    stderr: bytes


def place_file(slot: Path, name: str, *, is_executable: bool = False) -> Path:
    """An empty one, for the caller to fill."""
    (path := slot / name).parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o700 if is_executable else 0o600)
    return path


def _disk_use(slot: Path) -> int:
    size = 0
    for path in slot.rglob("*"):
        with suppress(OSError):
            size += path.lstat().st_size
    return size


def run_in_slot(slot: Path, main: str, arguments: Sequence[str]) -> Run:
    """Programs that link BOINC's library run by themselves when they find no init_data.xml."""
    command = [str(slot / main), *arguments]
    if main == OWN_NAME:
        (slot / "init_data.xml").write_text("<app_init_data>\n</app_init_data>\n")
        (slot / "boinc_mmap_file").write_bytes(bytes(8 * CHANNEL_SIZE))
        # The interpreter behind a virtual environment has none of Minga's packages.
        command.insert(0, str(_PYTHON))
    started, peak_disk = time.monotonic(), 0
    with (slot / "stderr.txt").open("a+b") as stderr:
        # A host has none of this shell's variables or Python packages.
        process = subprocess.Popen(
            command,
            cwd=slot,
            env={"PATH": _SYSTEM_PATH},
            stdin=subprocess.DEVNULL,
            stdout=stderr,
            stderr=stderr,
            start_new_session=True,
        )
        try:
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                peak_disk = max(peak_disk, _disk_use(slot))
                time.sleep(_SAMPLE_INTERVAL)
            process.returncode = os.waitstatus_to_exitcode(ended[1])
        finally:
            process.terminate()
            process.wait()
        stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - STDERR_KEPT))
        printed = stderr.read()
    usage = ended[2]
    figures = _reported(slot) if main == OWN_NAME else {}
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(
        exit_status=process.returncode,
        has_finished=not process.returncode and (slot / "boinc_finish_called").exists(),
        elapsed_time=time.monotonic() - started,
        cpu_time=figures.get("current_cpu_time", usage.ru_utime + usage.ru_stime),
        peak_memory=int(figures.get("minga_peak", largest)),
        peak_disk=max(peak_disk, _disk_use(slot)),
        stderr=printed,
    )


def _reported(slot: Path) -> dict[str, float]:
    status = (slot / "boinc_mmap_file").read_bytes()[STATUS * CHANNEL_SIZE :].partition(b"\0")[0]
    return {tag.decode(): float(x) for tag, x in re.findall(rb"<(\w+)>([\d.]+)<", status)}
