"""Who is using the API, and what they may do."""

from dataclasses import dataclass
from typing import Literal, get_args

from minga.errors import ForbiddenError

Scope = Literal["read", "submit", "admin"]
"""Each includes those before it."""


@dataclass(frozen=True)
class Caller:
    id: int
    scope: Scope = "admin"
    app_ids: list[int] | None = None
    """The apps that a submitter may use. None for an admin."""
    max_jobs: int | None = None
    max_storage: float | None = None

    @property
    def is_admin(self) -> bool:
        return self.app_ids is None

    @property
    def only_own(self) -> int | None:
        """The id of the one owner whose batches and files they can see. None for all owners."""
        return None if self.is_admin else self.id

    def may(self, scope: Scope) -> bool:
        scopes = get_args(Scope)
        return scopes.index(self.scope) >= scopes.index(scope) and (
            scope != "admin" or self.is_admin
        )

    def require(self, scope: Scope) -> None:
        if not self.may(scope):
            raise ForbiddenError(f"that takes a token with the scope {scope}")
