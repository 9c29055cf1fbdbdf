"""Whatever hosts and admins do, in whatever order, through the wire and the database."""

from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from minga.simulation.messages import Finished
from tests.support.server import finish

HOSTS = st.integers(0, 5)
COUNTING = ("running", "returned", "valid", "invalid")
ENDINGS = {
    "right": ({}, b"1.0"),
    "wrong": ({}, b"2.0"),
    "wrong in its own way": ({}, None),
    "without its output": ({}, b""),
    "error": ({"state": 3, "exit_status": 1}, b""),
    "abort": ({"state": 6, "exit_status": 203}, b""),
}


class Story(RuleBasedStateMachine):
    server = keys = None
    numbers = count()

    @initialize(app=st.sampled_from(["one", "two", "three"]))
    def submit(self, app):
        name = f"b{next(self.numbers)}"
        self.batch = self.server.submit(2, name, app)
        self.names = [f"{name}/job{n}" for n in range(2)]
        self.quorum = self.server.project.app(app).quorum
        # Hosts 0 and 1 are one volunteer's.
        self.hosts = [self.host(max(0, n - 1), f"{name}-{n}") for n in range(6)]
        self.requests, self.accepted, self.credit = [], {}, {}

    def host(self, account, name):
        return self.server.client(self.keys[account], name=name)

    def jobs(self):
        return [self.server.project.job(name) for name in self.names]

    @rule(host=HOSTS, is_reply_lost=st.sampled_from([False, False, False, True]))
    def ask(self, host, is_reply_lost):
        before, client = self.jobs(), self.hosts[host]
        reply = client.send(client.request(cpu=2))
        if not is_reply_lost:
            client.accept(reply)
        for old, new in zip(before, self.jobs(), strict=True):
            for task in new.tasks[len(old.tasks) :]:
                others = [t for t in new.tasks if t is not task and t.state in COUNTING]
                assert old.state in ("waiting", "running")
                assert task.volunteer not in [t.volunteer for t in others]

    @precondition(lambda self: any(host.held for host in self.hosts))
    @rule(data=st.data(), ending=st.sampled_from(["right"] * 3 + list(ENDINGS)))
    def report(self, data, ending):
        client = data.draw(st.sampled_from([host for host in self.hosts if host.held]))
        task = client.held[data.draw(st.sampled_from(sorted(client.held)))]
        details, output = ENDINGS[ending]
        output = f"{3 + next(self.numbers)}.5".encode() if output is None else output
        client.finish(Finished(task, **details), {"out": output} if output else {})
        self.requests.append((client, request := client.request()))
        assert task.name in client.accept(client.send(request)).acknowledged

    @precondition(lambda self: self.requests)
    @rule(data=st.data())
    def repeat_a_report(self, data):
        client, request = data.draw(st.sampled_from(self.requests))
        client.send(request)

    @rule()
    def time_out(self):
        self.server.run("deadlines", days_later=4)

    @precondition(lambda self: len(self.requests) > 2)
    @rule()
    def cancel(self):
        self.batch.cancel()

    @rule(duties=st.sampled_from([("credit",), ("validate",), ("credit", "validate", "credit")]))
    def run(self, duties):
        self.server.run(*duties, days_later=4)

    @invariant()
    def results_and_credit_never_change(self):
        for job in self.jobs():
            if job.accepted_task or job.name in self.accepted:
                assert self.accepted.setdefault(job.name, job.accepted_task) == job.accepted_task
            for task in job.tasks:
                assert (task.grant is not None) == (task.state == "valid")
                if task.grant or task.name in self.credit:
                    assert self.credit.setdefault(task.name, task.grant) == task.grant
            running = sum(task.state == "running" for task in job.tasks)
            assert running <= self.quorum

    def teardown(self):
        """Once honest hosts come, every job ends."""
        if not hasattr(self, "batch"):
            return
        self.server.run("deadlines", "credit", "validate", "credit", days_later=4)
        for account in range(5, len(self.keys)):
            if self.batch.status().jobs.ended < 2:
                helper = self.host(account, f"{self.batch.name}-helper")
                helper.call(cpu=2), finish(helper, b"1.0"), helper.call()
                self.server.settle(days_later=4)
        assert self.batch.status().jobs.ended == 2
        self.results_and_credit_never_change()
        for job in self.jobs():
            valid = [task for task in job.tasks if task.state == "valid"]
            assert (len(valid) > self.quorum // 2) == (job.state == "done")


@pytest.mark.parametrize("validator", ["bitwise", "numeric"])
def test_every_job_ends_once_and_every_valid_task_is_credited_once(start_server, validator):
    Story.server = server = start_server()
    for quorum, name in enumerate(["one", "two", "three"], 1):
        server.add_app(name=name, toml=f'quorum = {quorum}\nvalidator = "{validator}"')
    Story.keys = [server.new_key() for _ in range(11)]
    run_state_machine_as_test(
        Story,
        settings=settings(
            max_examples=8,
            stateful_step_count=30,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert server.sql("SELECT count(*) > 10 FROM grants") == [(True,)]
