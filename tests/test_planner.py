"""The dispatch rules, with no database."""

from collections import Counter
from dataclasses import replace
from itertools import permutations
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga.apps.host_classes import host_class
from minga.apps.plan_classes.spec import PlanClassSpec
from minga.db.states import JobState
from minga.dispatch.census import size_thresholds
from minga.dispatch.host import Running, Standing
from minga.dispatch.packing import Piece, first_to_pack
from minga.dispatch.paper import PaperStock
from minga.dispatch.planner import retry_deadline
from minga.dispatch.refusals import Refusal, Rule
from minga.protocol.names import TaskKey
from minga.protocol.request import Availability, Demand, OwnVersion
from minga.protocol.resources import Resource
from minga.units import DAY, GB, TB
from tests.support.planning import World, host, profile
from tests.support.server import LINUX

CPU, NVIDIA, AMD = Resource.CPU, Resource.NVIDIA, Resource.AMD
MEASURED = 11


def holding(version, seconds=1.0):
    gpus = float(version.resource is not CPU)
    return Running(TaskKey(1, 0), version.id, 0, DAY, 1 - gpus, gpus, seconds, JobState.OPEN)


def test_the_newest_version_that_the_host_may_have_is_chosen():
    world = World()
    app = world.app(min_version=100)
    for number in (99, 100, 101, 102, 103):
        world.version(
            app, number=number, stage={102: "deprecated", 103: "beta"}.get(number, "live")
        )
    lane = world.lane(app, jobs=1)

    def number(**preferences):
        return [version.number for version in world.versions(host(preferences=preferences))]

    assert (number(), number(allow_beta=True)) == ([101], [103])
    for pinned, sent in [(100, [100]), (99, []), (102, []), (103, [])]:
        lane.terms = lane.terms._replace(version=pinned)
        assert number() == sent


def test_measured_speed_decides_and_other_versions_are_still_tried():
    world = World()
    app = world.app()
    plain, sse3 = world.version(app), world.version(app, "sse3")
    world.lane(app, jobs=1)

    def share_of_plain(**standings):
        known = {{"plain": plain, "sse3": sse3}[name].id: each for name, each in standings.items()}
        return sum(world.versions(host(standings=known)) == [plain] for _ in range(1000)) / 1000

    quick, slow = Standing(MEASURED, 1e-10), Standing(MEASURED, 2e-10)
    assert share_of_plain() == 0
    assert 0.05 < share_of_plain(sse3=slow) < 0.15
    assert 0.97 < share_of_plain(plain=quick, sse3=slow) < 1
    assert share_of_plain(sse3=Standing(quota_change=-3)) == 1


def test_a_new_host_is_judged_by_what_the_version_has_done_on_others():
    world = World()
    app = world.app()
    world.version(app).mean_pfc = 2
    world.lane(app, jobs=1)
    assert world.plan(host()).new[0].offer.pace == 2 / 4e9


def test_a_job_too_large_for_one_version_gets_another():
    world = World()
    app = world.app()
    narrow, wide = world.version(app, "sse3", platform="i686-pc-linux-gnu"), world.version(app)
    world.lane(app, jobs=1, memory="3.5 GB"), world.lane(app, jobs=1, memory="1 GB")
    plan = world.plan(host(facts=profile(platforms=[LINUX, "i686-pc-linux-gnu"])))
    assert {each.job.memory: each.offer.version for each in plan.new} == {
        GB: narrow,
        3.5 * GB: wide,
    }


def test_the_anonymous_platform_uses_the_hosts_fastest_acceptable_program():
    world = World()
    app = world.app(min_version=101)
    world.version(app, number=0, platform="anonymous")
    world.lane(app, jobs=1)
    menu = [
        OwnVersion("app", n, LINUX, "", CPU, 1, 0, flops) for n, flops in [(100, 9e9), (101, 1e9)]
    ]
    facts = profile(platforms=["anonymous"], own_versions=menu)
    assert world.plan(host(facts=facts)).new[0].offer.run.number == 101
    app.manifest = app.manifest.model_copy(update={"homogeneous_version": True})
    assert world.refusal(host(facts=facts)).rule is Rule.NO_VERSION


def test_preferences_choose_apps_resources_cores_and_a_count():
    world = World()
    first, second = world.app("", "cuda", name="first"), world.app("", name="second")
    world.lane(first, jobs=3), world.lane(second, jobs=20)

    def sent(**preferences):
        plan = world.plan(host(preferences=preferences, facts=profile(cards={"nvidia": 1})))
        return Counter(f"{each.offer.run.app} {each.offer.version.resource}" for each in plan.new)

    assert sent(apps=["first"]) == {"first nvidia": 1, "first cpu": 2}
    assert sent(apps=["first"], allow_other_apps=True, never_use=["nvidia"]) == {
        "first cpu": 3,
        "second cpu": 5,
    }
    assert sent(never_use=["cpu"]) == {"first nvidia": 1}
    assert sent(apps=["second"], max_cpus=2) == {"second cpu": 2}
    assert sent(max_jobs=3).total() == 3


def test_a_beta_app_goes_first_to_those_who_allow_it_and_to_nobody_else():
    world = World()
    (
        world.lane(world.app("", name="stable"), jobs=1),
        world.lane(world.app("", name="new", beta=True)),
    )
    assert [each.offer.run.app for each in world.plan(host()).new] == ["stable"]
    assert world.plan(host(preferences={"allow_beta": True})).new[0].offer.run.app == "new"


def test_keywords_attract_and_exclude():
    world = World()
    app = world.app("")
    lanes = {
        keywords: world.lane(app, jobs=1, keywords=keywords)
        for keywords in [(), (1,), (1, 2), (1, 3)]
    }
    choosy = host(preferences={"wanted_keywords": [1, 2], "refused_keywords": [3]})
    assert [each.lane for each in world.plan(choosy).new] == [lanes[1, 2], lanes[1,], lanes[()]]
    choosy.profile.keywords = ([], [1])
    assert [each.lane for each in world.plan(choosy).new] == [lanes[()]]


def test_priority_outranks_a_sticky_file_unless_the_scores_say_otherwise():
    for scores, expected in [({}, 0), ({"sticky_file": 500}, 1)]:
        world = World(scores)
        app = world.app("")
        lanes = [world.lane(app, priority=1), world.lane(app, sticky_file="db"), world.lane(app)]
        assert {each.lane.id for each in world.plan(host(sticky_files={"db"})).new} == {
            lanes[expected].id
        }


def test_gpu_availability_counts_in_deadlines():
    """At 1e11 FLOPS, 1e15 FLOPs take 12,500 s on this host's CPU and 50,000 s on its GPU."""
    world = World()
    app = world.app("mt", "cuda")
    world.lane(app, flops=1e15, deadline=40_000)
    standings = dict.fromkeys(world.catalogue.versions, Standing(MEASURED, 1e-11))
    part_time = host(
        facts=profile(cards={"nvidia": 1}),
        availability=Availability(0.8, 1, 0.25, TB),
        standings=standings,
    )
    part_time.demands = dict.fromkeys([NVIDIA, CPU], Demand(1, 0, busy_for=1000))
    plan = world.plan(part_time)
    assert [each.offer.wall_pace * 1e15 for each in plan.new] == [pytest.approx(12_500)]
    assert plan.refusals[NVIDIA][:5] == (
        Rule.DEADLINE,
        NVIDIA,
        "app",
        pytest.approx(51_000),
        40_000,
    )


def test_the_deadline_counts_what_the_host_holds_whatever_it_claims():
    world = World()
    app = world.app()
    version = world.version(app)
    world.lane(app, flops=4e9 * DAY)
    for held, more in [(0, 3), (2, 1), (3, 0)]:
        claims_idle = host(28 * DAY, facts=profile(cpus=1), tasks=[holding(version, DAY)] * held)
        assert len(world.plan(claims_idle).new) == more


@pytest.mark.parametrize(
    ("limits", "cpu", "nvidia", "amd"),
    [
        ({"cpu_in_progress": 2, "gpu_in_progress": 3}, 16, 6, 3),
        ({"cpu_in_progress_per_host": 2, "gpu_in_progress_per_host": 3}, 2, 3, 3),
        ({"total_in_progress": 5}, 2, 2, 1),
    ],
)
@pytest.mark.parametrize("scope", ["project", "app"])
def test_limits(scope, limits, cpu, nvidia, amd):
    world = World(**limits if scope == "project" else {})
    app = world.app("", "cuda", "opencl_amd", limits=limits if scope == "app" else {})
    world.lane(app)
    sent = world.versions(host(DAY, facts=profile(cards={"nvidia": 2, "amd": 1})))
    assert Counter(version.resource for version in sent) == {CPU: cpu, NVIDIA: nvidia, AMD: amd}


def test_a_limit_or_a_quota_on_one_app_leaves_the_others_free():
    world = World(daily_quota=1)
    limited, other = (
        world.app("", name="a", limits={"total_in_progress": 1}),
        world.app("", name="b"),
    )
    world.lane(limited, priority=1), world.lane(other)
    assert Counter(each.offer.run.app for each in world.plan(host(DAY)).new) == {"a": 1, "b": 8}


def test_the_census_cuts_hosts_into_equal_classes_and_each_prefers_its_own_size():
    assert size_thresholds(range(9, 0, -1), 3) == [4, 7]
    world = World()
    app = world.app("", size_classes=3)
    app.size_thresholds = [4e9, 7e9]
    for size in range(3):
        world.lane(app, jobs=1, size_class=size)
    for speed, share, order in [
        (3.9e9, 1, [0]),
        (4e9, 1, [1, 0, 2]),
        (7e9, 1, [2]),
        (7e9, 0.5, [0]),
    ]:
        plan = world.plan(
            host(facts=profile(cpu_flops=speed), availability=Availability(1, share, 1, TB))
        )
        assert [each.lane.terms.size_class for each in plan.new][: len(order)] == order


def test_a_light_app_keeps_one_task_on_each_host_and_takes_no_core():
    world = World(total_in_progress=8)
    light = world.app(name="light", non_cpu_intensive=True)
    version = world.version(light)
    world.lane(light, flops=1e20), world.lane(world.app(""))
    assert Counter(each.offer.run.cpus for each in world.plan(host()).new) == {1: 8, 0.01: 1}
    assert version not in world.versions(host(tasks=[holding(version)]))


@pytest.mark.parametrize(("duration", "wait", "days"), [(1, 0, 3), (2, 0, 4), (3.5, 1, 10)])
def test_a_retry_on_a_reliable_host_is_due_sooner(duration, wait, days):
    assert retry_deadline(10, 0.3, wait, duration) == days


def test_a_committed_retry_needs_a_host_that_is_reliable_for_that_very_version():
    world = World()
    app = world.app()
    old, new = world.version(app, stage="deprecated"), world.version(app, number=101)
    world.lane(app, jobs=1, committed_version=old.id, needs_reliable=True)
    reliable = Standing(valid_streak=10)
    assert world.versions(host(standings={old.id: reliable})) == [old]
    for standings in ({new.id: reliable}, {old.id: reliable._replace(quota_change=-1)}):
        assert world.refusal(host(standings=standings)).rule is Rule.RELIABLE_ONLY
    opted_out = host(standings={old.id: reliable}, preferences={"never_use": ["cpu"]})
    assert world.refusal(opted_out).rule is Rule.PREFERENCES


@pytest.mark.parametrize(
    ("os_name", "platform", "vendor", "features", "fine"),
    [
        ("Linux Debian", LINUX, "AuthenticAMD", "avx avx2", "linux x86 amd avx2"),
        ("Linux Debian", LINUX, "AuthenticAMD", "avx2 avx512f", "linux x86 amd avx512f"),
        (
            "Microsoft Windows 11",
            "windows_x86_64",
            "GenuineIntel",
            "avx2",
            "windows x86 intel avx2",
        ),
        ("Darwin", "arm64-apple-darwin", "Apple", "", "macos arm apple base"),
        ("Android", "aarch64-android-linux-gnu", "ARM", "asimd", "android arm other base"),
        ("Linux", "riscv64-unknown-linux-gnu", "", "", "linux riscv64 other base"),
    ],
)
def test_host_classes_know_todays_cpus(os_name, platform, vendor, features, fine):
    facts = profile(
        os_name=os_name,
        platforms=[platform],
        cpu_vendor=vendor,
        cpu_model="",
        cpu_features=features,
    )
    assert (host_class(facts, "fine"), host_class(facts, "coarse")) == (
        fine,
        " ".join(fine.split()[:2]),
    )


def test_an_absurd_benchmark_is_not_believed():
    policy = World().policy
    believed = [policy.core_flops(profile(cpu_flops=flops)) for flops in (5e9, 9e10, 1e18, 0)]
    assert believed == [5e9, 2e10, 3.3e9, 3.3e9]


@given(
    st.dictionaries(st.integers(1, 12), st.integers(1, 3), min_size=1, max_size=4),
    st.integers(1, 32),
)
def test_packing_fills_as_many_cores_as_any_mix_could(available, cores):
    best = {0}
    for width in Counter(available).elements():
        best |= {total + width for total in best if total + width <= cores}
    idle = cores
    while pieces := [Piece(width, n, 0) for width, n in available.items() if n and width <= idle]:
        width = pieces[first_to_pack(pieces, idle)].cores
        available[width] -= 1
        idle -= width
    assert cores - idle == max(best)


@pytest.mark.parametrize("order", list(permutations([(14, 2), (9, 4)])))
def test_a_host_gets_the_mix_that_fills_it(order):
    world = World()
    app = world.app("")
    for cpus, jobs in order:
        world.lane(app, jobs=jobs, cpus=cpus)
    assert sorted(each.offer.devices for each in world.plan(host(facts=profile(cpus=32))).new) == [
        9,
        9,
        14,
    ]


class ChargingStock(PaperStock):
    def __init__(self, shares):
        super().__init__()
        self.charge = lambda lane, *work: shares.charge(lane.share.batch_id, *work)


def shares_of_time(world, calls=1000):
    board, time = world.board(), Counter()
    for _ in range(calls):
        for each in world.plan(host(), ChargingStock(world.shares), board).new:
            time[each.lane.id] += (
                each.job.flops * each.offer.pace * each.offer.devices * each.lane.share.time_ratio
            )
    return [time[lane.id] / time.total() for lane in world.lanes]


@pytest.mark.parametrize("second", [{}, {"flops": 1e12}, {"flops": 2e14}, {"cpus": 4}])
def test_batches_get_time_by_weight_whatever_their_jobs(second):
    world = World()
    app = world.app("")
    world.lane(app, weight=3), world.lane(app, **second)
    assert shares_of_time(world) == pytest.approx([0.75, 0.25], rel=0.05)


def test_time_is_shared_among_submitters_then_apps_then_batches():
    world = World()
    heavy, light = world.app("", weight=3), world.app("")
    world.lane(heavy), world.lane(heavy), world.lane(light)
    world.lane(light, owner=2, owner_weight=4)
    assert shares_of_time(world) == pytest.approx([0.075, 0.075, 0.05, 0.8], rel=0.05)


def test_a_late_batch_is_owed_nothing_and_a_wrong_estimate_buys_nothing():
    world = World()
    app = world.app("")
    world.lane(app)
    shares_of_time(world)
    late = world.lane(app)
    late.share = late.share._replace(time_ratio=10)
    assert shares_of_time(world) == pytest.approx([0.5, 0.5], rel=0.05)


@pytest.mark.parametrize("rule", Rule)
def test_every_rule_has_words_for_the_volunteer_and_the_admin(rule):
    refusal = Refusal(rule, CPU, "app", 2, 1, "{detail}")
    assert str(refusal).endswith(".")
    assert refusal.rule.remedy.endswith(".")


CLASSES = [
    PlanClassSpec.model_construct(name=""),
    PlanClassSpec(name="wide", min_ncpus=4, max_threads=6),
    PlanClassSpec(name="vector", cpu_feature=["avx2"]),
    PlanClassSpec(name="green", gpu_type="nvidia", min_gpu_ram_mb=8000, ngpus=0.5),
    PlanClassSpec(name="red", gpu_type="amd", avg_ncpus=2),
]


def random_limits(random):
    names = ["cpu_in_progress", "gpu_in_progress", "total_in_progress"]
    names += ["cpu_in_progress_per_host", "gpu_in_progress_per_host"]
    return {name: random.choice([0, 0, 0, 1, 3, 12]) for name in names}


def random_world(random):
    world = World(daily_quota=random.choice([0, 2, 50]), **random_limits(random))
    for name in "ab":
        classes = random.sample(CLASSES, random.randint(1, 5))
        app = world.app(
            *classes, name=name, beta=random.random() < 0.2, limits=random_limits(random)
        )
        for _ in range(random.randint(1, 4)):
            world.lane(
                app,
                jobs=random.choice([1, 5, 500]),
                flops=10 ** random.uniform(12, 15.5),
                memory=random.choice([1, 6, 20]) * GB,
                disk=random.choice([1, 9]) * GB,
                keywords=random.choice([(), (), (7,)]),
                cpus=random.choice([None, None, 3]),
                gpus=random.choice([None, None, None, 0, 2]),
                host=random.choice([None, None, None, 1, 2]),
            )
    return world


def random_host(random):
    cards = {name: random.randint(1, 3) for name in ("nvidia", "amd") if random.random() < 0.5}
    features, memory = random.choice(["avx2", "sse2"]), random.choice([4, 32]) * GB
    facts = profile(
        random.choice([1, 2, 8, 32]), cards, cpu_features=features, usable_memory=memory
    )
    for gpu in facts.gpus:
        gpu.memory = random.choice([4, 12]) * GB
    preferences = {
        "apps": random.choice([[], [], ["a"]]),
        "allow_beta": random.random() < 0.5,
        "never_use": random.choice([[], [], ["cpu"], ["nvidia"]]),
        "max_cpus": random.choice([0, 0, 2]),
        "max_jobs": random.choice([0, 0, 4]),
        "refused_keywords": random.choice([[], [7]]),
    }
    time = Availability(
        1, random.uniform(0.1, 1), random.uniform(0.1, 1), random.choice([20, 900]) * GB
    )
    return host(
        random.choice([0, 1, DAY]), random.choice([None, 0]), preferences, facts, availability=time
    )


def check_limits(limits, caller, tasks):
    assert len(tasks) <= (limits.total_in_progress or len(tasks))
    for resource, count in Counter(each.offer.version.resource for each in tasks).items():
        kind = "cpu" if resource is CPU else "gpu"
        assert count <= (getattr(limits, f"{kind}_in_progress") * caller.devices(resource) or count)
        assert count <= (getattr(limits, f"{kind}_in_progress_per_host") or count)


def check_task(caller, lane, job, offer):
    facts, preferences, terms, use = caller.profile, caller.preferences, lane.terms, offer.use
    assert offer.run.app in (preferences.apps or "ab")
    assert preferences.allow_beta or not offer.app.manifest.beta
    assert offer.version.resource not in preferences.never_use
    assert not set(terms.keywords) & set(preferences.refused_keywords)
    assert terms.host in (None, caller.id)
    assert terms.cpus in (None, use.cpus)
    assert terms.gpus in (None, use.gpus)
    assert use.cpus <= min(facts.usable_cpus, preferences.max_cpus or 99)
    assert job.memory <= facts.usable_memory
    match offer.version.plan_class.spec.name:
        case "wide":
            assert caller.devices(CPU) >= 4
        case "vector":
            assert facts.cpu_features == "avx2"
        case "green":
            assert (facts.gpu(NVIDIA).memory, use.gpus <= facts.gpu(NVIDIA).count) == (
                12 * GB,
                True,
            )
        case "red":
            assert use.gpus <= facts.gpu(AMD).count


@pytest.mark.parametrize("seed", range(10))
def test_no_run_of_replies_breaks_a_limit_a_preference_or_a_plan_class(seed):
    random, total = Random(seed), 0
    for _ in range(30):
        world = random_world(random)
        for caller in [random_host(random) for _ in range(5)]:
            held = []
            for _ in range(3):
                plan = world.plan(caller)
                assert sum(each.job.disk for each in plan.new) <= caller.availability.usable_disk
                wants_work = any(d.seconds or d.idle_devices for d in caller.demands.values())
                assert bool(plan.new or plan.refusals) == wants_work
                for lane, job, _, offer, *_ in plan.new:
                    check_task(caller, lane, job, offer)
                    use = offer.use.cpus, offer.use.gpus, job.flops * offer.pace
                    caller.tasks.append(
                        Running(TaskKey(1, 0), offer.version.id, 0, 0, *use, "open")
                    )
                held += plan.new
            total += len(held)

            check_limits(world.policy.limits, caller, held)
            for app in world.catalogue.apps.values():
                check_limits(
                    app.manifest.limits, caller, [each for each in held if each.offer.app is app]
                )
            assert len(held) <= (caller.preferences.max_jobs or len(held))
            for version_id, count in Counter(each.offer.version.id for each in held).items():
                devices = caller.devices(world.catalogue.versions[version_id].resource)
                assert count <= (world.policy.limits.daily_quota * devices or count)
            for resource in caller.demands:
                own = [each for each in held if each.offer.version.resource is resource]
                work = sum(
                    each.job.flops * each.offer.wall_pace * each.offer.devices for each in own
                )
                assert work <= 3 * DAY * caller.devices(resource) * 1.0001
    assert total > 50


@pytest.mark.parametrize("earlier", [{"host": 1}, {"priority": 5}])
def test_a_batch_that_did_not_compete_skews_no_later_share(earlier):
    world = World()
    app = world.app("")
    world.lane(app)
    shares_of_time(world)
    other = world.lane(app, **earlier)
    shares_of_time(world, calls=1 if "host" in earlier else 500)
    world.lanes.remove(other)
    world.lane(app)
    assert shares_of_time(world, calls=200) == pytest.approx([0.5, 0.5], rel=0.05)


def test_a_batch_that_packs_badly_still_gets_its_share():
    world = World()
    app = world.app("")
    world.lane(app, cpus=3, weight=3), world.lane(app, cpus=4)
    assert shares_of_time(world) == pytest.approx([0.75, 0.25], rel=0.05)


def test_a_lane_that_is_reloaded_during_a_call_goes_on_serving_it():
    world = World()
    lane = world.lane(world.app(""))
    board, stock = world.board(), PaperStock()
    stock.charge = lambda *_: board.replace([lane.id], [replace(lane)])
    assert len(world.plan(host(28 * DAY), stock, board).new) == 256


def test_a_jobs_own_cores_cannot_stretch_a_class_past_the_hosts_memory():
    world = World()
    world.lane(world.app(PlanClassSpec(name="x", max_threads=8, mem_usage_per_cpu_mb=2048)), cpus=8)
    assert world.refusal(host(facts=profile(usable_memory=4 * GB)))[:5] == (
        Rule.MEMORY,
        CPU,
        "app",
        16 * GB,
        4 * GB,
    )
