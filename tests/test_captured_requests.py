"""Requests that real clients wrote, each sent to a project that has work for it."""

import re
from pathlib import Path

import pytest

from minga.protocol.request_parser import MAX_REQUEST_SIZE
from minga.protocol.resources import Resource
from minga.simulation.messages import read_reply
from tests.support.server import LINUX, finish

# Other projects' requests cannot be copied here. They are used when they lie beside the checkout.
OTHERS = Path(__file__).parents[2] / "shared" / "public-files" / "requests"
REQUESTS = sorted([*(Path(__file__).parent / "captures").glob("request_*"), *OTHERS.glob("*.xml")])
VERSIONS = [
    f"1.0/{p}{c}" for p in (LINUX, "windows_x86_64") for c in ("", "__cuda", "__opencl_ati")
]


def resources_asked_for(body):
    def asks(part, prefix):
        return any(float(n) for n in re.findall(rf"<{prefix}req_(?:secs|instances)>([\d.]+)", part))

    text = body.decode("latin-1")
    if "<dont_send_work>1" in text:
        return set()
    asked = {Resource.CPU} if asks(text, "cpu_") else set()
    for tag, resource in (("cuda", Resource.NVIDIA), ("ati", Resource.AMD)):
        card = re.search(f"<coproc_{tag}>.*</coproc_{tag}>", text, re.DOTALL)
        if card and "<count>0" not in card[0] and asks(card[0], ""):
            asked.add(resource)
    return asked


@pytest.mark.parametrize("path", REQUESTS, ids=lambda path: path.stem)
def test_a_real_request_is_answered(start_server, path):
    server = start_server()
    server.add_app(VERSIONS, '[job]\ndisk = "10 MB"')
    server.submit(100, flops=1e14)
    key = server.new_key().encode()
    body = re.sub(rb"(<authenticator>)[^<]*", rb"\g<1>" + key, path.read_bytes())

    reply = read_reply(server.http.post("scheduler", content=body).content)

    reported = re.findall(r"^<result>\s*<name>([^<]*)", body.decode("latin-1"), re.MULTILINE)
    assert reply.acknowledged == reported
    assert (reply["hostid"], reply["master_url"]) == ("1", server.url)
    assert (reply.root.find("message_ack") is not None) == (b"<msg_from_host>" in body)
    assert {task.resource for task in reply.tasks} == resources_asked_for(body)
    is_anonymous = b"<platform_name>anonymous" in body
    assert all(bool(task.program_files) != is_anonymous for task in reply.tasks)
    assert server.counts().get("running", 0) == len(reply.tasks)


def test_an_anonymous_task_names_the_hosts_own_version(server):
    server.submit()
    body = (
        Path(__file__).parent / "captures/request_7.20_anonymous_first_contact.xml"
    ).read_bytes()
    body = body.replace(b"a" * 32, server.new_key().encode())
    result = read_reply(server.http.post("scheduler", content=body).content).root.find("result")
    assert (result.findtext("platform"), result.findtext("version_num")) == (LINUX, "100")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda body: body[:-40], "it was cut short"),
        (lambda body: b"", "not a scheduler request"),
        (lambda body: body.replace(b"<stderr_txt>", b"x" * MAX_REQUEST_SIZE), "max_tasks_reported"),
    ],
    ids=["truncated", "empty", "oversized"],
)
def test_an_unreadable_request_changes_nothing(server, damage, said):
    server.submit(3)
    client = server.client()
    client.call(cpu=1)
    finish(client)
    before = [server.sql(f"SELECT * FROM {table}") for table in ("tasks", "hosts", "queue")]

    reply = client.send(damage(client.request(cpu=1)))

    assert (reply.acknowledged, reply.tasks) == ([], [])
    assert said in reply.messages[0]
    assert int(reply["request_delay"]) > 0
    assert reply.root.find("dont_use_dcf") is not None
    assert [server.sql(f"SELECT * FROM {table}") for table in ("tasks", "hosts", "queue")] == before
    assert len(client.call().acknowledged) == 1


def test_any_stderr_is_stored_and_changes_no_outcome(server):
    server.submit()
    client = server.client(server.admin.weak_key)
    client.call(cpu=1)
    finish(client, stderr=b"@")
    log = b"\x00\x1b\x08 \x82\xa0 ]]> </stderr_out><exit_status>7</exit_status></result>"
    client.accept(client.send(client.request().replace(b"@", log)))
    server.run("credit")
    [task] = server.project.job("job0").tasks
    assert (task.state, task.exit_status) == ("valid", 0)
    assert (
        task.stderr
        == "\\x00\x1b\x08 \\x82\\xa0 ]]> </stderr_out><exit_status>7</exit_status></result>"
    )
