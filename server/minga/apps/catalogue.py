"""Apps and their versions, as dispatch sees them."""

from dataclasses import dataclass, field

from minga.apps.key_chain import KeyChain
from minga.apps.manifest import Manifest, Stage, VersionKind
from minga.apps.plan_classes.compiled import PlanClass
from minga.protocol.reply import AppFile
from minga.protocol.resources import ANONYMOUS_PLATFORM, Resource


@dataclass(slots=True)
class Version:
    id: int
    app_id: int
    number: int
    platform: str
    plan_class: PlanClass
    resource: Resource
    kind: VersionKind
    api_version: str
    files: list[AppFile]
    stage: Stage = "live"
    min_libc: int = 0
    options: str = ""
    """Elements for the client."""
    mean_pfc: float | None = None
    """Peak FLOPs spent for each estimated FLOP, once enough hosts have shown it."""


@dataclass(slots=True)
class App:
    id: int
    manifest: Manifest
    size_thresholds: list[float] = field(default_factory=list)
    fleet: list[list[float]] = field(default_factory=list)
    """A sample of the active hosts' devices, as the `fleet` duty stores it."""
    offered: dict[tuple[str, Resource], list[Version]] = field(default_factory=dict)
    """For each platform and resource, the versions that are not withdrawn, newest first."""
    has_withdrawn: bool = False
    has_both_kinds: bool = False
    """Of version: for CPUs and for GPUs."""

    def add(self, version: Version) -> None:
        manifest = self.manifest
        # Number 0 stands for volunteers' own programs.
        is_too_old = 0 < version.number < (manifest.min_version or 0)
        if is_too_old or version.stage in ("deprecated", "paused"):
            self.has_withdrawn = True
        else:
            versions = self.offered.setdefault((version.platform, version.resource), [])
            versions.append(version)
            versions.sort(key=lambda each: -each.number)
            published = (key for key in self.offered if key[0] != ANONYMOUS_PLATFORM)
            self.has_both_kinds = len({resource is Resource.CPU for _, resource in published}) > 1


@dataclass(slots=True)
class Catalogue:
    apps: dict[int, App]
    versions: dict[int, Version]
    """Withdrawn ones too, which committed jobs and lost tasks still need."""
    keys: KeyChain = field(default_factory=KeyChain)
