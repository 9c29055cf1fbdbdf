"""CPU-bound work leaves the GPUs."""

import heapq
from collections import Counter

import pytest

from minga.protocol.resources import Resource
from minga.simulation.messages import Finished
from minga.units import DAY
from tests.support.learning import run_round, taking
from tests.support.processes import Commands
from tests.support.server import LINUX

BOTH = [f"1.0/{LINUX}", f"1.0/{LINUX}__cuda"]
NVIDIA = {Resource.NVIDIA: 1}
SPEED_UPS = {"suited": 20, "bound": 1.1}


@pytest.fixture
def server(start_server):
    server = start_server(gpu_in_progress=10)
    server.add_app(BOTH)
    server.sql("UPDATE apps SET versions_changed_at = '2000-01-01'")
    return server


def compute_for(server, clients, until):
    """Each device runs its tasks in turn, busy-waits, and refills its buffer when one ends."""
    sent, events, free_at = Counter(), [], Counter()

    def call(client, now):
        held = Counter(task.resource for task in client.held.values())
        idle = {"cpu": max(0, 2 - held[Resource.CPU]), "nvidia": int(not held[Resource.NVIDIA])}
        low = {name: count for name, count in idle.items() if held[Resource(name)] < 4}
        for task in client.call(0.1 * DAY, **low).tasks:
            batch, on_gpu = task.name.split("-")[0], task.resource is not Resource.CPU
            sent[batch, on_gpu] += 1
            takes = 1e13 / client.machine.cpu_flops / (SPEED_UPS[batch] if on_gpu else 1)
            device = client.host_id, on_gpu
            free_at[device] = max(now, free_at[device]) + takes / (1 if on_gpu else 2)
            heapq.heappush(events, (free_at[device], task.name, takes, client))

    for client in clients:
        call(client, 0)
    while events and not until():
        server.age_tasks(DAY / 4)
        for _ in range(4):
            now, name, takes, client = heapq.heappop(events)
            stderr = b"minga: GPU utilisation 0.970" * name.startswith("suited")
            client.finish(
                Finished(client.held[name], elapsed_time=takes, stderr=stderr), {"out": b"1"}
            )
            call(client, now)
        server.run("credit")
    return sent


def verdicts(server):
    return {each.label: each.verdict for each in server.project.efficiency_report().batches}


def test_of_two_busy_waiting_batches_the_one_that_gains_nothing_moves_to_cpus(server):
    for name in SPEED_UPS:
        server.submit(2000, name, prefix=f"{name}-")
    clients = [server.client(gpus=NVIDIA, cpu_flops=speed * 1e9, cpus=3) for speed in (2, 3, 4, 6)]
    sent = compute_for(
        server, clients, lambda: verdicts(server) == {"suited": "gpu", "bound": "cpu"}
    )
    assert verdicts(server) == {"suited": "gpu", "bound": "cpu"}
    assert 0 < sent["bound", True] <= 30

    newcomer = server.client(gpus=NVIDIA)
    assert {task.name[:6] for task in newcomer.call(DAY, nvidia=1).tasks} == {"suited"}
    suited, bound = server.project.efficiency_report().batches
    assert (suited.speed_up, bound.speed_up) == pytest.approx((20, 1.1), rel=0.1)
    assert (suited.gpu_use, suited.gpu_use_is) == (pytest.approx(0.97), "measured")
    assert (bound.gpu_use < 0.2, bound.gpu_use_is, bound.gpu_tasks_cpu_use) == (True, "inferred", 1)
    assert 0 < server.project.efficiency_report().days[0].cpu_bound_share < 1
    assert "1.1x" in Commands(server.folder.root)("report", "efficiency")

    server.project.batch("suited").cancel(), server.project.batch("bound").cancel()
    later = server.submit(5, "later", label="bound")
    card = server.client(gpus=NVIDIA)
    assert "gain little from a GPU" in card.call(nvidia=1).messages[0]
    assert [task.resource for task in card.call(cpu=1, nvidia=1).tasks] == [Resource.CPU]

    later.set(resource="gpu")
    assert [task.resource for task in card.call(cpu=1, nvidia=1).tasks] == [Resource.NVIDIA]
    later.set(resource="auto")
    assert not card.call(nvidia=1).tasks
    server.add_app([f"1.1/{LINUX}__cuda"])
    assert card.call(nvidia=1).tasks


def test_a_card_that_lets_its_cpu_rest_needs_no_trial_on_cpus(server):
    server.submit(9)
    laptop = server.client(server.admin.weak_key, gpus={Resource.NVIDIA: 3}, cpus=4)
    run_round(server, [laptop], taking(100, cpu_time=10), nvidia=3)
    [shown] = server.project.efficiency_report().batches
    assert (shown.verdict, shown.gpu_use, shown.cpu_tasks) == ("gpu", pytest.approx(0.9), 0)


def test_one_volunteers_unconfirmed_results_move_nothing_and_absent_cpus_stall_nothing(server):
    server.submit(90)
    laptop = server.client(server.admin.weak_key, cpus=4, gpus={Resource.NVIDIA: 3})
    run_round(server, [laptop], taking(100), tasks=3)
    run_round(server, [server.client(gpus={Resource.NVIDIA: 10}, cpus=16)], taking(900), nvidia=10)
    assert verdicts(server) == {"b": None}

    run_round(server, [laptop], taking(100), nvidia=3)
    assert verdicts(server) == {"b": "cpu"} and not laptop.call(nvidia=1).tasks
    server.sql("UPDATE batches SET begun_at = '2000-01-01'")
    server.sql("UPDATE jobs SET ended_at = '2000-01-02' WHERE state = 'done'"), server.run("feeder")
    assert laptop.call(nvidia=1).tasks
