from minga.protocol.resources import Resource
from minga.units import DAY, GB
from tests.support.processes import Commands
from tests.support.server import compute


def test_a_client_hears_only_the_reason_that_bound(server):
    server.submit(memory="20 GB")
    reply = server.client(gpus={Resource.NVIDIA: 1}).call(DAY, cpu=2, nvidia=1)
    assert [message[:32] for message in reply.messages] == ["upper needs 20 GB of memory, and"]
    assert reply["next_rpc_delay"] == ""


def test_a_limit_is_not_blamed_when_there_is_no_work_anyway(start_server):
    server = start_server(cpu_in_progress=1)
    server.add_app(toml="quorum = 1")
    server.submit(2)
    client = server.client()
    client.call(cpu=2), server.run("feeder")
    reply = client.call(DAY, cpu=0)
    assert (reply.messages, reply["next_rpc_delay"]) == (
        ["No jobs are waiting for this computer."],
        "900",
    )


def test_why_host_says_what_the_host_would_hear_and_sends_nothing(server):
    server.submit(5, memory="8 GB")
    small, large = server.client(memory=4 * GB), server.client(gpus={Resource.AMD: 1})
    [outlook] = server.project.why_host(small.host_id).resources
    assert [outlook.reason.message] == small.call(DAY, cpu=2).messages

    shown = Commands(server.folder.root)("why", "host", large.host_id)
    assert "AMD GPU: would get 0 tasks, stopped by the rule no_version" in shown
    assert "CPU: would get 2 tasks" in shown
    assert server.counts() == {"waiting": 5}

    server.project.set("batch", "b", {"host": small.host_id})
    assert server.project.why_host(large.host_id).resources[-1].reason.rule == "placed_elsewhere"


def test_why_job_counts_the_hosts_that_each_rule_stops(server):
    server.submit(memory="8 GB")
    assert "no host has called" in server.project.why_job("job0").summary
    compute(server.client()), server.run("credit")
    for machine in [{"memory": 4 * GB}] * 3 + [{"platform": "windows_x86_64"}] * 2:
        server.client(**machine)
    why = server.project.why_job("job0")
    assert [(each.rule, each.hosts) for each in why.reasons] == [
        ("memory", 3),
        ("no_version", 2),
        ("own_jobs", 1),
    ]
    shown = Commands(server.folder.root)("why", "job", "job0")
    assert "0 of 6 active hosts could take it" in shown
    assert "less `memory`" in shown

    able = server.client()
    assert server.project.why_job("job0").hosts_able == 1
    able.call(cpu=1)
    assert f"running on host {able.host_id}, due" in server.project.why_job("job0").summary


def test_a_lane_that_has_only_its_larger_jobs_left_says_so(server):
    server.add_app(toml="quorum = 1")
    server.submit(5, memory="15 GB"), server.submit(prefix="small", memory="9 GB")
    client = server.client(memory=12 * GB)
    client.call(cpu=1), server.run("feeder")
    assert "needs 15 GB of memory" in client.call(cpu=1).messages[0]


def test_a_light_apps_job_is_explained_too(server):
    server.add_app(toml="non_cpu_intensive = true")
    server.submit(memory="500 GB")
    server.client()
    assert server.project.why_job("job0").reasons[0].rule == "memory"
