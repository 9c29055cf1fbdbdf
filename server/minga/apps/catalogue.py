"""Apps and their versions, as dispatch sees them."""

from dataclasses import dataclass, field

from minga.apps.manifest import VersionKind
from minga.apps.plan_classes import PlanClass
from minga.protocol.reply import AppFile
from minga.protocol.resources import Resource


@dataclass(slots=True)
class Version:
    id: int
    number: int
    platform: str
    plan_class_name: str
    plan_class: PlanClass
    resource: Resource
    kind: VersionKind
    api_version: str
    files: list[AppFile]


@dataclass(slots=True)
class App:
    id: int
    name: str
    fraction_done_exact: bool
    current: dict[tuple[str, Resource], list[Version]] = field(default_factory=dict)
    """For each platform and resource, the newest version of each plan class."""


@dataclass(slots=True)
class Catalogue:
    apps: dict[int, App]
    versions: dict[int, Version]
    """Superseded ones too, which lost tasks still need."""
