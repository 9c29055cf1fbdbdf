"""What a host holds and still wants, and the limits on both."""

from dataclasses import dataclass, field
from math import ceil

from minga.apps.catalogue import App, Catalogue
from minga.credit.records import daily_quota
from minga.dispatch.host import UNTRIED, Host
from minga.dispatch.offers import Offer
from minga.dispatch.refusals import Refusal, Rule
from minga.protocol.resources import Resource
from minga.settings import InProgressLimits, Limits

UNLIMITED = 10**9
_SLACK = 1e-6
_PROJECT = 0


@dataclass(slots=True)
class Budget:
    """What is left of the demand for one resource. Work is counted in device-seconds."""

    resource: Resource
    devices: int
    seconds: float
    idle: float
    """Devices that the client says have nothing to do."""
    free: float
    """Devices that have nothing from this project, by the server's records."""
    busy_for: float
    has_had_work: bool = False
    asked_for_time: bool = field(init=False)
    had_nothing: bool = field(init=False)

    def __post_init__(self) -> None:
        self.asked_for_time = self.seconds > 0
        self.had_nothing = self.free >= self.devices and not self.busy_for

    def _widest(self, unused: float) -> float:
        """Clients round part of a core up."""
        if unused < _SLACK:
            return 0
        return ceil(unused - _SLACK) if self.resource is Resource.CPU else unused + _SLACK

    @property
    def idle_room(self) -> float:
        """The widest task that the client would start now."""
        return self._widest(self.idle)

    @property
    def wants_buffer(self) -> bool:
        """A request gets one task even if none was narrow enough for its idle devices."""
        is_unanswered = not self.has_had_work and (self.asked_for_time or self.idle > _SLACK)
        return self.seconds > 0 or is_unanswered

    @property
    def is_starving(self) -> bool:
        """As at first contact, when a client asks for one second and names no idle devices."""
        return self.had_nothing and not self.has_had_work

    def wait_for(self, devices: float) -> float:
        """Until a new task would start. The client and the records must both show room."""
        return 0.0 if devices <= self._widest(min(self.idle, self.free)) else self.busy_for

    def charge(self, devices: float, seconds: float, *, starts_now: bool = True) -> None:
        self.seconds -= devices * seconds
        self.busy_for += devices * seconds / self.devices
        if starts_now:
            self.idle -= devices
            self.free -= devices

    def tasks_wanted(self, offer: Offer, flops: float) -> int:
        return ceil(max(self.seconds / (flops * offer.wall_pace), self.idle) / offer.devices)


class Holdings:
    """The host's tasks by the server's own records, whatever the client says of them."""

    def __init__(self, host: Host, catalogue: Catalogue, limits: Limits) -> None:
        self._host = host
        self._limits = limits
        self._counts: dict[tuple[int, Resource | None], int] = {}
        self._caps: dict[tuple[int, Resource], list[tuple[int, Resource | None, int, str]]] = {}
        self._load: dict[Resource, list[float]] = {}
        """Devices taken, and device-seconds of work."""
        for task in host.tasks:
            version = catalogue.versions[task.version_id]
            app = catalogue.apps[version.app_id]
            self.count(app, version.resource)
            if not app.manifest.non_cpu_intensive:
                for resource, devices in ((Resource.CPU, task.cpus), (version.resource, task.gpus)):
                    load = self._load.setdefault(resource, [0.0, 0.0])
                    load[0] += devices
                    load[1] += devices * task.expected_time

    def count(self, app: App, resource: Resource) -> None:
        counts = self._counts
        for scope in (app.id,) if app.manifest.non_cpu_intensive else (app.id, _PROJECT):
            for key in ((scope, resource), (scope, None)):
                counts[key] = counts.get(key, 0) + 1

    def budgets(self) -> dict[Resource, Budget]:
        host, budgets = self._host, {}
        for resource, demand in host.demands.items():
            if devices := host.devices(resource):
                taken, work = self._load.get(resource, (0.0, 0.0))
                backlog = work / devices / host.share_of_time(resource)
                idle, busy_for = min(demand.idle_devices, devices), max(demand.busy_for, backlog)
                budgets[resource] = Budget(
                    resource, devices, demand.seconds, idle, devices - taken, busy_for
                )
        return budgets

    def room_for(self, offer: Offer) -> int | Refusal:
        """How many more such tasks the limits allow."""
        app, resource, room = offer.app, offer.version.resource, UNLIMITED
        if offer.run.non_cpu_intensive:
            if self._counts.get((app.id, None)):
                return Refusal(Rule.HAS_LIGHT_TASK, resource, app.manifest.name)
            room = 1
        if (caps := self._caps.get((app.id, resource))) is None:
            caps = self._caps[app.id, resource] = self._caps_for(app, resource)
        for scope, counted, cap, detail in caps:
            room = min(room, cap - self._counts.get((scope, counted), 0))
            if room <= 0:
                return Refusal(Rule.IN_PROGRESS, counted, app.manifest.name, has=cap, detail=detail)
        if base := self._limits.daily_quota:
            host, version_id = self._host, offer.version.id
            each = daily_quota(base, host.standings.get(version_id, UNTRIED).quota_change)
            # A host that fails everything gets one task a day, however many devices it has.
            quota = each * host.devices(resource) if each > 1 or base == 1 else 1
            room = min(room, quota - host.sent_today.get(version_id, 0))
            if room <= 0:
                return Refusal(Rule.DAILY_QUOTA, resource, app.manifest.name, has=quota)
        return room

    def _caps_for(
        self, app: App, resource: Resource
    ) -> list[tuple[int, Resource | None, int, str]]:
        def of(scope: int, limits: InProgressLimits, detail: str) -> None:
            if resource is Resource.CPU:
                each, per_host = limits.cpu_in_progress, limits.cpu_in_progress_per_host
            else:
                each, per_host = limits.gpu_in_progress, limits.gpu_in_progress_per_host
            caps.append((scope, resource, each * self._host.devices(resource), detail))
            caps.append((scope, resource, per_host, detail))
            caps.append((scope, None, limits.total_in_progress, detail))

        if app.manifest.non_cpu_intensive:
            return []
        max_jobs = self._host.preferences.max_jobs
        caps: list[tuple[int, Resource | None, int, str]]
        caps = [(_PROJECT, None, max_jobs, ", which your project preferences set")]
        of(_PROJECT, self._limits, "")
        of(app.id, app.manifest.limits, f" for {app.manifest.name}")
        return [cap for cap in caps if cap[2]]
