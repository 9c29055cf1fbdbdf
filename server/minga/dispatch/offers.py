"""The ways in which one host could run an app."""

from dataclasses import dataclass
from math import ceil

from minga.apps.catalogue import App, Version
from minga.apps.manifest import VersionKind
from minga.apps.plan_classes import Usage, card_speed, core_speed, unmet_need, usage
from minga.credit.records import MIN_HOST_SAMPLES
from minga.dispatch.host import Host
from minga.dispatch.refusals import Refusal, Rule
from minga.protocol.reply import VersionToRun
from minga.protocol.request import Gpu
from minga.protocol.resources import ANONYMOUS_PLATFORM, LABELS, Resource

MAX_SPEED_UP = 250
"""How far a measured speed may exceed the expected one."""
MIN_AVAILABILITY = 0.1
_CPU = Resource.CPU


@dataclass(slots=True)
class Offer:
    version_id: int
    run: VersionToRun
    devices: float
    """Of its own resource."""
    peak_flops: float
    pace: float
    """Seconds of computing for each FLOP of a job."""
    wall_pace: float
    """The same on the clock, given how much of the time the host computes."""
    hopeful_pace: float
    """`wall_pace`, or the benchmark's if that is quicker. An idle device is judged by this, since a
    host that was measured on jobs with too low an estimate could never prove itself again."""


def offers_for(
    host: Host, app: App, resource: Resource, cpus: float | None, gpus: float | None
) -> list[Offer] | Refusal:
    """Fastest first. `cpus` and `gpus` are the job's own figures, if it has any."""
    offers = []
    refusal = None
    for version in _candidates(host, app, resource):
        offer = offer_of(host, app, version, cpus, gpus)
        if isinstance(offer, Offer):
            offers.append(offer)
        else:
            refusal = refusal or offer
    if len(offers) > 1:
        offers.sort(key=lambda offer: offer.pace)
    return (
        offers
        or refusal
        or Refusal(Rule.NO_VERSION, resource, app.name, detail=host.profile.platforms[0])
    )


def _candidates(host: Host, app: App, resource: Resource) -> list[Version]:
    platforms = host.profile.platforms
    if len(platforms) == 1:
        return app.current.get((platforms[0], resource), [])
    usable = (platform for platform in platforms if platform != ANONYMOUS_PLATFORM)
    return [version for platform in usable for version in app.current.get((platform, resource), ())]


def offer_of(
    host: Host, app: App, version: Version, cpus: float | None, gpus: float | None
) -> Offer | Refusal:
    resource, profile = version.resource, host.profile
    if gpus is not None and (gpus > 0) == (resource is _CPU):
        return Refusal(Rule.OTHER_RESOURCE, resource, app.name)
    gpu = None
    if resource is not _CPU and not (gpu := profile.gpu(resource)):
        return Refusal(Rule.PLAN_CLASS, resource, app.name, detail="such a card")
    if version.platform == ANONYMOUS_PLATFORM:
        return _own_offer(host, app, version, gpu)
    if need := unmet_need(version.plan_class, profile, gpu):
        return Refusal(Rule.PLAN_CLASS, resource, app.name, detail=need)

    use = usage(version.plan_class, profile, gpu, cpus, gpus)
    if use.cpus > profile.usable_cpus:
        return Refusal(Rule.DEVICES, resource, app.name, use.cpus, profile.usable_cpus, "CPUs")
    if gpu and use.gpus > gpu.count:
        return Refusal(
            Rule.DEVICES, resource, app.name, use.gpus, gpu.count, f"{LABELS[resource]}s"
        )
    plan_class = version.plan_class_name
    if (cpus or gpus) and use != usage(version.plan_class, profile, gpu, None, None):
        # Before 8.2, clients read a task's use of devices only from its version.
        plan_class = f"{plan_class[:36]}_c{cpus or 0:g}_g{gpus or 0:g}".lstrip("_")
    takes_threads = version.kind is VersionKind.LAUNCHED or version.plan_class.nthreads_cmdline
    run = VersionToRun(
        app.name,
        app.fraction_done_exact,
        version.number,
        version.platform,
        plan_class,
        version.api_version,
        resource,
        use.cpus,
        use.gpus,
        use.flops,
        f"--nthreads {ceil(use.cpus)}" if takes_threads else "",
        version.files,
        version.kind is not VersionKind.BOINC_API,
    )
    return _timed(host, version.id, run, use)


def _own_offer(host: Host, app: App, version: Version, gpu: Gpu | None) -> Offer | Refusal:
    profile, resource = host.profile, version.resource
    menu = [own for own in profile.own_versions if (own.app, own.resource) == (app.name, resource)]
    if not menu:
        return Refusal(Rule.NO_VERSION, resource, app.name, detail="you in your app_info.xml")
    own = max(menu, key=lambda own: (own.flops, own.number))
    core = core_speed(profile)
    peak = own.cpus * core + (own.gpus * card_speed(gpu) if gpu else 0)
    run = VersionToRun(
        app=app.name,
        fraction_done_exact=app.fraction_done_exact,
        number=own.number,
        platform=own.platform,
        plan_class=own.plan_class,
        api_version="",
        resource=resource,
        cpus=own.cpus,
        gpus=own.gpus,
        flops=own.flops or core,
        arguments="",
        files=[],
        # A copy suits both a plain program and one that links BOINC's library.
        copies_files=True,
    )
    return _timed(host, version.id, run, Usage(own.cpus, own.gpus, min(run.flops, peak), peak))


def _timed(host: Host, version_id: int, run: VersionToRun, use: Usage) -> Offer:
    pace = 1 / use.flops
    standing = host.standings.get(version_id)
    if standing and standing.pace_samples > MIN_HOST_SAMPLES:
        pace = max(standing.pace, pace / MAX_SPEED_UP)
    time = host.availability
    share = time.on_frac * (time.gpu_active_frac if use.gpus else time.active_frac)
    share = max(share, MIN_AVAILABILITY)
    hopeful = min(pace, 1 / use.flops) / share
    return Offer(version_id, run, use.gpus or use.cpus, use.peak_flops, pace, pace / share, hopeful)
