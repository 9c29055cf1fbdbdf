"""A simulated BOINC client. It knows the project only through the wire."""

import re
import secrets
from io import BytesIO

import httpx

from minga.errors import MingaError
from minga.protocol.resources import Resource
from minga.simulation.messages import (
    File,
    Finished,
    Machine,
    Reply,
    Task,
    lines,
    md5_of,
    read_reply,
    write_request,
    write_upload,
)

_AGENT = {"user-agent": "Simulated BOINC client"}
_http = httpx.Client(timeout=60, trust_env=False, verify=False, headers=_AGENT)


def _found(tag: str, response: httpx.Response) -> str:
    if match := re.search(f"<{tag}>([^<]*)<", response.text):
        return match[1]
    raise MingaError(f"{response.url.path} answered with no {tag}: {response.text[:200]}")


def create_account(url: str, name: str, email: str) -> str:
    """Return the account's key."""
    digest = md5_of(secrets.token_bytes(16))
    query = {"email_addr": email, "passwd_hash": digest, "user_name": name}
    return _found("authenticator", _http.get(f"{url}create_account.php", params=query))


class SimulatedClient:
    def __init__(self, url: str, key: str, machine: Machine) -> None:
        self.scheduler_url = _found("scheduler", _http.get(url))
        self.key = key
        self.machine = machine
        self.cpid = secrets.token_hex(16)
        self.host_id = 0
        self.seqno = 0
        self.held: dict[str, Task] = {}
        self.finished: dict[str, Finished] = {}

    def request(self, seconds: float = 0, **idle: int) -> bytes:
        """Ask for work for each resource named, as in `cpu=2` for two idle cores."""
        head = lines(authenticator=self.key, hostid=self.host_id, rpc_seqno=self.seqno)
        self.seqno += bool(self.host_id)
        wanted = {Resource(name): (seconds, float(count)) for name, count in idle.items()}
        finished = list(self.finished.values())
        return write_request(head, self.cpid, self.machine, wanted, finished, list(self.held))

    def send(self, request: bytes) -> Reply:
        """Without `accept`, this is a call whose reply was lost."""
        headers = {"x-forwarded-for": self.machine.address} if self.machine.address else {}
        response = _http.post(self.scheduler_url, content=request, headers=headers)
        return read_reply(response.raise_for_status().content)

    def accept(self, reply: Reply) -> Reply:
        if reply["hostid"]:
            self.host_id, self.seqno = int(reply["hostid"]), 0
        for name in reply.acknowledged:
            self.finished.pop(name, None)
        for abort in reply.root.iterchildren("result_abort"):
            if task := self.held.pop(abort.findtext("name", ""), None):
                self.finished[task.name] = Finished(task, exit_status=202, state=6)
        self.held |= {task.name: task for task in reply.tasks}
        return reply

    def call(self, seconds: float = 0, **idle: int) -> Reply:
        return self.accept(self.send(self.request(seconds, **idle)))

    def download(self, file: File) -> bytes:
        content = _http.get(file["download_url"]).raise_for_status().content
        if md5_of(content) != file["md5_cksum"]:
            raise MingaError(f"{file['name']} does not match its MD5")
        return content

    def finish(self, finished: Finished, outputs: dict[str, bytes]) -> None:
        """Upload the outputs, given by their open names, and have the next call report the task."""
        for file in finished.task.outputs:
            if (content := outputs.get(file.open_name)) is not None:
                # Given as bytes, what is left of a large body is copied after each send.
                response = _http.post(
                    file["upload_url"], content=BytesIO(write_upload(file, content))
                )
                if _found("status", response) != "0":
                    raise MingaError(f"an upload failed: {_found('message', response)}")
                finished.uploaded[file["name"]] = content
        self.finished[finished.task.name] = finished
        del self.held[finished.task.name]
