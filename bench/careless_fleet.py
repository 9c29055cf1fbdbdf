"""Simulated hosts that fail tasks, give wrong answers, lose replies and repeat calls."""

import random
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from minga.errors import MingaError
from minga.protocol.names import TaskKey, parse_task_name
from minga.simulation.client import SimulatedClient, create_account
from minga.simulation.messages import Finished, Machine, Task, md5_of

LARGE_EVERY = 25
"""One job in this many has an output too large to be kept in the database."""


def answer(job: int) -> bytes:
    return b"%8d" % job * (1 if job % LARGE_EVERY else 3000)


def _key(name: str) -> TaskKey:
    key = parse_task_name(name)
    assert key
    return key


class CarelessFleet:
    """A job's argument is its number. Only its first two tasks go wrong, so every job can end."""

    def __init__(self, url: str, hosts: int, cpus: int, seed: int) -> None:
        keys = [create_account(url, "v", f"v{n}@example.org") for n in range(hosts // 2)]
        self._clients = [SimulatedClient(url, key, Machine(cpus=cpus)) for key in keys * 2]
        for client in self._clients:
            client.call()
        self._seed, self._stop = seed, threading.Event()
        self.sent_to: dict[TaskKey, set[int]] = defaultdict(set)
        self.reported: dict[TaskKey, int] = {}
        """The exit status of each report that was acknowledged."""
        self.uploaded: dict[TaskKey, str] = {}
        """The MD5 of each upload that was acknowledged."""

    @contextmanager
    def working(self) -> Iterator[None]:
        with ThreadPoolExecutor(len(self._clients)) as pool:
            hosts = [pool.submit(self._work, client) for client in self._clients]
            try:
                yield
            finally:
                self._stop.set()
        for host in hosts:
            host.result()

    def _work(self, client: SimulatedClient) -> None:
        chance = random.Random(f"{self._seed} {client.host_id}")
        while not self._stop.is_set():
            for task in list(client.held.values()):
                with self._pausing_after_a_failure():
                    self._finish(client, task)
            with self._pausing_after_a_failure():
                self._call(client, chance)

    @contextmanager
    def _pausing_after_a_failure(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError, MingaError:
            self._stop.wait(0.1)

    def _finish(self, client: SimulatedClient, task: Task) -> None:
        key = _key(task.name)
        luck = random.Random(f"{self._seed} {key}").random() if key.attempt < 2 else 1
        if luck < 0.02:
            client.finish(Finished(task, exit_status=1, state=3), {})
            return
        output = answer(int(task.command_line.split()[0])) if luck > 0.05 else task.name.encode()
        client.finish(Finished(task), {"out": output})
        self.uploaded[key] = md5_of(output)

    def _call(self, client: SimulatedClient, chance: random.Random) -> None:
        request = client.request(cpu=max(0, client.machine.cpus - len(client.held)))
        for _ in range(chance.choice([1, 1, 1, 2])):
            reply = client.send(request)
            for name in reply.acknowledged:
                self.reported[_key(name)] = client.finished[name].exit_status
            for task in reply.tasks:
                self.sent_to[_key(task.name)].add(client.host_id)
        if chance.random() > 0.1:
            client.accept(reply)
        if not reply.tasks:
            self._stop.wait(0.2)
