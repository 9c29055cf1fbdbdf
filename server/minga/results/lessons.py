"""Hands what a review has judged to those who learn from it."""

from minga.credit.claims import Effort
from minga.db.states import TaskState
from minga.insight.estimates import growth_after
from minga.insight.outcomes import Outcome, utilisation_in
from minga.insight.store import Lesson
from minga.results.cases import Case, TaskRow
from minga.results.lifecycle import Decision

_MOST_CORES = 4096

Lessons = dict[tuple[int, str, str], Lesson]


def note(lessons: Lessons, case: Case, row: TaskRow, state: TaskState, effort: Effort) -> None:
    job, rules = case.row, case.rules
    key = job.batch_id, job.bucket, case.terms.label or rules.batch
    if not (lesson := lessons.get(key)):
        lesson = lessons[key] = Lesson(rules.app_id, *key, rules.manifest.max_growth, [])
    is_timed = row.turnaround is not None and not effort.is_outlier
    cpu_time = row.cpu_time and min(row.cpu_time, _MOST_CORES * effort.seconds)
    lesson.tasks.append(
        Outcome(
            *(state, job.declared, row.host_id, row.volunteer_id, row.version_id, row.is_trusted),
            *(effort.seconds * is_timed, row.rated_flops, row.core_flops, row.cpus, row.gpus),
            *(cpu_time, row.peak_working_set, row.peak_disk, row.memory_bound, row.disk_bound),
            limit=row.limit,
            host_memory=row.host_memory or 0,
            utilisation=utilisation_in(row.stderr) if row.gpus else None,
            gpu_model=row.gpu_model,
            sent_at=row.sent_at,
            probe=case.terms.probe,
        )
    )


def growth_of(case: Case, decision: Decision) -> tuple[float, ...]:
    job = case.row
    outgrown = [
        (limit, row.disk_bound, row.host_memory or 0)
        for row in case.rows
        if decision.verdicts.get(row.attempt, row.state) == TaskState.OUTGROWN
        and row.attempt >= job.run_from
        and (limit := row.limit)
    ]
    if not outgrown:
        return ()
    memory, disk, *limits = growth_after(outgrown, job.declared, case.rules.manifest.max_growth)
    if memory and case.terms.probe and case.terms.probe[1] < 1:
        # It has shown that its job may well need what was declared.
        return max(1, memory), disk, *limits
    return (0, 0, *limits) if job.takes_any_host else (memory, disk, *limits)
