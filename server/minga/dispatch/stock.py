"""The jobs that a group of calls has claimed from the queue, and what to claim next.

Most calls are served from one shared claim at each lane's cursors. When that holds nothing for a
host, a search for that host alone settles whether the lane has anything for it at all.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple, Protocol

from minga.dispatch.shares import Shares
from minga.files.blobs import Blob
from minga.jobs.lanes import Lane, Needs, Terms
from minga.protocol.resources import Resource


@dataclass(slots=True)
class QueuedJob:
    id: int
    name: str
    command_line: str
    inputs: list[Blob]
    flops: float
    memory: float
    disk: float
    deadline: float
    position: int
    copies: int
    attempts: int
    barred: list[int]
    """Volunteers, and networks, which are negative."""
    hardware: int = 0
    """Of its first task that counts."""
    is_overdue: bool = False
    """It has waited long enough for unlike hardware."""
    used: int = 1
    """The copies that its last task stood for."""
    narrowed_to: Terms | None = None
    """What its first task has just committed it to."""

    @property
    def needs(self) -> Needs:
        return Needs(self.flops, self.memory, self.disk, self.deadline)


class Fit(NamedTuple):
    """What a job must be like for a host to take it, in terms of its declared needs."""

    held_jobs: set[int]
    hardware: int
    volunteer_id: int
    network: int | None
    shuns_like: bool
    """It would sooner start a job than confirm one for hardware like its own."""
    memory: float
    disk: float
    wait: float
    wall_pace: float
    first_id: int
    last_id: int


Asker = tuple[int, int, bool]
"""A host, a version, and whether it shuns like hardware."""


class Want(NamedTuple):
    asker: Asker
    lane: Lane
    tasks: int
    fit: Fit


class Claim(NamedTuple):
    lane_id: int
    started_from: int
    fresh_from: int
    rows: int
    fresh_rows: int


@dataclass(slots=True)
class Sent:
    """What has left a lane."""

    fresh: int = 0
    jobs: int = 0
    copies: int = 0


@dataclass(slots=True)
class _Shelf:
    lane: Lane
    started_from: int
    fresh_from: int
    jobs: list[QueuedJob] = field(default_factory=list)
    is_drained: bool = False
    searched_out_for: set[Asker] = field(default_factory=set)
    out: Sent = field(default_factory=Sent)


class Source(Protocol):
    """Where a planner gets its jobs."""

    spare: dict[int, float] | None

    def take(self, lane: Lane, host_id: int, fit: Fit, alone_from: float) -> QueuedJob | None: ...
    def is_searched_out(self, lane: Lane, asker: Asker) -> bool: ...
    def can_spare(self, lane: Lane) -> bool: ...
    def charge(self, lane: Lane, resource: Resource, device_seconds: float) -> None: ...


def _best_fit(jobs: Sequence[QueuedJob], fit: Fit) -> int | None:
    """The first, unless it was started on like hardware and another is at hand."""
    held_jobs, hardware, volunteer_id, network, shuns_like, memory, disk, wait, pace, *ids = fit
    like = None
    for index, job in enumerate(jobs):
        if like is not None and job.hardware in (hardware, 0):
            if job.attempts:
                continue
            break
        if (
            volunteer_id not in job.barred
            and network not in job.barred
            and job.id not in held_jobs
            and job.memory <= memory
            and job.disk <= disk
            and wait + job.flops * pace <= job.deadline
            and ids[0] <= job.id <= ids[1]
            # A job that has just been committed waits for its new lane.
            and not job.narrowed_to
        ):
            if job.hardware != hardware or job.is_overdue:
                return index
            if not shuns_like:
                like = index
    return like


def take_copy(jobs: list[QueuedJob], fit: Fit, alone_from: float) -> QueuedJob | None:
    """One copy of the best job that fits, or all of them if it has `alone_from` or more."""
    if (index := _best_fit(jobs, fit)) is None:
        return None
    job = jobs[index]
    job.used = job.copies if job.copies >= alone_from else 1
    job.copies -= job.used
    job.attempts += 1
    job.barred += [fit.volunteer_id, fit.network] if fit.network else [fit.volunteer_id]
    job.hardware = job.hardware or fit.hardware
    if not job.copies:
        del jobs[index]
    return job


class Stock:
    def __init__(self, shares: Shares, first_attempt: int) -> None:
        self._first_attempt = first_attempt
        self.spare: dict[int, float] | None = None
        """The copies that may go into buffers, for each lane that idle hosts have a claim on."""
        self._shares = shares
        self._shelves: dict[int, _Shelf] = {}
        self._claimed: set[int] = set()
        self._waited: set[int] = set()
        """Hosts that have had nothing from the last claim that they waited for."""
        self.taken: dict[int, tuple[Lane, QueuedJob]] = {}
        """The jobs whose queue rows must change."""

    def take(self, lane: Lane, host_id: int, fit: Fit, alone_from: float) -> QueuedJob | None:
        shelf = self._shelves.get(lane.id)
        if not shelf or not (job := take_copy(shelf.jobs, fit, alone_from)):
            return None
        shelf.out.fresh += job.attempts == 1
        job.attempts = max(job.attempts, self._first_attempt + 1)
        shelf.out.copies += job.used
        shelf.out.jobs += not job.copies
        if self.spare and lane.id in self.spare:
            self.spare[lane.id] -= job.used
        self.taken[job.id] = lane, job
        self._waited.discard(host_id)
        return job

    def is_searched_out(self, lane: Lane, asker: Asker) -> bool:
        return lane.id in self._shelves and asker in self._shelves[lane.id].searched_out_for

    def can_spare(self, lane: Lane) -> bool:
        return not self.spare or self.spare.get(lane.id, 1) >= 1

    def charge(self, lane: Lane, resource: Resource, device_seconds: float) -> None:
        self._shares.charge(lane.share.batch_id, resource, device_seconds)
        if lane.trial:
            self._shares.tried[lane.trial, resource is not Resource.CPU] += 1

    def sent(self) -> list[tuple[Lane, Sent]]:
        return [(shelf.lane, shelf.out) for shelf in self._shelves.values()]

    def next_claims(self, wants: Sequence[Want]) -> tuple[list[Claim], list[Want]]:
        """Sort what the hosts wait for into shared claims and searches."""
        shared: defaultdict[int, list[int]] = defaultdict(list)
        searches = []
        for want in wants:
            lane = want.lane
            if not (shelf := self._shelves.get(lane.id)):
                shelf = self._shelves[lane.id] = _Shelf(
                    lane, lane.started_cursor, lane.fresh_cursor
                )
                self._waited.discard(want.asker[0])
            if shelf.is_drained or (want.asker[0] in self._waited and shelf.jobs):
                searches.append(want)
            else:
                shared[lane.id].append(want.tasks)
        self._waited = {want.asker[0] for want in wants}
        claims = []
        for lane_id, counts in shared.items():
            shelf, total = self._shelves[lane_id], sum(counts)
            fresh_rows = max(*counts, ceil(total / shelf.lane.quorum))
            claims.append(Claim(lane_id, shelf.started_from, shelf.fresh_from, total, fresh_rows))
        return claims, searches

    def add_claimed(self, claim: Claim, jobs: list[QueuedJob]) -> None:
        shelf = self._shelves[claim.lane_id]
        fresh = 0
        for job in jobs:
            if job.attempts:
                shelf.started_from = max(shelf.started_from, job.position + 1)
            else:
                shelf.fresh_from = max(shelf.fresh_from, job.position + 1)
                fresh += 1
        shelf.is_drained = len(jobs) < claim.rows and fresh < claim.fresh_rows
        self._shelve(shelf, jobs)

    def add_found(self, want: Want, jobs: list[QueuedJob]) -> None:
        shelf = self._shelves[want.lane.id]
        if not jobs:
            shelf.searched_out_for.add(want.asker)
        self._shelve(shelf, jobs)

    def _shelve(self, shelf: _Shelf, jobs: list[QueuedJob]) -> None:
        shelf.jobs += [job for job in jobs if job.id not in self._claimed]
        self._claimed.update(job.id for job in jobs)

    @property
    def claimed(self) -> list[int]:
        return list(self._claimed)

    @property
    def dry_lanes(self) -> list[Lane]:
        shelves = self._shelves.values()
        return [s.lane for s in shelves if any(not shuns for _, _, shuns in s.searched_out_for)]

    def advance_cursors(self) -> None:
        """Once committed, move each lane's cursors to the first row that this group left behind."""
        for shelf in self._shelves.values():
            started, fresh = shelf.started_from, shelf.fresh_from
            for job in shelf.jobs:
                if job.id not in self.taken:
                    if job.attempts:
                        started = min(started, job.position)
                    else:
                        fresh = min(fresh, job.position)
            shelf.lane.started_cursor, shelf.lane.fresh_cursor = started, fresh
