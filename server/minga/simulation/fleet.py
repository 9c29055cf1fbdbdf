"""A seeded fleet of clients in virtual time. They fetch, buffer and report as stock ones do."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from random import Random
from typing import NamedTuple, Protocol

from minga.units import DAY, HOUR, MINUTE

MIN_BUFFER, MAX_BUFFER = 0.1 * DAY, 0.6 * DAY
REPORT_WITHIN = HOUR
MIN_BACK_OFF = 10 * MINUTE
MEDIAN_FLOPS = 2.7e9
ALWAYS_ON = 0.3


@dataclass(frozen=True)
class Conditions:
    hosts: int = 2000
    speed_spread: float = 30
    """The fastest core over the slowest."""
    vanishing: float = 0.05
    """Of the hosts, which take their first tasks of a batch and are never heard of again."""
    errors: float = 0.02
    seed: int = 1


@dataclass(slots=True, eq=False)
class Work:
    job: int
    attempt: int
    flops: float
    """What it really takes."""
    is_urgent: bool = False
    spent: float = 0
    """Seconds of computing."""
    ends_after: float = 0
    has_failed: bool = False
    was_dropped: bool = False


class Answer(NamedTuple):
    tasks: list[Work]
    call_back_after: float = 0


@dataclass(slots=True, eq=False)
class Computer:
    id: int
    cores: int
    flops: float
    benchmark: float
    on_frac: float
    chance: Random
    buffer: float = MAX_BUFFER
    is_on: bool = True
    will_vanish: bool = False
    is_gone: bool = False
    tasks: list[Work] = field(default_factory=list)
    """The first of them run, one on each core."""
    finished: list[Work] = field(default_factory=list)
    updated_at: float = 0
    switches_at: float = 0
    report_at: float = 0
    fetch_after: float = 0
    call_at: float = 0
    back_off: float = 0

    @property
    def idle_cores(self) -> int:
        return max(0, self.cores - len(self.tasks))

    @property
    def buffered(self) -> float:
        """The time on the clock for which every core has work."""
        if self.idle_cores:
            return 0
        return self._left() / self.cores / self.on_frac

    @property
    def shortfall(self) -> float:
        """Core-seconds on the clock."""
        return max(0, self.buffer * self.cores - self._left() / self.on_frac)

    def _left(self) -> float:
        return sum(task.flops / self.flops - task.spent for task in self.tasks)


class Server(Protocol):
    def call(self, computer: Computer, reports: list[Work], wants: bool, now: float) -> Answer: ...
    def is_unwanted(self, task: Work) -> bool:
        """Whether the client is told to drop it, unless it has started."""

    def run_duties(self, now: float) -> None:
        """Once a minute."""


def _computers(conditions: Conditions) -> Iterable[Computer]:
    chance = Random(conditions.seed)
    for number in range(1, conditions.hosts + 1):
        flops = MEDIAN_FLOPS * conditions.speed_spread ** chance.uniform(-0.5, 0.5)
        on_frac = 1 if chance.random() < ALWAYS_ON else chance.uniform(0.25, 0.9)
        cores, benchmark = chance.choice((2, 4, 4, 8, 8, 16)), flops * chance.lognormvariate(0, 0.2)
        computer = Computer(number, cores, flops, benchmark, on_frac, Random(chance.random()))
        computer.is_on = chance.random() < on_frac
        computer.fetch_after = chance.uniform(1, 15 * MINUTE)
        yield computer


class Fleet:
    def __init__(self, conditions: Conditions) -> None:
        self.now = 0.0
        self.computers = list(_computers(conditions))
        self.flops_done = 0.0
        self._conditions = conditions
        self._chance = Random(-conditions.seed)
        self._events: list[tuple[float, int, Computer]] = []
        self._order = count()
        self._duties_at = 0.0
        for computer in self.computers:
            self._plan_switch(computer)
            self._sleep(computer)

    def set_buffers(self, seconds: float) -> None:
        for computer in self.computers:
            computer.buffer = seconds

    def choose_those_to_vanish(self) -> None:
        for computer in self.computers:
            computer.will_vanish = self._chance.random() < self._conditions.vanishing

    def run(self, server: Server, until: Callable[[], bool]) -> None:
        while not until():
            if not self._events or self._duties_at <= self._events[0][0]:
                self.now, self._duties_at = self._duties_at, self._duties_at + MINUTE
                server.run_duties(self.now)
            else:
                self.now, _, computer = heappop(self._events)
                self._wake(computer, server)

    def flops_to_come(self, server: Server) -> float:
        """Of the tasks that hosts hold and will finish, whatever has become of their jobs."""
        return sum(
            (task.ends_after - task.spent) * computer.flops
            for computer in self.computers
            if not computer.is_gone
            for index, task in enumerate(computer.tasks)
            if index < computer.cores or not server.is_unwanted(task)
        )

    def _plan_switch(self, computer: Computer) -> None:
        """A part-time host is on and off about once a day."""
        share = computer.on_frac if computer.is_on else 1 - computer.on_frac
        spell = DAY * share * computer.chance.uniform(0.5, 1.5)
        first = computer.chance.random() if not self.now else 1
        computer.switches_at = self.now + spell * first if computer.on_frac < 1 else float("inf")

    def _wake(self, computer: Computer, server: Server) -> None:
        if computer.is_on:
            self._compute(computer)
        computer.updated_at = self.now
        if self.now >= computer.switches_at:
            computer.is_on = not computer.is_on
            self._plan_switch(computer)
        if computer.is_on:
            is_called_back = 0 < computer.call_at <= self.now
            is_low = computer.idle_cores > 0 or computer.buffered < min(MIN_BUFFER, computer.buffer)
            wants = is_low and (is_called_back or self.now >= computer.fetch_after)
            if wants or is_called_back or (computer.finished and computer.report_at <= self.now):
                self._call(computer, server, wants=wants)
        if not computer.is_gone:
            self._sleep(computer)

    def _compute(self, computer: Computer) -> None:
        passed = self.now - computer.updated_at
        for task in computer.tasks[: computer.cores]:
            task.spent += passed
            self.flops_done += passed * computer.flops
            if task.spent >= task.ends_after - 1e-3:
                due_at = self.now + (0 if task.is_urgent else REPORT_WITHIN)
                computer.report_at = (
                    min(due_at, computer.report_at) if computer.finished else due_at
                )
                computer.tasks.remove(task)
                computer.finished.append(task)
                computer.fetch_after = computer.back_off = 0

    def _call(self, computer: Computer, server: Server, *, wants: bool) -> None:
        reports, computer.finished = computer.finished, []
        for task in [
            task for task in computer.tasks if not task.spent and server.is_unwanted(task)
        ]:
            task.was_dropped = True
            computer.tasks.remove(task)
            reports.append(task)
        tasks, call_back_after = server.call(computer, reports, wants, self.now)
        for task in tasks:
            task.has_failed = self._chance.random() < self._conditions.errors
            share = self._chance.random() if task.has_failed else 1
            task.ends_after = share * task.flops / computer.flops
        computer.tasks += tasks
        computer.is_gone = computer.will_vanish and bool(tasks)
        computer.call_at = self.now + call_back_after if call_back_after else 0
        if wants and not tasks:
            computer.back_off = min(DAY, max(MIN_BACK_OFF, 2 * computer.back_off))
            computer.fetch_after = self.now + computer.back_off * self._chance.uniform(0.5, 1.5)
        elif wants:
            computer.back_off, computer.fetch_after = 0, self.now + MINUTE

    def _sleep(self, computer: Computer) -> None:
        moments = [computer.switches_at]
        if computer.is_on:
            running = computer.tasks[: computer.cores]
            moments += [self.now + task.ends_after - task.spent for task in running]
            runs_low_in = (
                computer.buffered - min(MIN_BUFFER, computer.buffer)
            ) * computer.on_frac + 1
            moments.append(max(computer.fetch_after, self.now + max(1, runs_low_in)))
            moments += [computer.report_at] * bool(computer.finished)
            moments += [computer.call_at] * bool(computer.call_at)
        heappush(self._events, (max(self.now, min(moments)), next(self._order), computer))
