"""A lane is a set of waiting jobs that are alike in everything that decides who may take them."""

from dataclasses import dataclass
from math import frexp
from typing import NamedTuple


class Needs(NamedTuple):
    flops: float
    memory: float
    disk: float
    deadline: float
    cpus: float | None
    gpus: float | None

    def bucket(self) -> str:
        """Figures within a factor of two share a lane. The exact ones are checked on claim."""
        sizes = (frexp(figure)[1] for figure in (self.flops, self.memory, self.disk, self.deadline))
        return " ".join(map(str, (*sizes, self.cpus, self.gpus)))

    def easiest(self, other: "Needs") -> "Needs":
        """What a host must meet to take anything from a lane that holds both."""
        return self._replace(
            flops=min(self.flops, other.flops),
            memory=min(self.memory, other.memory),
            disk=min(self.disk, other.disk),
            deadline=max(self.deadline, other.deadline),
        )


@dataclass(slots=True)
class Lane:
    id: int
    app_id: int
    inputs: list[str]
    outputs: list[str]
    quorum: int
    needs: Needs
    first_fresh: int
    """No job that has yet to start was before this position when the lane was loaded."""
    fresh_cursor: int
    started_cursor: int
    sole_holder: int | None
    """The volunteer who is barred from every job in the lane, if there is one."""
