"""A throw-away project in which simulated volunteers compute a real batch."""

import os
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from minga.actions.init import create_project
from minga.bundle import EXAMPLES
from minga.cli.roles import Role
from minga.cli.supervisor import WATCH_INTERVAL, serving, stop_on_signals
from minga.project_folder import ProjectFolder
from minga.sdk.batch import Batch
from minga.sdk.progress import progress_display
from minga.sdk.project import Project
from minga.sdk.tables import jobs_in_table
from minga.simulation.volunteer import volunteer

APP = "prime-gaps"
VOLUNTEERS = 3


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def run_demo(port: int, *, stay: bool) -> None:
    stop = stop_on_signals()
    # Settings meant for a real project, its database above all, must not reach this one.
    for name in list(os.environ):
        if name.upper().startswith("MINGA_") and name.upper() != "MINGA_POSTGRES_BIN":
            del os.environ[name]
    os.environ["MINGA_LIMITS__REQUEST_INTERVAL"] = "0"
    url = f"http://127.0.0.1:{port or free_port()}/"
    with tempfile.TemporaryDirectory(prefix="minga-demo-") as scratch:
        print("Making a throw-away project, with a PostgreSQL cluster of its own.")
        folder = ProjectFolder(Path(scratch) / "project")
        admin = create_project(
            folder.root, {"name": "Minga demo", "url": url}, "admin@minga.invalid"
        )
        with serving(folder, Role.ALL, workers=1) as revive:
            project = Project(url, folder.admin_token.read_text().strip())
            project.add_app(EXAMPLES / APP, folder.signing_key)
            jobs = list(jobs_in_table(EXAMPLES / APP / "jobs.csv", inputs=[]))
            batch = project.submit(APP, jobs, batch="simulated")
            print(
                f"\nThe site:              {url}\n"
                f"The admin console:     {url}admin, as {admin.email} with {admin.password}\n"
                f"Attach a real client:  {admin.attach}\n\n"
                f"{VOLUNTEERS} simulated volunteers now look for the widest gaps between primes.\n"
                "They speak BOINC's protocol and really run the program. Two must agree.\n"
            )
            _compute(project, batch, url, stop)
            if stay and not stop.is_set():
                project.submit(APP, jobs, batch="for-real-clients")
                print(
                    f"\nA second batch waits for real clients. To try commands elsewhere:\n"
                    f"  export MINGA_PROJECT={folder.root}\nCtrl-C stops the demo and deletes it."
                )
                while not stop.wait(WATCH_INTERVAL):
                    revive()


def _compute(project: Project, batch: Batch, url: str, stop: Event) -> None:
    go_home = Event()
    with ThreadPoolExecutor(VOLUNTEERS) as pool, progress_display() as show:
        working = [pool.submit(volunteer, url, n + 1, go_home) for n in range(VOLUNTEERS)]
        seen = 0
        try:
            for status in batch.watch(progress=False):
                for finished in filter(lambda future: future.done(), working):
                    finished.result()
                for job in batch.ended(after=seen):
                    seen = job.rank
                    tasks = project.job(f"{batch.name}/{job.name}").tasks
                    answer, credit = (
                        job.output("out").read_text().strip(),
                        max(t.credit for t in tasks),
                    )
                    print(f"validated  {job.name}: {answer} ({credit:.3f} credit each)")
                show(status.batches[0], [])
                if stop.is_set():
                    break
        finally:
            go_home.set()
