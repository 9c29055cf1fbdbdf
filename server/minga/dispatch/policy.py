"""The project-wide figures that the planner goes by."""

from dataclasses import dataclass, field

from pydantic import Field

from minga.apps.fields import Strict
from minga.protocol.request import Profile
from minga.results.distrust import Distrust
from minga.settings import Limits

ABSURD_CORE_FLOPS, TYPICAL_CORE_FLOPS = 1e11, 3.3e9
DEFAULT_CORE_FLOPS_CAP = 2e10


def _weight(default: float) -> float:
    return Field(default, ge=-1e6, le=1e6)


class Scores(Strict):
    """A host gets the work with the highest sum of these. Equals share the time by weight."""

    priority: float = _weight(100)
    sticky_file: float = _weight(10)
    same_size: float = _weight(5)
    too_large: float = _weight(-2)
    too_small: float = _weight(-1)
    narrowed: float = _weight(1)
    beta: float = _weight(1)
    keyword: float = _weight(1)
    other_app: float = _weight(-1)
    scarce_gpu_only: float = _weight(0.5)


@dataclass(frozen=True)
class Policy:
    limits: Limits
    scores: Scores = field(default_factory=Scores)
    core_flops_cap: float = DEFAULT_CORE_FLOPS_CAP
    distrust: Distrust = field(default_factory=Distrust)
    first_attempt: int = 0
    maintenance: str | None = None
    """What hosts are told while it lasts."""

    def core_flops(self, profile: Profile) -> float:
        """As much of the host's benchmark as is believed."""
        is_sane = 1e6 <= profile.cpu_flops <= ABSURD_CORE_FLOPS
        return min(profile.cpu_flops if is_sane else TYPICAL_CORE_FLOPS, self.core_flops_cap)
