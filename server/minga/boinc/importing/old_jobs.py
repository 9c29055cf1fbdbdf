"""Reads one of BOINC's workunits, with its results, as a job with its tasks."""

import os
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from minga.apps.templates import output_settings, read_template
from minga.boinc.importing.app_settings import MAX_QUORUM, OldApp
from minga.boinc.importing.batches import Shape
from minga.boinc.importing.documents import Document, is_set, open_name, read_document
from minga.boinc.importing.files import fanned_out
from minga.boinc.importing.move import Reading
from minga.boinc.importing.report import IS_UNFINISHED
from minga.boinc.importing.source import words
from minga.boinc.importing.tasks import (
    OldTask,
    Result,
    count_each_volunteer_once,
    failure_of,
    state_of,
)
from minga.db.states import REPORTABLE, JobState, TaskState
from minga.errors import MingaError
from minga.protocol.hand_written import read_section
from minga.protocol.upload import MAX_UPLOAD_SIZE

ASSIMILATED = 2
_MAY_HAVE_OUTPUTS = (*REPORTABLE, TaskState.RETURNED, TaskState.VALID)


class Workunit(NamedTuple):
    id: int
    appid: int
    name: bytes
    xml_doc: bytes | None
    batch: int
    rsc_fpops_est: float
    rsc_memory_bound: float
    rsc_disk_bound: float
    delay_bound: int
    canonical_resultid: int
    error_mask: int
    assimilate_state: int
    min_quorum: int
    result_template_file: bytes | None
    priority: int
    size_class: int
    keywords: bytes | None
    app_version_num: int


_PAGE = 2000
_WORKUNITS = (
    f"SELECT {', '.join(Workunit._fields)} FROM workunit WHERE id {{page}} AND {IS_UNFINISHED}"
)
_OWN_COLUMNS = ", ".join(
    f"result.{name}" for name in Result._fields[: Result._fields.index("owner")]
)
_RESULTS = f"""
    SELECT {_OWN_COLUMNS}, user.id, p_fpops, avg_turnaround, os_name, p_vendor, p_model
    FROM workunit STRAIGHT_JOIN result ON workunitid = workunit.id
    LEFT JOIN host ON host.id = hostid LEFT JOIN user ON user.id = host.userid
    WHERE workunit.id {{page}} AND {IS_UNFINISHED}
"""
_TARGETS = """
    SELECT workunitid, multi, target_type, target_id, team.name FROM assignment
    LEFT JOIN team ON target_type = 3 AND team.id = target_id WHERE workunitid {page}
"""
_TARGET_KINDS = {1: "host", 2: "volunteer", 3: "team"}


class Outputs(NamedTuple):
    names: tuple[str, ...]
    optional: tuple[str, ...]
    copied: tuple[str, ...]
    gzipped: tuple[str, ...]


@dataclass(slots=True)
class OldJob:
    row: Workunit
    app: OldApp
    text: str
    document: Document
    shape: Shape
    outputs: Outputs
    tasks: list[OldTask]
    accepted: OldTask | None = None
    state: JobState = JobState.OPEN
    failure: str | None = None
    target: tuple[tuple[str, int | str], ...] = ()

    @property
    def copied(self) -> tuple[str, ...]:
        inputs = (open_name(each) for each in self.document.references if is_set(each, "copy_file"))
        return (*inputs, *self.outputs.copied)


class JobReader:
    def __init__(self, move: Reading, apps: Mapping[int, OldApp]) -> None:
        self._move, self._apps = move, apps
        self._uploads = str(move.config.folder("upload_dir", "upload"))
        self._fanout = move.config.fanout
        self.gone: Counter[int] = Counter()
        """The jobs that are done and stay behind, by batch."""
        self._outputs: dict[object, Outputs] = {}
        if not os.path.isdir(self._uploads):  # noqa: PTH112
            raise MingaError(
                f"there is no folder {self._uploads}; check <upload_dir> in config.xml"
            )

    async def pages(self) -> AsyncIterator[list[OldJob]]:
        ids = f"SELECT id FROM workunit WHERE {IS_UNFINISHED}"
        queries = _WORKUNITS, _RESULTS, _TARGETS
        async for workunits, results, assignments in self._move.pages("jobs", ids, _PAGE, *queries):
            by_job: defaultdict[int, list[Result]] = defaultdict(list)
            for row in sorted(results, key=itemgetter(1)):
                by_job[row[0]].append(Result._make(row))
            broadcasts = {job_id for job_id, is_multi, *_ in assignments if is_multi}
            wanted = (Workunit._make(row) for row in workunits if row[0] not in broadcasts)
            jobs = {row.id: job for row in wanted if (job := self._job(row, by_job[row.id]))}
            for job_id, _, kind, number, team in assignments:
                if job_id in jobs and (term := _TARGET_KINDS.get(kind)):
                    # A team that is gone must still keep the job from everyone else.
                    target = (words(team) or f"#{number}") if term == "team" else number
                    jobs[job_id].target = ((term, target),)
            yield list(jobs.values())

    def _job(self, row: Workunit, results: Sequence[Result]) -> OldJob | None:
        """None for one that stays behind."""
        try:
            job = self._read(row, results)
        except MingaError as error:
            self._move.trouble("unreadable jobs stay behind", f"{words(row.name)} ({error})")
            return None
        return job if self._settle(job) else None

    def _read(self, row: Workunit, results: Sequence[Result]) -> OldJob:
        if not (app := self._apps.get(row.appid)):
            raise MingaError("its app is gone")
        document, outputs, tasks = read_document(text := words(row.xml_doc)), None, []
        for result in results:
            if (state := state_of(result, row.canonical_resultid)) or not outputs:
                listed = read_document(words(result.xml_doc_in))
                outputs = outputs or self._outputs_of(row, result, listed)
                if state and (result.owner or result.id == row.canonical_resultid):
                    tasks.append(self._task(result, state, listed))
                elif state:
                    self._move.trouble("tasks whose hosts are gone stay behind", words(result.name))
        outputs = outputs or self._outputs_in_template(words(row.result_template_file))
        inputs = tuple(map(open_name, document.references))
        for name in (*inputs, *outputs.names):
            if not name or name[0] == "/" or name[-1] == "/" or ".." in name:
                raise MingaError(f"{name!r} cannot name a file")
        is_adaptive = app.manifest.adaptive_replication
        quorum = app.manifest.quorum if is_adaptive else max(1, min(row.min_quorum, MAX_QUORUM))
        return OldJob(row, app, text, document, Shape(inputs, *outputs[:2], quorum), outputs, tasks)

    def _outputs_of(self, row: Workunit, result: Result, listed: Document) -> Outputs:
        key = row.result_template_file, *map(open_name, listed.references)
        if key not in self._outputs:
            stored = read_section(
                result.xml_doc_in or b"", words(result.name), "output_template", []
            )
            self._outputs[key] = _outputs(output_settings(stored))
        return self._outputs[key]

    def _outputs_in_template(self, name: str) -> Outputs:
        if name not in self._outputs:
            if not (path := self._move.config.root / name).is_file():
                raise MingaError(f"there is no template {path}")
            self._outputs[name] = _outputs(read_template(path, [], is_input=False))
        return self._outputs[name]

    def _task(self, result: Result, state: TaskState, listed: Document) -> OldTask:
        task = OldTask(result, state)
        for position, (name, info) in enumerate(
            listed.infos.items() if state in _MAY_HAVE_OUTPUTS else ()
        ):
            try:
                limit = min(float(info.get("max_nbytes") or 0) or MAX_UPLOAD_SIZE, MAX_UPLOAD_SIZE)
            except ValueError:
                raise MingaError("an output's <max_nbytes> is not a number") from None
            if "/" in name:
                raise MingaError(f"{name!r} cannot name a file")
            task.uploads.append((name, int(limit)))
            if os.path.isfile(path := fanned_out(self._uploads, name, self._fanout)):  # noqa: PTH113
                task.found[position] = path
        return task

    def _collected(self, row: Workunit, names: Sequence[str]) -> dict[int, str]:
        """The outputs that BOINC's usual assimilator has moved."""
        start = f"{self._move.config.root}/results/{row.batch}/{words(row.name)}__file_"
        return {n: start + name for n, name in enumerate(names) if Path(start + name).is_file()}

    def _settle(self, job: OldJob) -> bool:
        """Give it its state, and say whether there is anything left to move."""
        row, names, optional = job.row, *job.outputs[:2]
        if row.canonical_resultid:
            accepted = next((t for t in job.tasks if t.result.id == row.canonical_resultid), None)
            if accepted and not accepted.found:
                accepted.found = self._collected(row, names)
            if accepted and all(
                n in accepted.found or names[n] in optional for n in range(len(names))
            ):
                job.state, job.accepted, accepted.state = JobState.DONE, accepted, TaskState.VALID
            elif row.assimilate_state != ASSIMILATED:
                self._move.trouble(
                    "jobs whose accepted outputs are missing are run again", words(row.name)
                )
            else:
                self._move.trouble(
                    "finished jobs whose outputs have been taken away stay behind, and any spare "
                    "tasks of theirs are aborted",
                    words(row.name),
                )
                self.gone[row.batch] += 1
                return False
        elif row.error_mask:
            job.state, job.failure = failure_of(row.error_mask)
        if len(job.tasks) > 1 or not job.accepted:
            count_each_volunteer_once(job.tasks, job.accepted)
        return True


def _outputs(settings: Mapping[str, list[str]]) -> Outputs:
    return Outputs._make(
        tuple(settings[key]) for key in ("outputs", "optional_outputs", "copied", "gzipped")
    )
