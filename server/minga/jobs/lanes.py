"""A lane is a set of waiting jobs that are alike in everything that decides who may take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import frexp, ldexp
from typing import NamedTuple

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

    def easiest(self, other: "Needs") -> "Needs":
        """What a host must meet to take anything from a lane that holds both."""
        flops, memory, disk = map(min, self[:3], other[:3])
        return Needs(flops, memory, disk, max(self.deadline, other.deadline))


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
    size_class: int | None = None
    keywords: tuple[int, ...] = ()
    sticky_file: str | None = None
    oddness: int = 0
    """Of its jobs' arguments."""
    by_hand: tuple[str, ...] = ()
    """The terms that were set for this job alone, and so stand above its batch's."""
    committed_version: int | None = None
    host_class: str | None = None
    needs_reliable: bool = False

    def given(self) -> dict[str, object]:
        pairs = zip(self._fields, self, NO_TERMS, strict=True)
        return {name: value for name, value, default in pairs if value != default}

    def text(self) -> str:
        return orjson.dumps(self.given()).decode()

    def over(self, lower: "Terms") -> "Terms":
        return Terms._make(
            [
                low if own == none else own
                for own, low, none in zip(self, lower, NO_TERMS, strict=True)
            ]
        )

    @property
    def is_committed(self) -> bool:
        return bool(self.committed_version or self.host_class)


NO_TERMS = Terms()


@lru_cache(10_000)
def read_terms(text: str) -> Terms:
    values = orjson.loads(text)
    return Terms(**values | {key: tuple(values.get(key, ())) for key in ("keywords", "by_hand")})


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


@dataclass(slots=True)
class Lane:
    id: int
    home_id: int
    """The lane that its jobs were submitted to."""
    share: Share
    inputs: list[str]
    outputs: list[str]
    quorum: int
    bucket: str
    needs: Needs
    terms: Terms
    optional_outputs: Sequence[str] = ()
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
