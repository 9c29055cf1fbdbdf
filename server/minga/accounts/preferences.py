"""What a volunteer lets this project do on their hosts, for each venue."""

from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter

from minga.protocol.documents import element
from minga.protocol.preferences import project_fields
from minga.protocol.resources import Resource
from minga.units import split_list

Words = Annotated[list[Annotated[str, Field(max_length=63)]], BeforeValidator(split_list)]
Ids = Annotated[list[Annotated[int, Field(ge=1, lt=2**31)]], BeforeValidator(split_list)]
_USUAL_VENUES = ("home", "school", "work")
Venue = Annotated[
    str,
    Field(pattern=r"^[A-Za-z0-9_-]{0,40}$"),
    AfterValidator(lambda name: name.lower() if name.lower() in _USUAL_VENUES else name),
]
Option = Annotated[str, Field(max_length=255)]


class Preferences(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    apps: Words = Field([], max_length=1000)
    """Empty means all."""
    allow_other_apps: bool = False
    allow_beta: bool = False
    never_use: Annotated[list[Resource], BeforeValidator(split_list)] = Field([], max_length=20)
    resource_share: float = Field(100, ge=0, le=10**6)
    max_cpus: int = Field(0, ge=0, le=4096)
    max_jobs: int = Field(0, ge=0, le=10**6)
    wanted_keywords: Ids = Field([], max_length=1000)
    refused_keywords: Ids = Field([], max_length=1000)
    options: dict[Option, Option] = Field({}, max_length=100)
    """For plan classes to read."""


DEFAULTS = Preferences()
MAX_VENUES = 20
ByVenue = dict[Venue, Preferences]
_BY_VENUE = TypeAdapter[ByVenue](Annotated[ByVenue, Field(max_length=MAX_VENUES)])


@lru_cache(10_000)
def read_preferences(stored: str | None) -> ByVenue:
    return _BY_VENUE.validate_json(stored or "{}")


def write_preferences(by_venue: dict[str, Any]) -> str:
    checked = _BY_VENUE.validate_python(by_venue)
    return _BY_VENUE.dump_json(checked, exclude_defaults=True).decode()


def preferences_at(stored: str | None, venue: str) -> Preferences:
    """As in BOINC, a venue's own preferences take the place of the default ones whole."""
    if stored is None:
        return DEFAULTS
    by_venue = read_preferences(stored)
    return by_venue.get(venue) or by_venue.get("", DEFAULTS)


@lru_cache(10_000)
def project_block(stored: str, venue: str) -> str:
    """For a scheduler reply."""
    fields = project_fields(preferences_at(stored, venue).model_dump(), {})
    return element("project_preferences", fields)
