"""A batch's progress and results."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from minga.errors import MingaError
from minga.jobs.views import (
    EndedJob,
    Failures,
    JobCounts,
    JobUsage,
    ReopenedJob,
    Status,
    Submitted,
    WhyJob,
)
from minga.sdk import downloads
from minga.sdk.export import check_replaceable, write_csv
from minga.sdk.job import Job, Page
from minga.sdk.progress import Commentator, as_html, progress_display
from minga.sdk.transport import PATIENCE, PATIENCE_FOR_RESULTS, Transport, patiently
from minga.units import counted

POLL_INTERVAL = 0.5
SECOND_CHANCE = 3.0
"""Jobs that have just failed are opened again within this, if their version is to blame."""


@dataclass
class Fetched:
    """What `Batch.fetch` found."""

    done: int = 0
    failed: dict[str, str | None] = field(default_factory=dict)
    """The cause, by the job's name."""
    recalled: list[str] = field(default_factory=list)
    """Jobs with outputs that were saved before, and have now been renamed `*.recalled`."""


class Batch:
    def __init__(self, api: Transport, name: str, submitted: Submitted | None = None) -> None:
        self.name = name
        self.submitted = submitted
        """By the call that returned this batch."""
        self._api = api

    def __repr__(self) -> str:
        return f"<Batch {self.name!r}>"

    def _repr_html_(self) -> str:
        return as_html(self.status().batches[0])

    def _call(self, method: str, path: str, **options: Any) -> Any:
        return self._api.call(method, path, params={"batch": self.name}, **options)

    def status(self) -> Status:
        return Status.model_validate(self._call("GET", "status"))

    def failures(self) -> Failures:
        """Failed jobs and tasks, grouped by cause."""
        return Failures.model_validate(self._call("GET", "failures"))

    def why(self) -> WhyJob | None:
        """Why one of its jobs is not done. None if all have ended."""
        answer = self._call("GET", "why/batch")
        return WhyJob.model_validate(answer) if answer else None

    def pause(self) -> None:
        """Send no more of it. Tasks that are out go on."""
        self._call("PUT", "paused", json=True)

    def resume(self) -> None:
        self._call("PUT", "paused", json=False)

    def set(self, **changes: object) -> dict[str, Any]:
        """Change its `weight`, `expire_after` or placement, and return them all."""
        query = {"name": self.name}
        return dict(self._api.call("PATCH", "settings/batch", params=query, json=changes))

    def cancel(self) -> int:
        """Stop the jobs that have not ended, and return how many there were."""
        return int(self._call("POST", "cancel"))

    def retry(self, **needs: object) -> int:
        """Run the failed jobs again, with any new `memory`, `disk`, `flops` or `deadline`."""
        return int(self._call("POST", "retry", json=needs))

    def retire(self) -> int:
        """Delete its jobs, inputs and outputs for good, and return how many jobs those are."""
        return int(self._call("POST", "retire"))

    def jobs(self) -> Iterator[JobUsage]:
        """Every job and what it has used, in the order of submission."""
        for page in self._api.pages("jobs", "id", batch=self.name):
            yield from map(JobUsage.model_validate, page)

    def export(self, path: str | Path) -> int:
        """Write `jobs()` as CSV, and return how many there were."""
        check_replaceable(Path(path))
        # Spooled first, so that a call that fails leaves an earlier export as it is.
        with TemporaryFile("w+", encoding="utf-8", newline="") as spool:
            count = write_csv(self.jobs(), spool)
            spool.seek(0)
            with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
                shutil.copyfileobj(spool, file)
        return count

    def _ended_pages(self, after: int, patience: float) -> Iterator[list[EndedJob]]:
        for page in self._api.pages("results", "rank", after, patience, batch=self.name):
            yield list(map(EndedJob.model_validate, page))

    def ended(self, after: int = 0) -> Iterator[Job]:
        """The jobs that have ended so far, in that order, from the one after that rank."""
        return self._ended(after, PATIENCE)

    def _ended(self, after: int, patience: float) -> Iterator[Job]:
        for jobs in self._ended_pages(after, patience):
            page = Page(self._api, jobs)
            yield from (Job(job, page) for job in jobs)

    def _watch(self) -> Iterator[Status]:
        failed_before = None
        while True:
            asked_at = time.monotonic()
            status = patiently(self.status, PATIENCE_FOR_RESULTS)
            # A huge batch takes a while to count, and watching it must not keep the server busy.
            pause = min(max(POLL_INTERVAL, 20 * (time.monotonic() - asked_at)), 5)
            yield status
            if status.jobs.ended == status.jobs.total:
                if failed_before in (None, status.jobs.failed):
                    return
                pause = SECOND_CHANCE
            failed_before = status.jobs.failed
            time.sleep(pause)

    def watch(self, *, progress: bool = True) -> Iterator[Status]:
        """The batch's status, again and again until every job has ended. Survives a restart."""
        if not progress:
            yield from self._watch()
            return
        commentator = Commentator(lambda: patiently(self.why, PATIENCE_FOR_RESULTS))
        with progress_display() as show:
            for status in self._watch():
                show(status.batches[0], commentator.notes(status))
                yield status

    def wait(self, *, progress: bool = True) -> JobCounts:
        """Until every job has ended."""
        for status in self.watch(progress=progress):
            jobs = status.jobs
        return jobs

    def as_completed(self, *, progress: bool = True) -> Iterator[Job]:
        """Each job as it ends, failed ones too. One that is run again comes again."""
        seen = 0
        for _ in self.watch(progress=progress):
            for job in self._ended(seen, PATIENCE_FOR_RESULTS):
                seen = job.rank
                yield job

    def fetch(self, folder: str | Path) -> Fetched:
        """Save the outputs so far as `folder/<job>/<output>`, except those that are there.

        No file is overwritten, but for a result that was recalled. A job that cannot be saved
        raises an error once the rest have been.
        """
        folder, fetched = Path(folder), Fetched()
        if folder.is_file():
            raise MingaError(f"{folder} is a file; name a folder for the outputs")
        names = self.status().batches[0].outputs
        folder.mkdir(parents=True, exist_ok=True)
        problems: dict[str, MingaError] = {}
        for jobs in self._ended_pages(0, PATIENCE):
            problems |= self._save(jobs, folder)
            for job in jobs:
                fetched.done += job.state == "done"
                if job.state == "failed":
                    fetched.failed[job.name] = job.failure
                lacking = set(names) - {output.name for output in job.outputs}
                if job.recalled and downloads.set_recalled_aside(job, folder / job.name, lacking):
                    fetched.recalled.append(job.name)
        for page in self._api.pages("reopened", "id", batch=self.name):
            for reopened in map(ReopenedJob.model_validate, page):
                if downloads.set_recalled_aside(reopened, folder / reopened.name, names):
                    fetched.recalled.append(reopened.name)
        for name, problem in problems.items():
            jobs_left = counted(len(problems), "job")
            raise MingaError(f"saved all but {jobs_left}, such as {name}: {problem}")
        return fetched

    def _save(self, jobs: list[EndedJob], folder: Path) -> dict[str, MingaError]:
        """Return what went wrong, by the job's name."""
        problems, wanted = {}, []
        # Where letter case is ignored, the second of two such jobs must find the first's files.
        first = {job.name.casefold(): job for job in reversed(jobs)}
        later = [job for job in jobs if first[job.name.casefold()] is not job]
        for job in first.values():
            try:
                if (folder / job.name).parent != folder:
                    raise MingaError("its name is not that of a folder on this system")
                wanted += downloads.outputs_to_save(job.outputs, folder / job.name, job.recalled)
            except MingaError as error:
                problems[job.name] = error
        unsaved = downloads.save_all(self._api, wanted)
        problems |= {j.name: unsaved[o.id] for j in jobs for o in j.outputs if o.id in unsaved}
        return problems | (self._save(later, folder) if later else {})
