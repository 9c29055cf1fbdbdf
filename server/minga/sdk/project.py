"""A project, as a program sees it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from minga.apps.fields import check_label
from minga.errors import MingaError
from minga.jobs.report_views import EfficiencyReport, Estimates, MemoryUse, Usage
from minga.jobs.views import Backlog, JobView, Status, VersionView, WhyJob
from minga.sdk.admin import Administration
from minga.sdk.batch import Batch
from minga.sdk.downloads import outputs_to_save, save_all
from minga.sdk.job import Job
from minga.sdk.transport import Transport, app_path

if TYPE_CHECKING:
    from minga.apps.manifest import Manifest


class Project(Administration):
    """With no arguments: MINGA_URL and MINGA_TOKEN, or else the project folder at hand."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._api = Transport(url, token)

    def __repr__(self) -> str:
        return f"<Project {self._api.url}>"

    def app(self, name: str) -> Manifest:
        from minga.apps.manifest import Manifest

        return Manifest.model_validate(self._api.call("GET", app_path(name)))

    def versions(self, app: str | None = None) -> list[VersionView]:
        answer = self._api.call("GET", "versions", params={"app": app})
        return list(map(VersionView.model_validate, answer))

    def submit(
        self,
        app: str,
        jobs: Iterable[Mapping[str, Any]],
        batch: str | None = None,
        *,
        broadcast: bool = False,
    ) -> Batch:
        """A job gives a path, bytes or a URL for each input, and any `name`, `args` or settings."""
        from minga.sdk.submission import submit

        sent = submit(self._api, app, self.app(app).inputs, jobs, batch, broadcast=broadcast)
        return Batch(self._api, sent.batch, sent)

    def map(
        self,
        app: str,
        items: Iterable[object],
        batch: str | None = None,
        *,
        shared: Mapping[str, Any] = {},
        progress: bool = True,
    ) -> list[Job]:
        """Run a job for each item, wait for them all, and return them in the items' order.

        An item is a whole job, or the one input that `shared` does not give, or else the `args`.
        """
        given = {name.rstrip("/") for name in shared}
        open_inputs = [name for name in self.app(app).inputs if name.rstrip("/") not in given]

        def job_for(item: object) -> Mapping[str, Any]:
            if isinstance(item, Mapping):
                return {**shared, **item}
            if len(open_inputs) > 1:
                raise MingaError(f"give each item as a mapping with {', '.join(open_inputs)}")
            return {**shared, open_inputs[0] if open_inputs else "args": item}

        if isinstance(items, str | bytes | Mapping):
            raise MingaError(f"give a list of items, not {items!r:.80}")
        jobs = map(job_for, items)
        submitted = self.submit(app, list(jobs) if isinstance(items, Sequence) else jobs, batch)
        sent = submitted.submitted
        assert sent
        own: dict[int, Job] = {}
        for job in submitted.as_completed(progress=progress):
            if sent.first_job_id <= job.id <= sent.last_job_id:
                own[job.id] = job
            if len(own) == sent.jobs:
                return [own[job_id] for job_id in sorted(own)]
        raise MingaError(f"{sent.jobs - len(own):,} jobs of {sent.batch!r} have expired")

    def batch(self, name: str) -> Batch:
        """One that was submitted before, by any program."""
        self._api.call("GET", "batch/id", params={"batch": name})
        return Batch(self._api, name)

    def status(self, batch: str | None = None) -> Status:
        return Status.model_validate(self._api.call("GET", "status", params={"batch": batch}))

    def job(self, name: str) -> JobView:
        return JobView.model_validate(self._api.call("GET", "job", params={"name": name}))

    def save_task_outputs(self, job: JobView, folder: str | Path) -> None:
        """Accepted or not, as `folder/<task>/<output>`."""
        wanted = [
            each
            for task in job.tasks
            for each in outputs_to_save(task.outputs, Path(folder, check_label(task.name)))
        ]
        for problem in save_all(self._api, wanted).values():
            raise problem

    def why_job(self, name: str) -> WhyJob:
        return WhyJob.model_validate(self._api.call("GET", "why/job", params={"name": name}))

    def set(
        self, subject: str, name: object, changes: Mapping[str, Any], *, venue: str = ""
    ) -> dict[str, Any]:
        """For an "app", "batch", "job", "volunteer" or "host", "preferences" or "scores"."""
        path, query = f"settings/{quote(subject)}", {"name": str(name), "venue": venue}
        return dict(self._api.call("PATCH", path, params=query, json=dict(changes)))

    def send_trickle(self, task: str, text: str) -> None:
        self._api.call("POST", "trickles", params={"task": task}, json=text)

    def backlog(self, app: str) -> Backlog:
        return Backlog.model_validate(self._api.call("GET", app_path(app, "/backlog")))

    def usage(self, batch: str | None = None) -> list[Usage]:
        answer = self._api.call("GET", "reports/usage", params={"batch": batch})
        return list(map(Usage.model_validate, answer))

    def efficiency_report(self, batch: str | None = None) -> EfficiencyReport:
        answer = self._api.call("GET", "reports/efficiency", params={"batch": batch})
        return EfficiencyReport.model_validate(answer)

    def memory_report(self, batch: str | None = None) -> list[MemoryUse]:
        answer = self._api.call("GET", "reports/memory", params={"batch": batch})
        return list(map(MemoryUse.model_validate, answer))

    def estimates(self, batch: str | None = None) -> list[Estimates]:
        answer = self._api.call("GET", "reports/estimates", params={"batch": batch})
        return list(map(Estimates.model_validate, answer))
