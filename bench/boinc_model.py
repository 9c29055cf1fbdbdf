"""A model of the BOINC server with batch acceleration on, for Minga's virtual fleet.

It is given its best: no cache to run dry, no limits, exact estimates of each host's speed, aborts
of unneeded tasks, and idle hosts that call back as often as Minga's do. Acceleration is on even
if under a quarter of the hosts count as fast, where BOINC would turn it off.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heappop, heappush
from statistics import fmean, median

from minga.dispatch.replies import CALL_BACK
from minga.simulation.fleet import Answer, Computer, Work
from minga.units import HOUR

NEARLY_DONE, FEW_LEFT = 0.85, 20
SUCCESSES_FOR_A_MEDIAN, TIME_OUT_COUNTS_AS = 100, 10


@dataclass(eq=False)
class Job:
    id: int
    flops: float
    unsent: int
    hosts: list[int] = field(default_factory=list)
    out: dict[int, float] = field(default_factory=dict)
    """When each attempt in progress was sent."""
    successes: int = 0
    is_priority: bool = False
    is_done: bool = False


class BoincModel:
    def __init__(self, flops: float, deadline: float, quorum: int, period: float = HOUR) -> None:
        self.quorum, self.open_jobs = quorum, 0
        self._flops, self._deadline, self._period = flops, deadline, period
        self._jobs: list[Job] = []
        self._batch: list[Job] = []
        self._unsent: dict[bool, dict[int, Job]] = {True: {}, False: {}}
        """By priority, in order of creation."""
        self._deadlines: list[tuple[float, int, int]] = []
        self._turnarounds: list[list[tuple[int, float | None]]] = []
        self._batch_of: list[int] = []
        self._fast: set[int] = set()

    def submit(self, sizes: list[float], now: float) -> None:
        self._batch = [Job(n, flops, self.quorum) for n, flops in enumerate(sizes, len(self._jobs))]
        self._jobs += self._batch
        self._batch_of += [len(self._turnarounds)] * len(sizes)
        self._turnarounds.append([])
        self._unsent[False] |= {job.id: job for job in self._batch}
        self.open_jobs = len(sizes)

    def forecast(self, now: float) -> None:
        return None

    def is_unwanted(self, task: Work) -> bool:
        return self._jobs[task.job].is_done

    def call(self, computer: Computer, reports: list[Work], wants: bool, now: float) -> Answer:
        for report in reports:
            job = self._jobs[report.job]
            sent_at = job.out.pop(report.attempt, None)
            if not (report.has_failed or report.was_dropped):
                job.successes += 1
                if sent_at is not None:
                    self._turnarounds[self._batch_of[job.id]].append((computer.id, now - sent_at))
            self._transition(job)
        tasks = self._send(computer, now) if wants else []
        is_short = wants and len(tasks) < max(1, computer.idle_cores)
        return Answer(tasks, CALL_BACK if is_short else 0)

    def _send(self, computer: Computer, now: float) -> list[Work]:
        each = self._flops / computer.flops / computer.on_frac
        seconds, idle, wait = computer.shortfall, computer.idle_cores, computer.buffered
        tasks: list[Work] = []
        for is_priority in (True, False) if computer.id in self._fast else (False,):
            for job in self._unsent[is_priority].values():
                if (seconds <= 0 and idle <= 0) or (wait and wait + each > self._deadline):
                    break
                if computer.id not in job.hosts:
                    job.out[attempt := len(job.hosts)] = now
                    job.hosts.append(computer.id)
                    job.unsent -= 1
                    tasks.append(Work(job.id, attempt, job.flops))
                    heappush(self._deadlines, (now + self._deadline, job.id, attempt))
                    seconds, idle, wait = seconds - each, idle - 1, wait + each / computer.cores
        for task in tasks:
            self._transition(self._jobs[task.job])
        return tasks

    def _transition(self, job: Job) -> None:
        if job.successes >= self.quorum and not job.is_done:
            job.is_done = True
            self.open_jobs -= 1
        lacking = self.quorum - job.successes - len(job.out)
        job.unsent = 0 if job.is_done else max(job.unsent, lacking)
        if job.unsent:
            self._unsent[job.is_priority].setdefault(job.id, job)
        else:
            self._unsent[job.is_priority].pop(job.id, None)

    def run_duties(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] < now:
            _, job_id, attempt = heappop(self._deadlines)
            if (job := self._jobs[job_id]).out.pop(attempt, None) is not None:
                self._turnarounds[self._batch_of[job_id]].append((job.hosts[attempt], None))
                self._transition(job)
        if self.open_jobs and not now % self._period:
            usual = self._classify_hosts()
            is_near_end = self.open_jobs < max(FEW_LEFT, (1 - NEARLY_DONE) * len(self._batch))
            if self._fast and is_near_end:
                self._accelerate(usual, now)

    def _classify_hosts(self) -> float:
        """Return the present batch's median turnaround, or 0 if it has too few."""
        ratios: defaultdict[int, list[float]] = defaultdict(list)
        for batch in self._turnarounds:
            times = [time for _, time in batch if time is not None]
            usual = median(times) if len(times) >= SUCCESSES_FOR_A_MEDIAN else 0
            for host, time in batch if usual else ():
                ratios[host].append(TIME_OUT_COUNTS_AS if time is None else time / usual)
        self._fast = {host for host, each in ratios.items() if fmean(each) < 1}
        return usual

    def _accelerate(self, usual: float, now: float) -> None:
        for job in (job for job in self._batch if not job.is_done):
            self._unsent[False].pop(job.id, None)
            job.is_priority = True
            if not job.unsent and all(now - sent_at >= usual for sent_at in job.out.values()):
                job.unsent = 1
            self._transition(job)
