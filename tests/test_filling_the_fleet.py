from collections import Counter

import pytest

from minga.protocol.resources import Resource
from minga.simulation.client import SimulatedClient
from minga.simulation.messages import Finished, Machine
from minga.units import DAY
from tests.support.server import LINUX

BUFFER = 0.6 * DAY
MIXES = {
    "cores and cards": (
        {"one": (48, {"cpus": 1}), "gpu": (8, {"cpus": 2, "gpus": 1})},
        {"one": 24, "gpu": 4},
    ),
    "threads": ({"wide": (2, {"cpus": 14}), "less": (4, {"cpus": 9})}, {"wide": 1, "less": 2}),
}
CORES = {"one": 1, "gpu": 2, "wide": 14, "less": 9}


def mix(client):
    return Counter(name.partition("_")[0].rstrip("0123456789") for name in client.held)


def ask(client, buffer):
    """As the stock client does: for its idle devices, and for seconds to fill each one's buffer."""
    cores = 32 - sum(CORES[kind] * count for kind, count in mix(client).items())
    cards = 4 - sum(task.resource is Resource.NVIDIA for task in client.held.values())
    return client.call(buffer * 32, cpu=max(0, cores), nvidia=max(0, cards))


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("arrival", ["idle only", "called in before", "first contact after"])
@pytest.mark.parametrize("name", MIXES)
def test_two_hosts_get_the_same_full_mix(start_server, name, arrival, order):
    batches, expected = MIXES[name]
    server = start_server()
    server.add_app([f"1.0/{LINUX}", f"1.0/{LINUX}__cuda"], "quorum = 1")
    machine = Machine(cpus=32, gpus={Resource.NVIDIA: 4} if "gpu" in batches else {})
    clients = [SimulatedClient(server.url, server.new_key(), machine) for _ in range(2)]
    if arrival == "called in before":
        for client in clients:
            ask(client, BUFFER)
    for batch in order(list(batches)):
        server.submit(batches[batch][0], batch=batch, prefix=batch, **batches[batch][1])
    if arrival == "first contact after":
        for client in clients:
            client.call(1, cpu=0, nvidia=0)

    for client in clients:
        ask(client, 0 if arrival == "idle only" else BUFFER)

    assert [mix(client) for client in clients] == [expected] * 2


def test_jobs_are_kept_only_for_idle_hosts_that_can_take_them_and_only_for_a_while(server):
    greedy, idle = server.client(cpus=2), server.client(cpus=4)
    idle.call(DAY, cpu=4)
    server.client(cpus=64, platform="windows_x86_64").call(DAY, cpu=64)
    server.add_app(toml="quorum = 1")
    server.submit(10)
    assert len(greedy.call(DAY, cpu=2).tasks) == 6
    reply = greedy.call(DAY, cpu=0)
    assert (reply.tasks, reply["next_rpc_delay"]) == ([], "900")
    assert "kept for computers that have nothing to do" in reply.messages[0]
    server.sql("UPDATE idle_hosts SET expected_until = now()")
    assert len(greedy.call(DAY, cpu=0).tasks) == 4


def test_weights_share_time_even_when_one_batch_understates_its_jobs(server):
    server.add_app(toml="quorum = 1")
    real_seconds = {"long": 5000, "short": 500}
    for batch in real_seconds:
        server.submit(1500, batch=batch, prefix=batch, flops=4e12)
    server.project.set("batch", "long", {"weight": 3})
    client, time = server.client(cpus=4), Counter()
    for turn in range(150):
        for task in client.call(cpu=4).tasks:
            batch = "long" if task.name.startswith("long") else "short"
            time[batch] += real_seconds[batch]
            client.finish(Finished(task, elapsed_time=real_seconds[batch]), {"out": b""})
        if turn % 10 == 3:
            server.age_tasks(DAY // 10), client.call(), server.run("credit", "feeder")
    assert time["long"] / time.total() == pytest.approx(0.75, rel=0.05)
