"""A project, as a program sees it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import quote

import orjson

from minga.apps.manifest import Manifest, Published
from minga.errors import MingaError
from minga.files.blobs import blob_of
from minga.jobs.report_views import CreditReport, Usage
from minga.jobs.spec import Submitted, job_fields
from minga.jobs.views import (
    Backlog,
    DutyView,
    HostView,
    JobView,
    PlanClassView,
    Recalled,
    RecallView,
    Status,
    WhyHost,
    WhyJob,
)
from minga.sdk.batch import PARALLEL_TRANSFERS, Batch
from minga.sdk.transport import Transport
from minga.settings import ProjectFolder
from minga.units import MB

_DIGESTS_IN_A_CALL = 5000


class Project:
    """With no arguments: MINGA_URL and MINGA_TOKEN, or else the project folder at hand."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._api = Transport(url, token)

    def add_app(self, folder: str | Path, key: str | Path | None = None) -> Published:
        """Sign an app folder here, so that the key need never be on the server, and publish it."""
        from minga.apps.folder import read_app
        from minga.apps.signing import SigningKey

        try:
            key_path = Path(key) if key else ProjectFolder.find().signing_key
        except MingaError:
            raise MingaError("give --key the path of the project's code_signing.pem") from None
        publication, contents = read_app(Path(folder), SigningKey.load(key_path))
        self._upload(contents)
        answer = self._api.call("POST", "apps", json=publication.model_dump(mode="json"))
        return Published.model_validate(answer)

    def app(self, name: str) -> Manifest:
        return Manifest.model_validate(self._api.call("GET", f"apps/{quote(name, safe='')}"))

    def submit(
        self,
        app: str,
        jobs: Iterable[Mapping[str, Any]],
        batch: str | None = None,
        *,
        broadcast: bool = False,
    ) -> Batch:
        """A job gives a path for each input, and may give `name`, `args` and `[job]` settings."""
        inputs = self.app(app).inputs
        digests: dict[str, str] = {}

        def digest_of(path: str) -> str:
            if path not in digests:
                if not Path(path).is_file():
                    raise MingaError(f"the input {path!r} is not a file")
                digests[path] = blob_of(Path(path)).sha256
            return digests[path]

        with TemporaryFile() as lines:
            for number, job in enumerate(jobs, 1):
                try:
                    lines.write(_job_line(job, inputs, digest_of))
                except MingaError as error:
                    raise MingaError(f"job {number}: {error}") from None
            self._upload({digest: Path(path) for path, digest in digests.items()})
            lines.seek(0)
            answer = self._api.call(
                "POST",
                f"apps/{quote(app)}/jobs",
                params={"broadcast": broadcast} | ({} if batch is None else {"batch": batch}),
                content=iter(partial(lines.read, MB), b""),
            )
        submitted = Submitted.model_validate(answer)
        return Batch(self._api, submitted.batch, added=submitted.jobs)

    def batch(self, name: str) -> Batch:
        self.status(name)
        return Batch(self._api, name)

    def status(self, batch: str | None = None) -> Status:
        params = {} if batch is None else {"batch": batch}
        return Status.model_validate(self._api.call("GET", "status", params=params))

    def job(self, name: str) -> JobView:
        return JobView.model_validate(self._api.call("GET", "job", params={"name": name}))

    def hosts(self) -> Iterator[HostView]:
        after = 0
        while page := self._api.call("GET", "hosts", params={"after": after}):
            yield from map(HostView.model_validate, page)
            after = page[-1]["id"]

    def trust_host(self, host_id: int, *, is_trusted: bool = True) -> None:
        self._api.call("PUT", f"hosts/{host_id}/trusted", json=is_trusted)

    def set(
        self, subject: str, name: object, changes: Mapping[str, Any], *, venue: str = ""
    ) -> dict[str, Any]:
        """Change settings of a "batch", "job", "volunteer" or "host", "preferences" or "scores"."""
        query = {"name": str(name), "venue": venue}
        return dict(
            self._api.call("PATCH", f"settings/{quote(subject)}", params=query, json=dict(changes))
        )

    def add_plan_classes(self, file: str | Path) -> list[str]:
        from minga.apps.plan_classes.files import read_plan_classes

        specs = read_plan_classes(Path(file))
        self._api.call("POST", "plan-classes", json=[spec.model_dump() for spec in specs])
        return [spec.name for spec in specs]

    def plan_classes(self) -> list[PlanClassView]:
        return list(map(PlanClassView.model_validate, self._api.call("GET", "plan-classes")))

    def why_host(self, host_id: int) -> WhyHost:
        return WhyHost.model_validate(self._api.call("GET", f"why/host/{host_id}"))

    def why_job(self, name: str) -> WhyJob:
        return WhyJob.model_validate(self._api.call("GET", "why/job", params={"name": name}))

    def send_trickle(self, task: str, text: str) -> None:
        self._api.call("POST", "trickles", params={"task": task}, json=text)

    def backlog(self, app: str) -> Backlog:
        return Backlog.model_validate(self._api.call("GET", f"apps/{quote(app, safe='')}/backlog"))

    def duties(self) -> list[DutyView]:
        return list(map(DutyView.model_validate, self._api.call("GET", "duties")))

    def recall(self, kind: str, name: object, *, dry_run: bool = False) -> Recalled:
        """Distrust a "host", "volunteer", "version" or "gpu", and run what rested on it again."""
        query = {"kind": kind, "name": str(name), "dry_run": dry_run}
        return Recalled.model_validate(self._api.call("POST", "recalls", params=query))

    def recalls(self) -> list[RecallView]:
        return list(map(RecallView.model_validate, self._api.call("GET", "recalls")))

    def lift_recall(self, recall_id: int) -> None:
        self._api.call("DELETE", f"recalls/{recall_id}")

    def credit_report(self, top: int = 10) -> CreditReport:
        answer = self._api.call("GET", "reports/credit", params={"top": top})
        return CreditReport.model_validate(answer)

    def usage(self, batch: str | None = None) -> list[Usage]:
        params = {} if batch is None else {"batch": batch}
        return list(
            map(Usage.model_validate, self._api.call("GET", "reports/usage", params=params))
        )

    def _upload(self, contents: Mapping[str, Path | bytes]) -> None:
        def put(digest: str) -> None:
            content = contents[digest]
            if isinstance(content, bytes):
                self._api.call("PUT", f"files/{digest}", content=content)
            else:
                with content.open("rb") as file:
                    self._api.call("PUT", f"files/{digest}", content=file)

        digests = list(contents)
        with ThreadPoolExecutor(PARALLEL_TRANSFERS) as pool:
            for start in range(0, len(digests), _DIGESTS_IN_A_CALL):
                some = digests[start : start + _DIGESTS_IN_A_CALL]
                list(pool.map(put, self._api.call("POST", "files/missing", json=some)))


def _job_line(job: Mapping[str, Any], inputs: list[str], digest_of: Callable[[str], str]) -> bytes:
    fields = job_fields(job, inputs, digest_of)
    try:
        return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        raise MingaError(f"it holds a value that is neither text nor a number ({error})") from None
