"""The project's code-signing keys, and how a client gets from an old one to the present one."""

from collections.abc import Sequence
from typing import NamedTuple


class KeyStep(NamedTuple):
    key: str
    signature: str | None
    """By the key that the client holds."""


class KeyChain(NamedTuple):
    current: str = ""
    retired: Sequence[Sequence[str]] = ()
    """Oldest first: each key, and its signature of the next."""

    def step_from(self, held: str) -> KeyStep | None:
        """None if the client holds the present key, or one that was never this project's."""
        if not held:
            return KeyStep(self.current, None)
        for index, (key, signature) in enumerate(self.retired, 1):
            if key == held:
                is_last = index == len(self.retired)
                return KeyStep(self.current if is_last else self.retired[index][0], signature)
        return None
