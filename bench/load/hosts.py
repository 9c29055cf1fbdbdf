"""A simulated host: the requests that it writes, and what it keeps from the replies."""

import hashlib
import re
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlencode

from bench.load.connection import LoadError, http
from bench.load.templates import (
    COPROC_TYPES,
    COPROCS,
    CPUS,
    HEAD,
    HOST_FLOPS,
    LINUX,
    OUTPUT_INFO,
    RESULT,
    WINDOWS,
    output_of,
)

RESOURCES = [["cpu"]] * 7 + [["cpu", "nvidia"]] * 2 + [["cpu", "nvidia", "amd"]]
"""Hosts take these in turn."""


def blocks(xml: str, tag: str) -> list[str]:
    return [part.partition(f"</{tag}>")[0] for part in xml.split(f"<{tag}>")[1:]]


def value(xml: str, tag: str) -> str:
    start = xml.find(f"<{tag}>")
    if start < 0:
        return ""
    start += len(tag) + 2
    return xml[start : xml.find("</", start)].strip()


def wire(text: str) -> bytes:
    return text.encode("latin-1")


class Version(NamedTuple):
    app: str
    number: int
    plan_class: str
    resource: str
    flops: float


class Output(NamedTuple):
    name: str
    url: str
    max_nbytes: str
    signature: str


class Job(NamedTuple):
    name: str
    version: int  # Index into Host.versions.
    seconds: float
    outputs: list[Output]


@dataclass(slots=True)
class Host:
    index: int
    authenticator: str
    cpid: str
    resources: list[str]
    hostid: int = 0
    seqno: int = 0
    user_cpid: str = ""
    code_sign_key: str = ""
    versions: list[Version] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    job_seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Host:
        host = cls(**saved)
        host.versions = [Version(*version) for version in host.versions]
        host.jobs = [Job(n, v, s, [Output(*o) for o in outs]) for n, v, s, outs in host.jobs]
        return host

    def work_request(self, wanted: int) -> dict[str, tuple[float, int]]:
        """Spread the wanted jobs over the resources, as (seconds, idle instances) each.

        Clients ask for time, not for a count, so the count is converted with the
        run-time estimate of the last job received for that resource.
        """
        request = {}
        for position, resource in enumerate(self.resources):
            turn = (position + self.seqno + self.index) % len(self.resources)
            count = len(range(turn, wanted, len(self.resources)))
            seconds = max(1.0, (count - 0.5) * self.job_seconds.get(resource, 0.0))
            idle = min(count, CPUS if resource == "cpu" else 1)
            request[resource] = (seconds, idle) if count else (0.0, 0)
        return request

    def request(self, done: int, wanted: int) -> bytes:
        """Report the first `done` jobs, list the others, and ask for `wanted` more."""
        platform, os_name, os_version = WINDOWS if self.index % 3 else LINUX
        asked = self.work_request(wanted)
        cpu_seconds, idle_cpus = asked["cpu"]
        gpus = self.resources[1:]
        key = f"<code_sign_key>\n{self.code_sign_key}\n</code_sign_key>\n"
        out = [
            HEAD
            % (
                *(wire(self.authenticator), self.hostid, self.seqno),
                *(cpu_seconds, cpu_seconds, idle_cpus, platform),
                *(wire(key) if self.code_sign_key else b"", wire(self.user_cpid), time.time()),
                *(self.index, wire(self.cpid), os_name, os_version, len(gpus)),
            )
        ]
        if gpus:
            out.append(b"<coprocs>\n%s</coprocs>\n" % b"".join(COPROCS[g] % asked[g] for g in gpus))
        plans = [
            wire(f"    <plan_class>{v.plan_class}</plan_class>\n" if v.plan_class else "")
            for v in self.versions
        ]
        for job in self.jobs[:done]:
            number = self.versions[job.version].number
            files = b"".join(
                OUTPUT_INFO
                % (wire(o.name), wire(o.max_nbytes), output_of(job.name)[0], wire(o.url))
                for o in job.outputs
            )
            times = (job.seconds * 0.98, job.seconds)
            out.append(
                RESULT
                % (wire(job.name), *times, platform, number, plans[job.version], number, files)
            )
        out.append(b"<app_versions>\n")
        for version, plan in zip(self.versions, plans, strict=True):
            out.append(
                b"<app_version>\n    <app_name>%s</app_name>\n    <version_num>%d</version_num>\n"
                b"    <platform>%s</platform>\n    <avg_ncpus>1.000000</avg_ncpus>\n"
                b"    <flops>%f</flops>\n%s"
                % (wire(version.app), version.number, platform, version.flops, plan)
            )
            if version.resource != "cpu":
                out.append(
                    b"    <coproc>\n        <type>%s</type>\n        <count>1.000000</count>\n"
                    b"    </coproc>\n" % COPROC_TYPES[version.resource]
                )
            out.append(b"</app_version>\n")
        out.append(b"</app_versions>\n<other_results>\n")
        out.extend(
            b"    <other_result>\n        <name>%s</name>\n        <app_version>%d</app_version>\n"
            b"%s    </other_result>\n" % (wire(job.name), job.version, plans[job.version])
            for job in self.jobs[done:]
        )
        out.append(b"</other_results>\n</scheduler_request>\n")
        return b"".join(out)

    def accept(self, reply: str) -> tuple[list[Job], int]:
        """Apply a scheduler reply. Return the new jobs and how many reports were acknowledged."""
        self.seqno += 1
        if hostid := value(reply, "hostid"):  # Like the client: any <hostid> restarts the count.
            self.hostid, self.seqno = int(hostid), 0
        self.user_cpid = value(reply, "cross_project_id") or self.user_cpid
        self.code_sign_key = value(reply, "code_sign_key") or self.code_sign_key

        acked = {value(block, "name") for block in blocks(reply, "result_ack")}
        held = len(self.jobs)
        self.jobs = [job for job in self.jobs if job.name not in acked]
        acks = held - len(self.jobs)

        known = {version[:3]: index for index, version in enumerate(self.versions)}
        for block in blocks(reply, "app_version"):
            kind = value(block, "type")
            version = Version(
                value(block, "app_name"),
                int(value(block, "version_num")),
                value(block, "plan_class"),
                {"CUDA": "nvidia", "NVIDIA": "nvidia", "ATI": "amd"}.get(kind, "cpu"),
                float(value(block, "flops") or 0) or HOST_FLOPS,
            )
            index = known.setdefault(version[:3], len(self.versions))
            self.versions[index : index + 1] = [version]
        workunits = {value(block, "name"): block for block in blocks(reply, "workunit")}
        files = {value(block, "name"): block for block in blocks(reply, "file_info")}

        jobs = []
        for block in blocks(reply, "result"):
            workunit = workunits[value(block, "wu_name")]
            number = int(value(block, "version_num"))
            index = known[value(workunit, "app_name"), number, value(block, "plan_class")]
            seconds = float(value(workunit, "rsc_fpops_est")) / self.versions[index].flops
            self.job_seconds[self.versions[index].resource] = seconds
            outputs = [
                Output(
                    name,
                    value(files[name], "upload_url") or value(files[name], "url"),
                    value(files[name], "max_nbytes"),
                    value(files[name], "xml_signature"),
                )
                for name in blocks(block, "file_name")
            ]
            jobs.append(Job(value(block, "name"), index, seconds, outputs))
        return jobs, acks


async def find_scheduler(master_url: str) -> str:
    page = (await http(master_url)).decode("latin-1")
    match = re.search(r'<scheduler>\s*([^<\s]+)|rel="boinc_scheduler"\s+href="([^"]+)', page)
    if not match:
        raise LoadError("the master page names no scheduler")
    return match[1] or match[2]


async def create_account(master_url: str, number: int) -> str:
    email = f"fleet{number}@example.org"
    digest = hashlib.md5(f"fleet-password{email}".encode(), usedforsecurity=False).hexdigest()
    query = urlencode({"email_addr": email, "passwd_hash": digest, "user_name": f"fleet{number}"})
    reply = (await http(f"{master_url}create_account.php?{query}")).decode("latin-1")
    if authenticator := value(reply, "authenticator"):
        return authenticator
    raise LoadError(f"create_account.php: {value(reply, 'error_msg') or reply[:200]}")
