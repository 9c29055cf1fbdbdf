"""The rows that imported jobs become."""

import re

from minga.apps.manifest import MAX_CREDIT
from minga.boinc.importing.batches import NewBatch
from minga.boinc.importing.documents import command_line
from minga.boinc.importing.move import Move
from minga.boinc.importing.old_jobs import ASSIMILATED, OldJob
from minga.boinc.importing.source import words
from minga.boinc.importing.task_rows import Records, TaskRows
from minga.db.states import JobState, TaskState
from minga.jobs.lanes import Needs, first_position

_JOB_COLUMNS = """
    id batch_id lane_id name state command_line input_ids flops memory disk deadline credit
    accepted_attempt failure end_rank ended_at
"""
_CREDIT = re.compile(r"<credit>\s*([0-9]+\.?[0-9]*(?:e\+?[0-9]{1,2})?)\s*</credit>")


class JobRows:
    def __init__(self, move: Move, tasks: TaskRows) -> None:
        self._move, self._tasks = move, tasks
        self._jobs: Records = []
        self._queue: Records = []
        self._reviews: Records = []
        self._deliveries: Records = []

    def add(self, job: OldJob, batch: NewBatch, lane: int, needs: Needs, inputs: list[int]) -> None:
        row, now, is_open = job.row, self._move.now, job.state == JobState.OPEN
        batch.counts[job.state] += 1
        batch.last_rank += not is_open
        is_fixed = job.app.manifest.credit == "fixed"
        credit = (
            min(float(found[1]), MAX_CREDIT)
            if is_fixed and (found := _CREDIT.search(job.text))
            else None
        )
        self._jobs.append((
            row.id, batch.id, lane, words(row.name), job.state.value, command_line(job.text),
            inputs, *needs, credit, job.tasks.index(job.accepted) if job.accepted else None,
            job.failure, *((None, None) if is_open else (batch.last_rank, now)),
        ))  # fmt: skip
        self._tasks.add(job, needs)
        if is_open and not job.tasks:
            self._queue.append(
                (row.id, first_position(needs.memory) + row.id, lane, job.shape.quorum)
            )
        elif is_open or any(task.state == TaskState.RETURNED for task in job.tasks):
            self._reviews.append((row.id, now))
        is_owed = job.app.manifest.delivery and row.assimilate_state != ASSIMILATED
        if is_owed and job.state in (JobState.DONE, JobState.FAILED):
            bits = 0 if job.accepted else row.error_mask or 1
            self._deliveries.append((row.id, batch.last_rank, bits, row.appid, now))

    async def write(self) -> None:
        copy = self._move.copy
        await copy("jobs", _JOB_COLUMNS, self._jobs)
        await copy("queue", "job_id position lane_id copies", self._queue)
        await copy("reviews", "job_id due_at", self._reviews)
        await copy("deliveries", "job_id end_rank error_bits app_id due_at", self._deliveries)
        await self._tasks.write()
