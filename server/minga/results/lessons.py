"""Hands what a review has judged to those who learn from it."""

from minga.credit.claims import Effort
from minga.db.states import TaskState
from minga.insight.estimates import growth_after
from minga.insight.outcomes import Limit, Outcome, utilisation_in
from minga.insight.store import Lesson
from minga.results.cases import Case, TaskRow
from minga.results.lifecycle import Decision

Lessons = dict[tuple[int, str], Lesson]


def note(lessons: Lessons, case: Case, row: TaskRow, state: TaskState, effort: Effort) -> None:
    job, rules = case.row, case.rules
    key = job.batch_id, case.terms.label or rules.batch
    if not (lesson := lessons.get(key)):
        lesson = lessons[key] = Lesson(rules.app_id, *key, rules.manifest.max_growth, [])
    is_timed = row.turnaround is not None and not effort.is_outlier
    lesson.tasks.append(
        Outcome(
            *(state, job.declared, row.host_id, row.volunteer_id, row.version_id, row.is_trusted),
            *(effort.seconds * is_timed, row.rated_flops, row.core_flops, row.cpus, row.gpus),
            *(row.cpu_time, row.peak_working_set, row.peak_disk, row.memory_bound, row.disk_bound),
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
        and not (limit is Limit.MEMORY and job.takes_any_host and not case.terms.probe)
    ]
    growth = growth_after(outgrown, job.declared, case.rules.manifest.max_growth)
    # A probe that ran out of memory has shown that its job was declared rightly.
    return (max(1, growth[0]), *growth[1:]) if case.terms.probe and growth and growth[0] else growth
