"""What holds for every plan, on random hosts, apps and lanes."""

from collections import Counter
from random import Random

import pytest

from minga.apps.plan_classes.spec import PlanClassSpec
from minga.dispatch.host import Running
from minga.protocol.names import TaskKey
from minga.protocol.request import Availability
from minga.protocol.resources import Resource
from minga.units import DAY, GB
from tests.support.planning import World, host, profile

CPU, NVIDIA, AMD = Resource.CPU, Resource.NVIDIA, Resource.AMD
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
