"""A job that has ended, and its outputs."""

import atexit
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from minga.errors import MingaError, suggest
from minga.jobs.views import BUNDLED_UP_TO, EndedJob, OutputView
from minga.sdk.downloads import save_all
from minga.sdk.transport import Transport


@cache
def _scratch() -> Path:
    folder = mkdtemp(prefix="minga-outputs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


class Page:
    """Jobs that were listed together. Whoever reads one's small output will read the others'."""

    def __init__(self, api: Transport, jobs: Sequence[EndedJob]) -> None:
        self._api = api
        self._jobs = jobs
        self._bundled: set[str] = set()

    def path_of(self, output: OutputView) -> Path:
        if not (path := self._place(output)).exists():
            wanted = [output]
            if output.size <= BUNDLED_UP_TO and output.name not in self._bundled:
                self._bundled.add(output.name)
                alike = (each for job in self._jobs for each in job.outputs)
                wanted = [o for o in alike if o.name == output.name and o.size <= BUNDLED_UP_TO]
            problems = save_all(self._api, [(each, self._place(each)) for each in wanted])
            if problem := problems.get(output.id):
                raise problem
        return path

    @staticmethod
    def _place(output: OutputView) -> Path:
        return _scratch() / f"{output.id.replace('/', '-')}-{output.sha256[:16]}" / output.name


class Job:
    """`state` is "done", "failed" or "cancelled"."""

    def __init__(self, ended: EndedJob, page: Page) -> None:
        self.id = ended.id
        """Rises in the order of submission."""
        self.rank = ended.rank
        """Its place in the order of ending."""
        self.name = ended.name
        self.args = ended.args
        self.state = ended.state
        self.failure = ended.failure
        self._outputs = {output.name: output for output in ended.outputs}
        self._page = page

    def __repr__(self) -> str:
        return f"<Job {self.name!r} {self.state}>"

    @property
    def outputs(self) -> list[str]:
        return list(self._outputs)

    def output(self, name: str) -> Path:
        """Download an accepted output to a temporary folder, which goes when this program ends."""
        if self.state != "done":
            raise MingaError(f"the job {self.name!r} has no outputs: {self.failure or self.state}")
        if not (output := self._outputs.get(name) or self._outputs.get(f"{name}/")):
            raise MingaError(f"the job has no output {name!r}; {suggest(name, self._outputs)}")
        return self._page.path_of(output)
