"""What the API takes and says about submitters and tokens."""

from datetime import datetime

from pydantic import Field

from minga.accounts.callers import Scope
from minga.apps.fields import Lifetime, Name, Size, Strict, View

_PRINTABLE = r"^[^\x00-\x1f]*$"


class Submitter(Strict):
    email: str = Field(max_length=254, pattern=_PRINTABLE)
    apps: list[Name] = Field(min_length=1, max_length=1000)
    max_jobs: int | None = Field(None, ge=0, lt=2**62)
    """Open at once."""
    max_storage: Size | None = None
    """Of inputs on the server."""


class SubmitterView(Submitter):
    id: int


class TokenRequest(Strict):
    holder: str | None = Field(None, max_length=254, pattern=_PRINTABLE)
    """An id or an email address. By default, the caller."""
    name: str = Field("", max_length=100, pattern=_PRINTABLE)
    scope: Scope = "submit"
    expires_after: Lifetime | None = None


class NewToken(View):
    id: int
    token: str


class TokenView(View):
    id: int
    holder: str
    name: str
    scope: Scope
    created_at: datetime
    expires_at: datetime | None
