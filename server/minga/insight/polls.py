"""A figure that many volunteers report, and that a few of them cannot steer."""

from dataclasses import dataclass, field
from statistics import fmean

MAX_VOICES = 50
ENOUGH_VOICES = 3
"""A trusted host has as many by itself."""
ENOUGH_SAMPLES = 10
_MEMORY = 50
"""The samples after which a volunteer's figures follow their latest."""


@dataclass(slots=True)
class Poll:
    voices: dict[str, list[float]] = field(default_factory=dict)
    """For each of the latest volunteers: their samples, mean, highest, and weight."""

    def add(self, volunteer_id: int, sample: float, *, is_trusted: bool) -> None:
        count, mean, highest, _ = self.voices.pop(key := str(volunteer_id), (0, 0.0, 0.0, 0))
        mean += (sample - mean) / min(count + 1, _MEMORY)
        highest = max(sample, highest * (1 - 0.1 / _MEMORY))
        self.voices[key] = [count + 1, mean, highest, ENOUGH_VOICES if is_trusted else 1]
        if len(self.voices) > MAX_VOICES:
            del self.voices[next(iter(self.voices))]

    @property
    def samples(self) -> int:
        return int(sum(voice[0] for voice in self.voices.values()))

    @property
    def is_settled(self) -> bool:
        return sum(voice[3] for voice in self.voices.values()) >= ENOUGH_VOICES

    @property
    def is_usable(self) -> bool:
        """A project with one or two volunteers must learn too."""
        return self.is_settled or self.samples >= ENOUGH_SAMPLES

    def _in_order(self, column: int) -> list[float]:
        return sorted(v[column] for v in self.voices.values() for _ in range(int(v[3])))

    def typical(self) -> float:
        """The mean without the outer quarters. Up to 7 voices, that is the median."""
        means = self._in_order(1)
        cut = min((len(means) - 1) // 2, max(3, len(means) // 4))
        return fmean(means[cut : len(means) - cut])

    def high(self) -> float:
        """The highest, but for those of the top three or the top sixth."""
        highest = self._in_order(2)
        return highest[-1 - min((len(highest) - 1) // 2, max(3, len(highest) // 6))]
