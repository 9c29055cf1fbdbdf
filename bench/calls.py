"""Times every call of the API once, on the project that `large_project` makes."""

import json
import re
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256

import httpx

from bench.large_project import BATCHES, PLATFORM
from bench.serving import Served

MAX_SECONDS = 1.0
READS = """
    status status?batch=batch-1 batch/id?batch=batch-1 batches jobs?batch=batch-1
    results?batch=batch-1 reopened?batch=batch-1 job?name=batch-1/job2 failures?batch=batch-1
    why/job?name=batch-1/job{waiting_job} why/batch?batch=batch-1 why/host/77 apps/load
    apps/load/backlog versions key plan-classes submitters tokens reports/usage
    reports/usage?batch=batch-1 reports/efficiency reports/memory reports/estimates reports/time
    reports/versions reports/credit alarms alarms/secret metrics hosts recalls duties teams/1/name
"""
_SOMEONE = "v78@example.org"


class Calls:
    def __init__(self, served: Served, hosts: int) -> None:
        self.served, self.hosts = served, hosts
        self.seconds: dict[str, float] = {}
        token = {"authorization": f"Bearer {served.folder.admin_token.read_text().strip()}"}
        url = f"{served.folder.settings.url}api/"
        self._api = httpx.Client(base_url=url, headers=token, trust_env=False, timeout=600)

    @contextmanager
    def _timed(self, what: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[what] = time.perf_counter() - started
        print(f"{what[:70]:72}{self.seconds[what]:7.2f} s", flush=True)

    def _call(self, line: str, body: object = None, content: bytes | None = None) -> httpx.Response:
        """Words after the method and the address are a remark."""
        method, address, *_ = line.split()
        with self._timed(line):
            reply = self._api.request(method, address, json=body, content=content)
        if reply.is_error:
            raise SystemExit(f"{line}: {reply.text}")
        return reply

    def read(self) -> None:
        for address in READS.format(waiting_job=6 * self.hosts).split():
            self._call(f"GET {address}")

    def write(self) -> None:
        for count in (1, 1000):
            self._send_and_fetch(count)
        self._steer()
        self._administer()

    def _send_and_fetch(self, count: int) -> None:
        contents = [f"{count} {n}".encode().ljust(1024) for n in range(count)]
        digests = {f"{count}-{n}": sha256(each).hexdigest() for n, each in enumerate(contents)}
        first, many = digests[f"{count}-0"], f"({count:,})"
        self._call(f"POST files/missing {many}", list(digests.values()))
        self._call(f"POST files {many}", [b64encode(each).decode() for each in contents])
        large = bytes(1024 * count)
        self._call(f"PUT files/{sha256(large).hexdigest()} {many}", content=large)
        self._call(f"PUT staged {many}", digests)
        self._call(f"POST staged/digests?app=load {many}", {"names": [*digests], "kept": []})
        self._call(f"DELETE staged?name={count}-0")
        lines = "".join(json.dumps({"name": name}) + "\n" for name in digests)
        self._call(f"POST apps/load/jobs?batch=more {many}", content=lines.encode())
        done = [job for job in range(2, 2 * count + 2) if job % 100 != 1][:count]
        self.served.execute(
            f"INSERT INTO outputs SELECT unnest(ARRAY{done}), 0, 0, id FROM files "
            f"WHERE sha256 = '{first}' ON CONFLICT DO NOTHING"
        )
        self._call("GET outputs/2/0")
        self._call(f"POST outputs {many}", [f"{job}/0" for job in done])

    def _steer(self) -> None:
        for subject, changes in {
            "batch?name=batch-1": {"weight": 3},
            f"job?name=batch-1/job{6 * self.hosts - 1}": {"priority": 2},
            "app?name=load": {"weight": 3},
            "host?name=78": {"venue": "work"},
            f"volunteer?name={_SOMEONE}": {"team": "Andes"},
            f"preferences?name={_SOMEONE}": {"max_cpus": 4},
            "scores": {},
        }.items():
            self._call(f"PATCH settings/{subject}", changes)
        self._call("PUT paused?batch=batch-1", False)
        self._call(f"POST trickles?task=job_j{5 * self.hosts - 2}_0", "Hello")
        self._call("POST retry?batch=batch-9", {})
        self._call(f"POST cancel?batch=batch-{BATCHES - 1}")
        self._call("POST retire?batch=batch-10")

    def _administer(self) -> None:
        self._call("PUT submitters", {"email": _SOMEONE, "apps": ["load"]})
        token = self._call("POST tokens", {"holder": _SOMEONE}).json()
        self._call(f"DELETE tokens/{token['id']}")
        self._call(f"POST password-links?email={_SOMEONE}")
        self._call(f"DELETE submitters?email={_SOMEONE}")
        self._call("PUT hosts/78/trusted", False)
        self._call("POST hosts/78/reset")
        self._call("POST recalls?kind=host&name=78")
        self._call(f"DELETE recalls/{self.served.project.recalls()[-1].id}")
        self._call("POST plan-classes", [{"name": f"class{n}"} for n in range(100)])
        self._call("PUT maintenance?message=Soon")
        # These two need signatures, so the SDK makes them.
        with self._timed("POST apps"):
            self.served.add_app("other", [PLATFORM])
        with self._timed("PUT key"):
            self.served.project.rotate_key(self.served.folder.signing_key)
        self._call("PUT apps/other/stage?version=1.0", "beta")

    def misses(self) -> list[str]:
        """The calls that were too slow, and those of the API's that were not made."""
        missed = [line for line, seconds in self.seconds.items() if seconds > MAX_SECONDS]
        for path, methods in self._api.get("openapi.json").json()["paths"].items():
            address = re.sub(r"\{\w+\}", "[^? ]+", path.removeprefix("/api/"))
            missed += [
                f"{method} {path} was not timed"
                for method in map(str.upper, methods)
                if not any(re.match(f"{method} {address}([? ]|$)", line) for line in self.seconds)
            ]
        return missed
