"""The dispatch rules, with no database."""

from collections import Counter
from dataclasses import replace

import pytest

from minga.apps.host_classes import host_class
from minga.apps.plan_classes.spec import PlanClassSpec
from minga.db.states import JobState
from minga.dispatch.census import size_thresholds
from minga.dispatch.host import Running, Standing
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


@pytest.mark.parametrize("rule", Rule)
def test_every_rule_has_words_for_the_volunteer_and_the_admin(rule):
    refusal = Refusal(rule, CPU, "app", 2, 1, "{detail}")
    assert str(refusal).endswith(".")
    assert refusal.rule.remedy.endswith(".")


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
