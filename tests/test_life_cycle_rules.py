from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.replication import Fleet, simulate
from minga.credit.records import chance_of_trust
from minga.db.states import COUNTING, Finding, JobState, TaskState
from minga.results.lifecycle import MAX_ATTEMPTS, Job, Task, advance

VALID, INVALID = TaskState.VALID, TaskState.INVALID


def tasks(*specs):
    """Each is a state, or the answer of a returned task. A star marks a trusted host."""
    made = []
    for attempt, spec in enumerate(specs):
        word = spec.removesuffix("*")
        state = TaskState(word) if len(word) > 1 else TaskState.RETURNED
        made.append(
            Task(attempt, attempt + 1, spec != word, state, word if len(word) == 1 else None)
        )
    return made


def decide(*specs, quorum=2):
    return advance(Job(JobState.OPEN, quorum), tasks(*specs))


def test_one_result_waits_for_another_volunteer():
    decision = decide("X")
    assert (decision.state, decision.copies, decision.barred) == (JobState.OPEN, 1, [1])


def test_a_third_result_settles_a_disagreement():
    assert decide("X", "Y").copies == 1
    assert decide("X", "Y", "running").copies == 0
    decision = decide("X", "Y", "X")
    assert (decision.accepted_attempt, decision.verdicts) == (0, {0: VALID, 1: INVALID, 2: VALID})


def test_a_majority_of_the_quorum_must_agree():
    assert decide("X", quorum=1).state == JobState.DONE
    assert decide("X", "X", quorum=3).copies == 1
    assert decide("X", "Y", "X", quorum=3).state == JobState.DONE
    assert decide("X", "Y", "X", "Z", quorum=4).copies == 1
    assert decide("X", "Y", "X", "X", quorum=4).state == JobState.DONE


def test_a_tie_is_no_majority():
    assert decide("X", "Y", "X", "Y").copies == 1


def test_a_trusted_host_needs_no_second_opinion_and_outweighs_one():
    assert decide("running*").copies == 0
    assert decide("error*").copies == 2
    assert decide("X", "Y*").verdicts == {0: INVALID, 1: VALID}


def test_errors_and_time_outs_are_replaced():
    assert decide("error", "timed_out", "lost", "aborted", "running").copies == 1


def test_a_success_without_its_outputs_is_an_error():
    decision = decide("returned", "X")
    assert (decision.verdicts, decision.copies) == ({0: TaskState.INCOMPLETE}, 1)


def test_a_job_fails_only_once_nothing_is_running():
    errors = ["error"] * 4
    waiting = decide(*errors, "running")
    assert (waiting.state, waiting.copies) == (JobState.OPEN, 0)
    failed = decide(*errors, "X")
    assert (failed.failure, failed.verdicts) == ("4 tasks ended in errors", {4: TaskState.UNUSED})
    assert decide(*"ABCDEF").failure == "6 results came back, and too few of them agree"


@pytest.mark.parametrize("ending", ["error", "aborted", "timed_out", "lost"])
def test_one_volunteer_cannot_fail_a_job(ending):
    twice = [replace(task, volunteer_id=7) for task in tasks(ending, ending)]
    assert advance(Job(JobState.OPEN, 2), twice).barred == [7]
    assert advance(Job(JobState.OPEN, 2), twice[:1]).barred == []


def test_a_straggler_is_compared_with_the_accepted_result_alone():
    done = tasks("X", "X", "X", "Y")
    done[0].state = done[1].state = VALID
    assert advance(Job(JobState.DONE, 2, 0), done).verdicts == {2: VALID, 3: INVALID}


@given(st.integers(1, 4), st.randoms(use_true_random=False))
def test_every_job_ends_whatever_comes_back(quorum, random):
    job, sent = Job(JobState.OPEN, quorum), []
    while True:
        decision = advance(job, sent)
        for task in sent:
            task.state = decision.verdicts.get(task.attempt, task.state)
        assert job.accepted_attempt in (None, decision.accepted_attempt)
        job = Job(decision.state, quorum, decision.accepted_attempt)
        again = advance(job, sent)
        assert (again.state, again.verdicts, again.copies) == (job.state, {}, decision.copies)

        for _ in range(decision.copies):
            sent.append(Task(len(sent), len(sent) + 1, random.random() < 0.1, TaskState.RUNNING))
        assert len(sent) < MAX_ATTEMPTS + quorum
        if not (out := [task for task in sent if task.state == TaskState.RUNNING]):
            break
        task = random.choice(out + [task for task in sent if task.state == TaskState.TIMED_OUT])
        task.state = TaskState(random.choice(["returned"] * 3 + ["error", "timed_out", "aborted"]))
        task.answer = random.choice(["X", "X", "Y", None])

    assert job.state != JobState.OPEN
    valid = [task for task in sent if task.state == VALID]
    assert len({task.answer for task in valid}) == (job.state == JobState.DONE)
    if valid and not any(task.is_trusted for task in valid):
        assert len(valid) > quorum // 2
        assert len([task for task in sent if task.state in COUNTING]) >= quorum


def changed(specs, *changes):
    return [replace(task, **change) for task, change in zip(tasks(*specs), changes, strict=True)]


def test_two_accounts_at_one_address_have_one_vote():
    home, away = {"networks": [-1]}, {"networks": [-2]}
    decision = advance(Job(JobState.OPEN, 2), changed("XX", home, {"networks": [-3, -1]}))
    assert (decision.state, decision.copies, decision.barred) == (JobState.OPEN, 1, [1, 2, -1, -3])
    assert advance(Job(JobState.OPEN, 2), changed("XXY", home, home, away)).copies == 1
    decision = advance(Job(JobState.OPEN, 2), changed("XXX", home, home, away))
    assert list(decision.verdicts.values()) == [VALID] * 3


def test_agreement_within_a_tolerance_need_not_be_transitive():
    chain = changed("XYZ", {}, {"matches": [0]}, {"matches": [1]})
    decision = advance(Job(JobState.OPEN, 3), chain)
    assert (decision.accepted_attempt, list(decision.verdicts.values())) == (1, [VALID] * 3)


def test_a_task_sent_alone_settles_its_job_unless_it_is_doubted():
    job, alone = Job(JobState.OPEN, 2), {"is_alone": True}
    assert advance(job, changed(["running"], alone)).copies == 0
    assert advance(job, changed("X", alone)).state == JobState.DONE
    assert advance(job, changed("X", alone | {"finding": Finding.SUSPICIOUS})).copies == 1
    assert advance(job, changed("YX", {}, alone)).copies == 1


def test_a_suspicious_result_needs_company_even_at_quorum_one():
    job, odd = Job(JobState.OPEN, 1), {"finding": Finding.SUSPICIOUS}
    assert advance(job, changed("X", odd)).copies == 1
    assert advance(job, changed("XX", odd, odd)).state == JobState.DONE


def test_a_result_that_awaits_its_validator_is_neither_judged_nor_replaced():
    decision = advance(Job(JobState.OPEN, 2), changed("XX", {}, {"finding": Finding.PENDING}))
    assert (decision.state, decision.verdicts, decision.copies) == (JobState.OPEN, {}, 0)


@pytest.mark.parametrize(("streak", "checked"), [(0, 1), (9, 1), (10, 0.1), (100, 0.01)])
def test_how_often_a_host_is_checked(streak, checked):
    assert 1 - chance_of_trust(streak) == pytest.approx(checked)


def test_adaptive_replication_is_cheap_and_catches_hosts_that_are_always_wrong():
    outcome = simulate(Fleet(), hosts=1000, jobs=300_000, seed=7)
    assert (0 < outcome.extra_computing < 0.1, outcome.wrong_accepted) == (True, 0)
