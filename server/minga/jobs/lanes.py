"""A lane is a set of waiting jobs that are alike in everything that decides who may take them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import frexp, ldexp
from typing import Any, NamedTuple

import orjson

LAST_POSITION = 2**62
_ID_BITS, _RANK_BITS = 41, 20


class Needs(NamedTuple):
    flops: float
    memory: float
    disk: float
    deadline: float

    def bucket(self) -> str:
        """Figures within a factor of two share a lane. The exact ones are checked on claim."""
        return " ".join([str(frexp(figure)[1]) for figure in self])

    def easiest(self, other: Needs) -> Needs:
        """What a host must meet to take anything from a lane that holds both."""
        flops, memory, disk = map(min, self[:3], other[:3], strict=True)
        return Needs(flops, memory, disk, max(self.deadline, other.deadline))


class Scale(NamedTuple):
    """What jobs really need, as multiples of what was declared."""

    cpu_time: float = 1
    gpu_time: float = 1
    memory: float = 1
    disk: float = 1
    deadline: float = 1
    disk_limit: float = 1
    """Clients kill a task at this one, so it never falls below what was declared."""
    is_doubtful: bool = False
    """The times rest on the word of too few volunteers."""

    def apply(self, declared: Needs, *, on_gpu: bool) -> Needs:
        return Needs(
            declared.flops * (self.gpu_time if on_gpu else self.cpu_time),
            declared.memory * self.memory,
            declared.disk * self.disk,
            declared.deadline * self.deadline,
        )

    def under(self, terms: Terms) -> Scale:
        """What people have fixed stands, and what has been too little for one job is raised."""
        scale = self
        if terms.probe:
            time, memory, disk = terms.probe
            scale = Scale._make(
                [*map(min, scale, (time, time, memory, disk), strict=False), *scale[4:]]
            )
        if terms.growth:
            memory, disk, disk_limit, deadline = terms.growth
            scale = scale._replace(
                memory=max(scale.memory, memory),
                disk=max(scale.disk, disk),
                disk_limit=max(scale.disk_limit, disk_limit),
                deadline=max(scale.deadline, deadline),
            )
        fixed: dict[str, Any] = {name: 1 for need in terms.exact for name in _SCALED_BY[need]}
        return scale._replace(**fixed)


AS_DECLARED = Scale()
_SCALED_BY = {
    "flops": ("cpu_time", "gpu_time"),
    "memory": ("memory",),
    "disk": ("disk", "disk_limit"),
    "deadline": ("deadline",),
}


def first_position(memory: float) -> int:
    """A fresh job's place in its lane, less its id.

    Jobs are in order of memory, so a host never reads past the ones that are too large for it.
    """
    return int((2 * frexp(memory)[0] - 1) * 2**_RANK_BITS) << _ID_BITS


def least_memory(lane: Needs, position: int) -> float:
    """No fresh job from this place on needs less."""
    fraction = (1 + (position >> _ID_BITS) / 2**_RANK_BITS) / 2
    return max(lane.memory, ldexp(fraction, frexp(lane.memory)[1]))


def last_position(lane: Needs, memory: float) -> int:
    """No fresh job after this place fits in that much memory."""
    is_in_bucket = frexp(memory)[1] == frexp(lane.memory)[1]
    return first_position(memory) + 2**_ID_BITS if is_in_bucket else LAST_POSITION


def holder_and_network(barred: Sequence[int]) -> tuple[int, int]:
    """The first volunteer and the first network that a job is barred to. 0 stands for none."""
    return barred[0] if barred else 0, next((each for each in barred if each < 0), 0)


class Terms(NamedTuple):
    """Who may take a lane's jobs, and how. None and False mean no condition."""

    priority: int | None = None
    host: int | None = None
    volunteer: int | None = None
    team: str | None = None
    resource: str | None = None
    version: int | None = None
    cpus: float | None = None
    gpus: float | None = None
    label: str | None = None
    exact: tuple[str, ...] = ()
    hurry: bool | None = None
    size_class: int | None = None
    keywords: tuple[int, ...] = ()
    sticky_file: str | None = None
    oddness: int = 0
    """Of its jobs' arguments."""
    copied: tuple[str, ...] = ()
    gzipped: tuple[str, ...] = ()
    by_hand: tuple[str, ...] = ()
    """The terms that were set for this job alone, and so stand above its batch's."""
    committed_version: int | None = None
    host_class: str | None = None
    needs_reliable: bool = False
    is_duplicate: bool = False
    """Its jobs have a late task, and nothing is gained unless the next one is quick."""
    growth: tuple[float, ...] = ()
    """The least memory, disk, disk limit and deadline, as multiples, after a task outgrew one."""
    probe: tuple[float, ...] = ()
    """The time, memory and disk, as multiples, with which to try jobs that fit no host."""
    is_cpu_bound: bool = False

    def given(self) -> dict[str, object]:
        pairs = zip(self._fields, self, NO_TERMS, strict=True)
        return {name: value for name, value, default in pairs if value != default}

    def text(self) -> str:
        return orjson.dumps(self.given()).decode()

    def over(self, lower: Terms) -> Terms:
        return Terms._make(
            [
                low if own == none else own
                for own, low, none in zip(self, lower, NO_TERMS, strict=True)
            ]
        )

    def for_hosts(self, *, is_cpu_bound: bool = False) -> Terms:
        """Without those that only size jobs, so that like lanes are still judged together."""
        resource = None if self.resource == "auto" else self.resource
        may_move = not (self.committed_version or self.version or self.host or self.volunteer)
        sizing: dict[str, Any] = {"label": None, "exact": (), "growth": (), "probe": ()}
        return self._replace(**sizing, resource=resource, is_cpu_bound=is_cpu_bound and may_move)

    def allows(self, resource: str) -> bool:
        kind = "cpu" if resource == "cpu" else "gpu"
        needs_other = self.gpus is not None and (self.gpus > 0) == (kind == "cpu")
        return not needs_other and self.resource in (None, "auto", resource, kind)

    @property
    def is_committed(self) -> bool:
        return bool(self.committed_version or self.host_class)


NO_TERMS = Terms()


@lru_cache(10_000)
def read_terms(text: str) -> Terms:
    values: dict[str, Any] = orjson.loads(text)
    values |= {key: tuple(value) for key, value in values.items() if isinstance(value, list)}
    return Terms(**values)


@lru_cache(10_000)
def terms_in_force(batch: str, home: str, narrowing: str) -> Terms:
    own = read_terms(home)
    by_hand = {name: getattr(own, name) for name in own.by_hand}
    return read_terms(narrowing).over(read_terms(batch).over(own)._replace(**by_hand))


class Share(NamedTuple):
    """A batch's claim on computing time."""

    batch_id: int
    app_id: int
    owner_id: int
    weight: float
    owner_weight: float
    time_ratio: float
    """How long its tasks really take, over what was expected."""
    terms: str = "{}"


class Trial(NamedTuple):
    """A label that has yet to show whether it gains from a GPU."""

    app_id: int
    label: str
    since: float


@dataclass(slots=True)
class Lane:
    id: int
    home_id: int
    """The lane that its jobs were submitted to."""
    share: Share
    inputs: list[str]
    outputs: list[str]
    quorum: int
    declared: Needs
    """The easiest of its jobs."""
    terms: Terms
    optional_outputs: Sequence[str] = ()
    scale: Scale = AS_DECLARED
    trial: Trial | None = None
    narrowing: Terms = NO_TERMS
    """The part of its terms that its home lane lacks."""
    begun_at: float = 0
    open_jobs: int = 0
    """Like `begun_at`, of its batch."""
    first_fresh: int = LAST_POSITION
    """No job that has yet to start was before this position when the lane was loaded."""
    fresh_cursor: int = LAST_POSITION
    started_cursor: int = 0
    sole_holder: int | None = None
    """The volunteer who is barred from every job in the lane, if there is one."""
    sole_network: int = 0
    """Likewise."""
    fresh: int = 0
    jobs: int = 0
    copies: int = 0
    is_plentiful: bool = False
    """Counting stopped early, so there are more than `jobs` and `copies` say."""
    loaded_at: float = 0
    cpu_needs: Needs = field(init=False)
    gpu_needs: Needs = field(init=False)
    needs: Needs = field(init=False)
    """On whichever resource is easier, and without a doubtful rise in time."""
    bucket: str = field(init=False)

    def __post_init__(self) -> None:
        self.cpu_needs = self.scale.apply(self.declared, on_gpu=False)
        self.gpu_needs = self.scale.apply(self.declared, on_gpu=True)
        self.needs = self.cpu_needs.easiest(self.gpu_needs)
        if self.scale.is_doubtful and self.needs.flops > self.declared.flops:
            self.needs = self.needs._replace(flops=self.declared.flops)
        self.bucket = self.needs.bucket()
