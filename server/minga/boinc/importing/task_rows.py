"""The rows that an imported job's tasks become."""

from dataclasses import dataclass, field
from typing import Any

from minga.apps.host_classes import host_class
from minga.boinc.importing.apps import Versions
from minga.boinc.importing.files import bring
from minga.boinc.importing.hosts import profile_of
from minga.boinc.importing.move import Move, moment
from minga.boinc.importing.old_jobs import OldJob
from minga.boinc.importing.source import words
from minga.boinc.importing.tasks import OldTask
from minga.credit.scales import GPU_EFFICIENCY
from minga.db.states import REPORTABLE, TaskState
from minga.dispatch.policy import TYPICAL_CORE_FLOPS
from minga.jobs.lanes import Needs
from minga.protocol.resources import Resource
from minga.protocol.xmltext import log_text

_TASK_COLUMNS = """
    job_id attempt host_id volunteer_id version_id state is_tallied is_alone sent_at deadline_at
    cpus gpus peak_flops expected_time turnaround rated_flops core_flops memory_bound disk_bound
    hardware host_class validator reported_outputs reported_at exit_status cpu_time elapsed_time
    peak_working_set peak_swap peak_disk stderr is_summed
"""
_GRANT_COLUMNS = """
    job_id attempt credit claim seconds peak_flops version_scale host_scale anchor granted_at
    is_normal basis
"""
_UNJUDGED = (TaskState.RUNNING, TaskState.RETURNED)
_NOT_REPORTED = (*(None,) * 8, False)

Records = list[tuple[Any, ...]]


@dataclass
class TaskRows:
    move: Move
    versions: Versions
    _tasks: Records = field(default_factory=list)
    _grants: Records = field(default_factory=list)
    _names: Records = field(default_factory=list)
    _outputs: Records = field(default_factory=list)

    def add(self, job: OldJob, needs: Needs) -> None:
        for attempt, task in enumerate(job.tasks):
            key = job.row.id, attempt
            self._tasks.append((*key, *self._facts(job, task, needs), *self._report(task)))
            self._outputs += [(*key, *each) for each in task.found.items()]
            if task.state in REPORTABLE:
                self._names.append((words(task.result.name), *key, None, None))
                self._names += [
                    (name, *key, n, most) for n, (name, most) in enumerate(task.uploads)
                ]
            if task.state == TaskState.VALID and job.accepted:
                credit, result = max(0, job.accepted.result.granted_credit), task.result
                effort = result.elapsed_time, result.flops_estimate, 1, 1
                granted = credit, self.move.past(result.received_time), False, "imported"
                self._grants.append((*key, credit, credit, *effort, *granted))

    def _facts(self, job: OldJob, task: OldTask, needs: Needs) -> tuple[Any, ...]:
        result, state, app = task.result, task.state, job.app.manifest
        version = self.versions.of_task(job.app.id, result.app_version_id)
        core = result.p_fpops if result.p_fpops and result.p_fpops > 1 else TYPICAL_CORE_FLOPS
        # BOINC notes the peak speed of what it sent a task to, and not how many devices that was.
        peak = result.flops_estimate if result.flops_estimate > 1 else core
        is_gpu = version.resource is not Resource.CPU
        rated = peak * GPU_EFFICIENCY if is_gpu else peak
        cpus = 1 if is_gpu else max(1, round(peak / core))
        usual = result.avg_turnaround or (result.report_deadline - result.sent_time) / 2
        kind = None
        if app.homogeneous_redundancy != "off":
            # Its instruction sets are unknown, and a coarse class serves under either level.
            facts = map(words, (result.os_name, result.p_vendor, result.p_model))
            kind = host_class(profile_of(*facts), "coarse")  # type: ignore[arg-type]
        is_alone = app.adaptive_replication and job.row.min_quorum == 1
        return (
            result.hostid, result.owner, version.id, state.value, state not in _UNJUDGED, is_alone,
            moment(result.sent_time), moment(result.report_deadline), cpus, int(is_gpu), peak,
            needs.flops / rated, max(1, usual), rated, core, needs.memory, needs.disk, 0, kind,
            None if state in _UNJUDGED else "BOINC", "",
        )  # fmt: skip

    def _report(self, task: OldTask) -> tuple[Any, ...]:
        if task.state in REPORTABLE:
            return _NOT_REPORTED
        result = task.result
        peaks = result.peak_working_set_size, result.peak_swap_size, result.peak_disk_usage
        return (
            self.move.past(max(result.received_time, result.sent_time)), result.exit_status,
            max(0, result.cpu_time), max(0, result.elapsed_time),
            *(int(peak) if 0 < peak < 1e18 else None for peak in peaks),
            log_text(result.stderr_out or b""), task.state != TaskState.RETURNED,
        )  # fmt: skip

    async def write(self) -> None:
        move = self.move
        await move.copy("tasks", _TASK_COLUMNS, self._tasks)
        await move.copy("grants", _GRANT_COLUMNS, self._grants)
        await move.copy("old_names", "name job_id attempt position max_size", self._names)
        files = await bring(move, [path for *_, path in self._outputs])
        outputs = [(*row[:3], file[0]) for row, file in zip(self._outputs, files, strict=True)]
        await move.copy("outputs", "job_id attempt position file_id", outputs)
