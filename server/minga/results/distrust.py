"""Who and what has been recalled."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Literal

Kind = Literal["host", "volunteer", "version", "gpu"]
Recall = tuple[str, Sequence[str], float | None]
"""A kind, its keys, and when it was lifted."""


class Distrust:
    def __init__(self, recalls: Iterable[Recall] = ()) -> None:
        self._until: dict[tuple[str, str], float] = {}
        for kind, keys, lifted_at in recalls:
            for key in keys:
                self._until[kind, key] = max(lifted_at or inf, self._until.get((kind, key), 0))

    def kind_covering(
        self, host_id: int, volunteer_id: int, version_id: int, gpu: str | None, sent_at: float
    ) -> str | None:
        """A task that was sent before a recall was lifted stays distrusted."""
        if self._until:
            keys = {"host": host_id, "volunteer": volunteer_id, "version": version_id, "gpu": gpu}
            for kind, key in keys.items():
                if sent_at < self._until.get((kind, str(key or "").lower()), -inf):
                    return kind
        return None
