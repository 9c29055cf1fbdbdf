"""A simulated volunteer who really runs each task's program, on this machine."""

import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from threading import Event

from minga.launcher.launch import CHANNEL_SIZE, STATUS
from minga.simulation.client import SimulatedClient, create_account
from minga.simulation.messages import Finished, Machine, Task


def volunteer(url: str, number: int, go_home: Event) -> None:
    key = create_account(url, f"Simulated volunteer {number}", f"simulated{number}@minga.invalid")
    client = SimulatedClient(url, key, Machine(name=f"simulated-{number}"))
    while not go_home.is_set():
        if not client.call(cpu=1).tasks:
            go_home.wait(0.2)
        for task in list(client.held.values()):
            run_task(client, task)


def run_task(client: SimulatedClient, task: Task) -> None:
    """Set up a slot as the stock client does, and run Minga's launcher in it."""
    with tempfile.TemporaryDirectory(prefix="minga-slot-") as folder:
        slot = Path(folder)
        for file in task.program_files + task.inputs:
            path = slot / file.open_name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(client.download(file))
            path.chmod(0o600 if file.info.find("executable") is None else 0o700)
        (slot / "init_data.xml").write_text("<app_init_data>\n</app_init_data>\n")
        (slot / "boinc_mmap_file").write_bytes(bytes(8 * CHANNEL_SIZE))
        main = next(file.open_name for file in task.program_files if file.is_main)

        started = time.monotonic()
        ended = subprocess.run(
            [sys.executable, main, *shlex.split(task.command_line)],
            cwd=slot,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        status = (slot / "boinc_mmap_file").read_bytes()[STATUS * CHANNEL_SIZE :]
        cpu_time = re.search(rb"<current_cpu_time>([\d.]+)", status)
        finished = Finished(
            task,
            exit_status=ended.returncode,
            state=5 if (slot / "boinc_finish_called").exists() else 3,
            elapsed_time=time.monotonic() - started,
            cpu_time=float(cpu_time[1]) if cpu_time else 0.0,
            stderr=ended.stderr,
        )
        paths = {file.open_name: slot / file.open_name for file in task.outputs}
        client.finish(finished, {name: p.read_bytes() for name, p in paths.items() if p.is_file()})
