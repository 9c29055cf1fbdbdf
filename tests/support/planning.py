"""Hosts, apps and lanes as plain values, for the planner alone."""

from dataclasses import replace
from itertools import count
from pathlib import Path
from random import Random

from minga.accounts.preferences import Preferences
from minga.apps.catalogue import App, Catalogue, Version
from minga.apps.manifest import JobSettings, Manifest, VersionKind
from minga.apps.plan_classes.compiled import PlanClass
from minga.apps.plan_classes.files import find_spec
from minga.apps.plan_classes.spec import PlanClassSpec
from minga.dispatch.board import Board
from minga.dispatch.host import Host
from minga.dispatch.paper import PaperStock
from minga.dispatch.planner import Planner
from minga.dispatch.policy import Policy, Scores
from minga.dispatch.shares import Shares
from minga.jobs.lanes import Lane, Needs, Share, Terms
from minga.protocol.request import Availability, Demand
from minga.protocol.request_parser import parse_request
from minga.protocol.resources import Resource
from minga.settings import Limits
from minga.units import TB
from tests.support.server import LINUX

GPU_HOST = (Path(__file__).parents[1] / "captures/request_8.3_gpu_first_contact.xml").read_bytes()


def profile(cpus=8, cards=(), **facts):
    """A real client's, with an RTX 3060 and an RX 6700 XT to choose from."""
    real = parse_request(GPU_HOST).profile
    gpus = [replace(real.gpu(Resource(name)), count=n) for name, n in dict(cards).items()]
    return replace(
        real,
        **{
            "cpus": cpus,
            "usable_cpus": cpus,
            "cpu_flops": 4e9,
            "gpus": gpus,
            "may_use_docker": True,
        }
        | facts,
    )


def host(seconds=0, idle=None, preferences=None, facts=None, **details):
    """It asks for `seconds` of work for each resource. By default every device is idle."""
    made = Host(
        id=details.pop("id", 1),
        volunteer_id=details.pop("volunteer_id", 1),
        profile=facts or profile(),
        availability=details.pop("availability", Availability(1, 1, 1, 100 * TB)),
        demands={},
        preferences=Preferences(**preferences or {}),
        **details,
    )
    for resource in [*(gpu.resource for gpu in made.profile.gpus), Resource.CPU]:
        devices = made.devices(resource) if idle is None else idle
        made.demands[resource] = Demand(seconds, devices, 0)
    return made


class World:
    def __init__(self, scores=None, **limits):
        limits = Limits(**dict.fromkeys(Limits.model_fields, 0) | limits)
        self.policy = Policy(limits, Scores(**scores or {}))
        self.catalogue, self.lanes, self.shares = Catalogue({}, {}), [], Shares()
        self.chance, self._ids = Random(1), count(1)

    def app(self, *classes, name="app", **manifest):
        app = App(next(self._ids), Manifest(name=name, **manifest))
        self.catalogue.apps[app.id] = app
        for plan in classes:
            self.version(app, plan)
        return app

    def version(self, app, plan="", number=100, platform=LINUX, **facts):
        spec = plan if isinstance(plan, PlanClassSpec) else find_spec(plan, {})
        details = PlanClass(spec), spec.resource, VersionKind.BOINC_API, "8.0.0", []
        version = Version(next(self._ids), app.id, number, platform, *details, **facts)
        self.catalogue.versions[version.id] = version
        app.add(version)
        return version

    def lane(self, app, jobs=1000, weight=1, owner=1, owner_weight=1, **settings):
        sizes = JobSettings(
            **{name: settings.pop(name) for name in Needs._fields if name in settings}
        )
        needs, number = Needs(*(getattr(sizes, name) for name in Needs._fields)), next(self._ids)
        share = Share(number, app.id, owner, weight, owner_weight, 1.0)
        lane = Lane(number, number, share, [], [], 1, needs, Terms(**settings))
        lane.jobs = lane.copies = jobs
        self.lanes.append(lane)
        return lane

    def board(self):
        return Board(self.catalogue, self.policy, self.shares, self.lanes)

    def plan(self, host, stock=None, board=None):
        planner = Planner(host, board or self.board(), 0, self.chance)
        stock = stock or PaperStock()
        assert [*planner.fill_idle(stock), *planner.fill_buffers(stock)] == []
        return planner.plan

    def versions(self, host):
        return [placement.offer.version for placement in self.plan(host).new]

    def refusal(self, host, resource=Resource.CPU):
        plan = self.plan(host)
        assert not [each for each in plan.new if each.offer.version.resource is resource]
        return plan.refusals[resource]
