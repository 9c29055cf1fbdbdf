"""A batch's progress and results."""

import atexit
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp

from minga.errors import MingaError, UnavailableError, suggest
from minga.files.blobs import blob_of
from minga.jobs.views import EndedJob, OutputView, Status
from minga.sdk.transport import Transport, patiently
from minga.units import counted

POLL_INTERVAL = 0.5
PARALLEL_TRANSFERS = 4


class Job:
    """A job that has ended. `state` is "done", "failed" or "cancelled"."""

    def __init__(self, batch: "Batch", ended: EndedJob) -> None:
        self.name = ended.name
        self.state = ended.state
        self.failure = ended.failure
        self.rank = ended.rank
        """Its place in the order of ending."""
        self._batch = batch
        self._recalled = ended.recalled
        self._outputs = {output.name: output for output in ended.outputs}

    def __repr__(self) -> str:
        return f"<Job {self.name!r} {self.state}>"

    @property
    def outputs(self) -> list[str]:
        return list(self._outputs)

    def output(self, name: str) -> Path:
        """Download an accepted output to a temporary folder, which goes when this program ends."""
        if self.state != "done":
            raise MingaError(f"the job {self.name!r} has no outputs: {self.failure or self.state}")
        if name not in self._outputs:
            raise MingaError(f"the job has no output {name!r}; {suggest(name, self._outputs)}")
        return patiently(partial(self._save_one, self._outputs[name], self._batch.scratch))

    def save(self, folder: Path) -> None:
        """Write the outputs as `folder/<job>/<output>`, except those that are there already."""
        for output in self._outputs.values():
            self._save_one(output, folder)

    def _save_one(self, output: OutputView, folder: Path) -> Path:
        path = folder / self.name / output.name
        held = blob_of(path).sha256 if path.is_file() else None
        if held == output.sha256:
            return path
        if not path.exists() or held in self._recalled:
            self._batch.api.download(output.path, path, output.sha256)
        else:
            raise MingaError(f"{path} holds something else; move it, or fetch into another folder")
        return path


class Batch:
    def __init__(self, api: Transport, name: str, added: int = 0) -> None:
        self.api = api
        self.name = name
        self.added = added
        """How many jobs the call that returned this batch submitted."""

    def __repr__(self) -> str:
        return f"<Batch {self.name!r}>"

    @cached_property
    def scratch(self) -> Path:
        folder = mkdtemp(prefix="minga-outputs-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def status(self) -> Status:
        return Status.model_validate(self.api.call("GET", "status", params={"batch": self.name}))

    def cancel(self) -> int:
        """Stop the jobs that have not ended, and return how many there were."""
        return int(self.api.call("POST", "cancel", params={"batch": self.name}))

    def retire(self) -> int:
        """Delete its jobs, inputs and outputs for good, and return how many jobs those are."""
        return int(self.api.call("POST", "retire", params={"batch": self.name}))

    def ended(self, after: int = 0) -> Iterator[Job]:
        """The jobs that have ended so far, in that order, from the one after that rank."""
        while page := self.api.call("GET", "results", params={"batch": self.name, "after": after}):
            yield from (Job(self, EndedJob.model_validate(entry)) for entry in page)
            after = page[-1]["rank"]

    def watch(self) -> Iterator[Status]:
        """The batch's status, again and again until every job has ended. Survives a restart."""
        while True:
            status = patiently(self.status)
            yield status
            if status.jobs.ended == status.jobs.total:
                return
            time.sleep(POLL_INTERVAL)

    def as_completed(self) -> Iterator[Job]:
        """Each job as it ends, failed ones too."""
        seen = 0
        for _ in self.watch():
            jobs = patiently(partial(self._list_ended, seen))
            seen = jobs[-1].rank if jobs else seen
            yield from jobs

    def _list_ended(self, after: int) -> list[Job]:
        return list(self.ended(after))

    def fetch(self, folder: str | Path) -> list[Job]:
        """Save the outputs so far as `folder/<job>/<output>`. Return the jobs that have ended.

        No file is overwritten, but for a result that was recalled. A job that cannot be saved
        raises an error once the rest have been.
        """
        jobs, folder = self._list_ended(0), Path(folder)
        if folder.is_file():
            raise MingaError(f"{folder} is a file; name a folder for the outputs")
        folder.mkdir(parents=True, exist_ok=True)

        def problem_saving(job: Job) -> str | None:
            try:
                job.save(folder)
            except UnavailableError:
                raise
            except MingaError as error:
                return f"{job.name}: {error}"
            return None

        with ThreadPoolExecutor(PARALLEL_TRANSFERS) as pool:
            problems = list(filter(None, pool.map(problem_saving, jobs)))
        if problems:
            raise MingaError(
                f"saved all but {counted(len(problems), 'job')}, such as {problems[0]}"
            )
        return jobs
