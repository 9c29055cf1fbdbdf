"""A simulated volunteer who really runs each task's program, on this machine."""

import tempfile
from pathlib import Path
from threading import Event

from minga.protocol.command_line import split_arguments
from minga.simulation.client import SimulatedClient, create_account
from minga.simulation.messages import Finished, Machine, Task
from minga.simulation.slot import place_file, run_in_slot


def volunteer(url: str, number: int, go_home: Event) -> None:
    key = create_account(url, f"Simulated volunteer {number}", f"simulated{number}@minga.invalid")
    client = SimulatedClient(url, key, Machine(name=f"simulated-{number}"))
    while not go_home.is_set():
        if not client.call(cpu=1).tasks:
            go_home.wait(0.2)
        for task in list(client.held.values()):
            run_task(client, task)


def run_task(client: SimulatedClient, task: Task) -> None:
    with tempfile.TemporaryDirectory(prefix="minga-slot-") as folder:
        slot = Path(folder)
        for file in task.program_files + task.inputs:
            is_executable = file.info.find("executable") is not None
            path = place_file(slot, file.open_name, is_executable=is_executable)
            path.write_bytes(client.download(file))
        main = next(file.open_name for file in task.program_files if file.is_main)
        run = run_in_slot(slot, main, split_arguments(task.command_line))
        finished = Finished(
            task,
            exit_status=run.exit_status,
            state=5 if run.has_finished else 3,
            elapsed_time=run.elapsed_time,
            cpu_time=run.cpu_time,
            stderr=run.stderr,
        )
        paths = {file.open_name: slot / file.open_name for file in task.outputs}
        client.finish(finished, {name: p.read_bytes() for name, p in paths.items() if p.is_file()})
