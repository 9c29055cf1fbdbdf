"""One host's call, from the moment that its record is locked to the moment that it is saved."""

from hmac import compare_digest

from minga.accounts.hosts import UNCONFIRMED, Enrolment, profile_checksum
from minga.apps.catalogue import Catalogue
from minga.dispatch.host import (
    Host,
    Running,
    Standing,
    quota_day,
    read_sent_today,
    write_sent_today,
)
from minga.dispatch.host_store import HostUpdate, StoredHost, report_row
from minga.dispatch.planner import MAX_TASKS_IN_REPLY, Planner
from minga.protocol.names import TaskKey, parse_task_name
from minga.protocol.request import SchedulerRequest
from minga.protocol.resources import Resource
from minga.settings import Limits


def is_recognised(request: SchedulerRequest, stored: StoredHost) -> bool:
    """A sequence number that has gone back means that the client's folder is a copy."""
    key = request.key.encode()
    return request.seqno >= stored.seqno and (
        compare_digest(key, stored.account_key.encode())
        or compare_digest(key, stored.weak_key.encode())
    )


class Visit:
    host: Host
    planner: Planner

    def __init__(
        self, request: SchedulerRequest, stored: StoredHost, enrolment: Enrolment | None, now: float
    ) -> None:
        self.request = request
        self.stored = stored
        self.enrolment = enrolment
        self.now = now
        self.profile_checksum = profile_checksum(request.profile)
        self.acknowledged: list[str] = []
        self.lost: list[Running] = []
        self._reported: dict[int, int] = {}
        self._postponed: set[TaskKey] = set()
        self._running: list[Running] = []
        self._asked_at = stored.asked_at

    def report_rows(self) -> list[tuple[object, ...]]:
        rows = []
        for report in self.request.reports:
            if key := parse_task_name(report.name):
                # Which of a job's two tasks counts depends on the other, so one goes in each call.
                if key.job_id in self._reported:
                    self._postponed.add(key)
                    continue
                self._reported[key.job_id] = key.attempt
                rows.append(report_row(key, self.stored, report))
            self.acknowledged.append(report.name)
        return rows

    def take_stock(self, running: list[Running], catalogue: Catalogue, limits: Limits) -> None:
        """Compare the client's list of tasks with the server's, and get ready to plan."""
        request, stored = self.request, self.stored
        held = {key for name in request.held if (key := parse_task_name(name))} | self._postponed
        in_progress: dict[Resource, int] = {}
        for task in running:
            if self._reported.get(task.key.job_id) == task.key.attempt:
                continue
            self._running.append(task)
            resource = catalogue.versions[task.version_id].resource
            in_progress[resource] = in_progress.get(resource, 0) + 1
            if request.lists_every_task and task.key not in held:
                self.lost.append(task)
        del self.lost[MAX_TASKS_IN_REPLY:]

        # A copy may be only an old request that arrived late, with nobody to read the reply.
        is_copy = self.enrolment and self.enrolment.is_copy
        self.host = Host(
            id=stored.id,
            volunteer_id=stored.volunteer_id,
            is_trusted=stored.is_trusted,
            profile=request.profile,
            availability=request.availability,
            demands={} if is_copy else request.demands,
            in_progress=in_progress,
            held_jobs={key.job_id for key in held.difference(task.key for task in running)},
            standings={row[0]: Standing(*row[1:]) for row in stored.standings},
            sent_today=read_sent_today(stored.sent_today, quota_day(stored.id, self.now)),
        )
        self.planner = Planner(self.host, catalogue, limits, self.now)
        if stored.asked_at and 0 <= self.now - stored.asked_at < limits.request_interval:
            self.planner.refuse_as_too_soon()
        elif self.host.demands:
            self._asked_at = self.now

    @property
    def takes_lost_tasks(self) -> bool:
        """A known host that is back without its id has attached again, or is its twin."""
        is_back = self.enrolment and self.stored.seqno != UNCONFIRMED
        return not (is_back or self.request.refuses_work)

    def give_up(self, task: Running, resource: Resource) -> None:
        self._running.remove(task)
        self.host.in_progress[resource] -= 1

    def host_update(self) -> HostUpdate:
        request, availability = self.request, self.request.availability
        sent_at = [task.sent_at for task in self._running]
        if self.planner.plan.new:
            sent_at.append(self.now)
        return HostUpdate(
            self.stored.id,
            request.host_cpid,
            UNCONFIRMED if self.enrolment else request.seqno,
            self.profile_checksum,
            availability.on_frac,
            availability.active_frac,
            availability.gpu_active_frac,
            availability.usable_disk,
            self._asked_at,
            min(sent_at, default=None),
            write_sent_today(self.host.sent_today, quota_day(self.stored.id, self.now)),
        )
