"""The ways in which one host could run an app."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from random import Random
from zlib import crc32

from minga.apps.catalogue import App, Catalogue, Version
from minga.apps.manifest import VersionKind, leading_words, oddest_arguments, show_version
from minga.apps.plan_classes.compiled import Hardware, Usage, card_speed
from minga.apps.plan_classes.conditions import libc_version
from minga.credit.records import MIN_HOST_SAMPLES, RELIABLE_AFTER
from minga.dispatch.host import UNTRIED, Host, Standing
from minga.dispatch.policy import Policy
from minga.dispatch.refusals import Refusal, Rule
from minga.insight.turnaround import cautious_turnaround
from minga.jobs.lanes import LAST_POSITION, Terms
from minga.protocol.reply import VersionToRun
from minga.protocol.resources import ANONYMOUS_PLATFORM, Resource
from minga.units import GB, MB

MAX_SPEED_UP = 250
"""How far a measured speed may exceed the expected one."""
NON_INTENSIVE_CPUS = 0.01
TRY_UNMEASURED, TRY_SLOWER = 0.1, 0.01
"""The shares of calls that go to another version, once the best has been measured on the host."""
FAILING_AFTER = 3

ANY_JOB = (0, LAST_POSITION)

_UNBOUNDED = _ALWAYS = 1e30
_RECALLED = {
    "host": "this computer",
    "volunteer": "your account",
    "version": "the version for this computer",
    "gpu": "this model of GPU",
}
_MEMORY_AT_32_BITS = {"linux": 3 * GB, "darwin": 4 * GB, "solaris": 4 * GB}


@dataclass(slots=True)
class Offer:
    app: App
    version: Version
    run: VersionToRun
    use: Usage
    devices: float
    """Of its own resource."""
    memory: float
    """The most that a job may ask for."""
    pace: float
    """Seconds of computing for each FLOP of a job."""
    wall_pace: float
    """The same on the clock, given how much of the time the host computes."""
    hopeful_pace: float
    """`wall_pace`, or the benchmark's if that is quicker. An idle device is judged by this, since a
    host that was measured on jobs with too low an estimate could never prove itself again."""
    gpu_model: str | None
    hardware: int
    """Stands for the model of its resource. Never 0."""
    core_flops: float
    share_of_time: float
    standing: Standing

    def turnaround(self, flops: float, wait: float) -> float:
        """On the safe side."""
        usual = wait + flops * self.wall_pace
        return cautious_turnaround(usual, self.share_of_time, self.standing.delay)

    @property
    def job_ids(self) -> tuple[int, int]:
        spec = self.version.plan_class.spec
        return spec.min_wu_id, spec.max_wu_id or LAST_POSITION

    def takes_batch(self, batch_id: int) -> bool:
        spec = self.version.plan_class.spec
        return spec.min_batch <= batch_id <= (spec.max_batch or batch_id)


class Offers:
    """For one call of one host."""

    def __init__(self, host: Host, catalogue: Catalogue, policy: Policy, chance: Random) -> None:
        self._host = host
        self._catalogue = catalogue
        self._core_flops = policy.core_flops(host.profile)
        self._cpus = host.devices(Resource.CPU)
        self._chance = chance
        self._distrust = policy.distrust
        self._known: dict[tuple[object, ...], list[Offer] | Refusal] = {}

    def ranked(self, app: App, resource: Resource, terms: Terms) -> list[Offer] | Refusal:
        """The best first."""
        pins = (terms.version, terms.committed_version, terms.needs_reliable, terms.oddness)
        key = (app.id, resource, terms.cpus, terms.gpus, *pins)
        if (offers := self._known.get(key)) is None:
            offers = self._known[key] = self._rank(app, resource, terms)
        return offers

    def _rank(self, app: App, resource: Resource, terms: Terms) -> list[Offer] | Refusal:
        offers, refusals = [], []
        for version in self._versions(app, resource, terms):
            offer = version if isinstance(version, Refusal) else self.of(app, version, terms)
            if isinstance(offer, Offer):
                offers.append(offer)
            else:
                refusals.append(offer)
        if offers:
            return self._in_order(offers) if len(offers) > 1 else offers
        detail = self._host.profile.platforms[0]
        if terms.version:
            detail += f" numbered {show_version(terms.version)}"
        if app.has_withdrawn:
            detail += ", except any that are withdrawn or paused"
        missing = Refusal(Rule.NO_VERSION, resource, app.manifest.name, detail=detail)
        return max(refusals, key=lambda refusal: refusal.rule, default=missing)

    def _versions(self, app: App, resource: Resource, terms: Terms) -> Iterator[Version | Refusal]:
        """The newest that the host may have, of each platform and plan class."""
        name, platforms = app.manifest.name, self._host.profile.platforms
        if terms.committed_version:
            committed = self._catalogue.versions[terms.committed_version]
            is_its_own = committed.resource is resource and committed.platform in platforms
            if committed.stage == "paused" or not is_its_own:
                yield Refusal(Rule.COMMITTED, resource, name, detail="with the same version")
                return
            lists = [[committed]]
        elif platforms[0] == ANONYMOUS_PLATFORM and app.manifest.homogeneous_version:
            return
        else:
            lists = [app.offered.get((platform, resource), []) for platform in platforms]
        host = self._host
        gpu = host.gpu_model(resource)
        for versions in lists:
            classes = set()
            for version in versions:
                plan = version.plan_class.spec.name
                is_other = terms.version and version.number not in (0, terms.version)
                if plan in classes or (is_other and not terms.committed_version):
                    continue
                who = host.id, host.volunteer_id, version.id, gpu
                if kind := self._distrust.kind_covering(*who, sent_at=_ALWAYS):
                    yield Refusal(Rule.RECALLED, resource, name, detail=_RECALLED[kind])
                elif version.stage == "beta" and not host.preferences.allow_beta:
                    yield Refusal(Rule.BETA, resource, name)
                else:
                    classes.add(plan)
                    yield version

    def _in_order(self, offers: list[Offer]) -> list[Offer]:
        standings = {o.version.id: self._host.standings.get(o.version.id, UNTRIED) for o in offers}

        def is_failing(offer: Offer) -> bool:
            standing = standings[offer.version.id]
            is_cut = standing.quota_change <= -FAILING_AFTER and not standing.valid_streak
            return is_cut or standing.cannot_start

        offers.sort(key=lambda offer: (is_failing(offer), offer.pace))
        if standings[offers[0].version.id].pace_samples > MIN_HOST_SAMPLES:
            index = self._chance.randrange(1, len(offers))
            is_new = standings[offers[index].version.id].pace_samples <= MIN_HOST_SAMPLES
            odds = TRY_UNMEASURED if is_new and not is_failing(offers[index]) else TRY_SLOWER
            if self._chance.random() < odds:
                offers.insert(0, offers.pop(index))
        return offers

    def of(self, app: App, version: Version, terms: Terms) -> Offer | Refusal:
        host, resource, name = self._host, version.resource, app.manifest.name
        gpu = None if resource is Resource.CPU else host.profile.gpu(resource)
        if resource is not Resource.CPU and not gpu:
            return Refusal(Rule.PLAN_CLASS, resource, name, detail="such a card")
        options = host.preferences.options
        hardware = Hardware(
            host.profile, gpu, self._cpus, self._core_flops, host.volunteer_id, options
        )
        is_own = version.platform == ANONYMOUS_PLATFORM
        made = (self._own if is_own else self._published)(app, version, hardware, terms)
        if isinstance(made, Refusal):
            return made
        run, use = made
        if use.cpus > self._cpus:
            return Refusal(Rule.DEVICES, Resource.CPU, name, use.cpus, self._cpus)
        if gpu and use.gpus > gpu.count:
            return Refusal(Rule.DEVICES, resource, name, use.gpus, gpu.count)
        standing = host.standings.get(version.id, UNTRIED)
        if terms.oddness and terms.oddness > oddest_arguments(version.kind, run.platform):
            return Refusal(Rule.ARGUMENTS, resource, name)
        if standing.cannot_start and host.sent_today.get(version.id):
            return Refusal(Rule.CANNOT_START, resource, name)
        if terms.needs_reliable and not (standing.is_reliable or host.is_trusted):
            return Refusal(Rule.RELIABLE_ONLY, resource, name, RELIABLE_AFTER)

        pace = expected = 1 / use.flops
        if standing.pace_samples > MIN_HOST_SAMPLES:
            pace = max(standing.pace, expected / MAX_SPEED_UP)
        elif version.mean_pfc:
            pace = max(version.mean_pfc / use.peak_flops, expected / MAX_SPEED_UP)
        memory = min(host.profile.usable_memory, _reach(run.platform))
        if use.memory > memory:
            return Refusal(Rule.MEMORY, resource, name, use.memory, memory)
        share, memory = host.share_of_time(resource), _UNBOUNDED if use.memory else memory
        devices, hopeful = use.gpus or use.cpus, min(pace, expected) / share
        model = gpu.model if gpu else None
        kind = crc32((model or host.profile.cpu_model).encode()) >> 1 | 1
        return Offer(
            *(app, version, run, use, devices, memory, pace, pace / share, hopeful, model, kind),
            *(self._core_flops, share, standing),
        )

    def _published(
        self, app: App, version: Version, hardware: Hardware, terms: Terms
    ) -> tuple[VersionToRun, Usage] | Refusal:
        plan, manifest = version.plan_class, app.manifest
        spec, lack = plan.spec, plan.lack(hardware)
        if not lack and spec.infeasible_random and self._chance.random() < spec.infeasible_random:
            lack = "better luck, as it goes out to only some requests"
        if version.min_libc and 0 < libc_version(hardware.profile) < version.min_libc:
            lack = f"glibc 2.{version.min_libc - 200} or later"
        if lack:
            return Refusal(Rule.PLAN_CLASS, version.resource, manifest.name, detail=lack)

        use, plan_name = plan.usage(hardware, terms.cpus, terms.gpus), spec.name
        if (terms.cpus or terms.gpus) and use != plan.usage(hardware):
            # Before 8.2, clients read a task's use of devices only from its version.
            plan_name = f"{plan_name}_c{terms.cpus or 0:g}_g{terms.gpus or 0:g}".lstrip("_")
        if manifest.non_cpu_intensive:
            use = use._replace(cpus=NON_INTENSIVE_CPUS)
        is_launched = version.kind is VersionKind.LAUNCHED
        arguments = f"--nthreads {ceil(use.cpus)}" if is_launched or spec.nthreads_cmdline else ""
        if use.memory and not is_launched:
            arguments = f"--memory_size_mb {use.memory / MB:.0f} {arguments}".strip()
        is_wrapper = version.kind in (VersionKind.WRAPPED, VersionKind.CONTAINED)
        leading = leading_words(version.kind, ceil(use.cpus))
        run = VersionToRun(
            manifest.name,
            manifest.fraction_done_exact,
            manifest.non_cpu_intensive,
            version.number,
            version.platform,
            plan_name,
            version.api_version,
            hardware.gpu.wire_type if hardware.gpu else "",
            use.cpus,
            use.gpus,
            plan.gpu_memory,
            use.flops,
            "" if is_wrapper else arguments,
            version.files,
            version.kind is not VersionKind.BOINC_API,
            is_wrapper,
            leading,
            manifest.title,
            version.options,
        )
        return run, use

    def _own(
        self, app: App, version: Version, hardware: Hardware, terms: Terms
    ) -> tuple[VersionToRun, Usage] | Refusal:
        manifest, resource = app.manifest, version.resource
        menu = [
            own
            for own in hardware.profile.own_versions
            if (own.app, own.resource) == (manifest.name, resource)
            and own.number >= (manifest.min_version or 0)
            and own.number == (terms.version or own.number)
        ]
        if not menu:
            detail = "you in your app_info.xml, or only one that the project does not accept"
            return Refusal(Rule.NO_VERSION, resource, manifest.name, detail=detail)
        own = max(menu, key=lambda own: (own.flops, own.number))
        cards = own.gpus * card_speed(hardware.gpu) if hardware.gpu else 0
        peak = max(1, own.cpus) * self._core_flops + cards
        run = VersionToRun(
            app=manifest.name,
            fraction_done_exact=manifest.fraction_done_exact,
            non_cpu_intensive=manifest.non_cpu_intensive,
            number=own.number,
            platform=own.platform,
            plan_class=own.plan_class,
            api_version="",
            gpu_type="",
            cpus=own.cpus,
            gpus=own.gpus,
            gpu_memory=0,
            flops=max(1.0, own.flops or self._core_flops),
            arguments="",
            files=[],
            # A copy suits both a plain program and one that links BOINC's library.
            copies_files=True,
            title=manifest.title,
        )
        return run, Usage(own.cpus, own.gpus, min(run.flops, peak), peak)


def _reach(platform: str) -> float:
    """How much memory a program for that platform can address."""
    if "64" in platform:
        return _UNBOUNDED
    return next((size for word, size in _MEMORY_AT_32_BITS.items() if word in platform), 2 * GB)
