import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from minga.protocol.resources import Resource
from minga.units import DAY, GB
from tests.support.server import LINUX, compute, fail, finish

CLASSES = ["", "mt", "cuda", "opencl_amd", "opencl_intel_gpu", "opencl_apple_gpu"]
EVERY_CLASS = [f"1.0/{LINUX}{plan and '__'}{plan}" for plan in CLASSES]
GPU_ONLY = [f"1.0/{LINUX}__cuda", f"1.0/{LINUX}__opencl_ati_101"]


def by_resource(reply):
    return dict(Counter(task.resource for task in reply.tasks))


@pytest.mark.parametrize(("idle", "tasks"), [(4, 4), (0, 2)])
def test_work_fills_the_idle_cores_and_the_seconds_asked_for(server, idle, tasks):
    server.submit(10, flops=6000 * 4e9)
    assert len(server.client(cpus=4).call(10_000, cpu=idle).tasks) == tasks


def test_each_resource_gets_its_own_version(start_server):
    server = start_server()
    server.add_app(EVERY_CLASS)
    server.submit(10)
    cards = dict.fromkeys(set(Resource) - {Resource.CPU, Resource.OTHER}, 1)
    reply = server.client(cpus=8, gpus=cards).call(nvidia=1, amd=1, intel=1, apple=1)
    assert sorted(task.plan_class for task in reply.tasks) == sorted(CLASSES[2:])
    [threaded] = server.client(cpus=8).call(cpu=8).tasks
    assert threaded.plan_class == "mt"
    assert threaded.command_line.split() == ["--nthreads", "8"]
    assert [task.plan_class for task in server.client(cpus=1).call(cpu=1).tasks] == [""]


def test_only_the_newest_version_for_the_hosts_platform_is_sent(server):
    server.add_app([f"1.2/{LINUX}", "2.0/windows_x86_64"])
    server.submit(5)
    assert server.client().call(cpu=1)["result/version_num"] == "102"
    reply = server.client(platform="arm64-apple-darwin").call(cpu=1)
    assert (reply.tasks, reply.messages) == (
        [],
        ["upper has no CPU version for arm64-apple-darwin."],
    )


def test_the_gpu_limit_counts_each_type_apart_from_the_servers_records(start_server):
    server = start_server(gpu_in_progress=10)
    server.add_app(GPU_ONLY)
    server.submit(100)
    client = server.client(gpus={Resource.NVIDIA: 2, Resource.AMD: 1})
    assert by_resource(client.call(DAY, nvidia=2)) == {Resource.NVIDIA: 20}

    reply = client.call(DAY, nvidia=2, amd=1)
    assert by_resource(reply) == {Resource.AMD: 10}
    assert "limit of 20 NVIDIA GPU tasks" in reply.messages[0]

    held, client.held = set(client.held), {}
    assert {task.name for task in client.call(DAY, nvidia=2, amd=1).tasks} == held
    finish(client)
    assert by_resource(client.call(DAY, nvidia=2, amd=1)) == {Resource.NVIDIA: 20, Resource.AMD: 10}


def test_the_cpu_limit_is_for_each_core(start_server):
    server = start_server(cpu_in_progress=3)
    server.add_app()
    server.submit(20)
    assert len(server.client(cpus=2).call(DAY, cpu=2).tasks) == 6


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ({"memory": "20 GB"}, "needs 20 GB of memory, and BOINC may use 16 GB"),
        ({"disk": "2 TB"}, "needs 2 TB of disk space, and BOINC may use 1000 GB more"),
        ({"flops": 4e9 * 9 * DAY}, "in 9 days, and the deadline is 3 days"),
        ({"cpus": 14}, "needs 14 CPUs, and BOINC may use 2"),
        ({"gpus": 1}, "jobs are not for the CPU"),
    ],
)
def test_a_job_that_does_not_fit_is_refused_with_its_figures(server, job, said):
    server.submit(**job)
    reply = server.client().call(DAY, cpu=2)
    assert reply.tasks == []
    assert said in reply.messages[0]


def test_the_one_job_that_fits_is_found_among_its_near_neighbours(server):
    server.submit(50, memory="15 GB")
    server.submit(1, prefix="small", memory="9 GB")
    assert server.sql("SELECT count(*) FROM lanes") == [(1,)]
    [task] = server.client(memory=10 * GB).call(cpu=2).tasks
    assert task.name.startswith("small0")


def test_each_task_uses_up_disk_and_time(server):
    server.submit(20, batch="big", disk="4 GB")
    assert len(server.client(free_disk=9 * GB).call(DAY, cpu=2).tasks) == 2
    server.add_app(name="long")
    server.submit(20, batch="long", app="long", flops=4e9 * DAY, disk="1 MB")
    # The client is told nothing that it would finish later than the 3 days allowed.
    assert len(server.client(cpus=1, free_disk=GB).call(20 * DAY, cpu=1).tasks) == 3


def test_a_rarely_available_gpu_misses_a_deadline_that_a_free_one_meets(start_server):
    server = start_server()
    server.add_app(GPU_ONLY)
    server.submit(5, flops=3.3e11 * DAY)
    card = {Resource.NVIDIA: 1}
    assert len(server.client(gpus=card).call(nvidia=1).tasks) == 1
    assert server.client(gpus=card, gpu_active_frac=0.25).call(nvidia=1).tasks == []
    assert [host.gpu_active_frac for host in server.project.hosts()] == [1, 0.25]


def test_a_jobs_own_devices_travel_as_a_plan_class_of_their_own(start_server):
    server = start_server()
    server.add_app(GPU_ONLY)
    server.submit(4, cpus=2, gpus=0.5)
    reply = server.client(cpus=8, gpus={Resource.NVIDIA: 1}).call(nvidia=1)
    assert [task.plan_class for task in reply.tasks] == ["cuda_c2_g0.5"] * 2
    assert (reply["app_version/avg_ncpus"], reply["app_version/coproc/count"]) == (
        "2.000000",
        "0.500000",
    )


def test_a_volunteer_gets_one_copy_of_a_job_on_all_their_hosts(server):
    server.submit(3)
    key = server.new_key()
    assert len(server.client(key, name="a").call(DAY, cpu=2).tasks) == 3
    reply = server.client(key, name="b").call(DAY, cpu=2)
    assert (reply.tasks, reply["next_rpc_delay"]) == ([], "900")
    assert "need another volunteer" in reply.messages[0]
    assert len(server.client().call(DAY, cpu=2).tasks) == 3


def test_started_jobs_go_first_even_behind_the_volunteers_own(server):
    server.submit(300)
    busy, other = server.client(cpus=200), server.client(cpus=1)
    assert len(busy.call(cpu=200).tasks) == 200
    assert other.call(cpu=1).tasks[0].name.startswith("job0_")
    assert busy.call(cpu=1).tasks[0].name.startswith("job200_")


def test_hosts_calling_at_once_share_no_task_and_leave_no_job(server):
    server.submit(60)
    clients = [server.client(cpus=8) for _ in range(12)]

    def drain(client):
        while client.call(cpu=3).tasks:
            pass
        return list(client.held)

    with ThreadPoolExecutor(12) as pool:
        names = [name for held in pool.map(drain, clients) for name in held]
    assert len(names) == len(set(names)) == 120


def test_tasks_lost_with_a_reply_are_sent_again_as_they_were(server):
    server.submit(10, args=["a b"])
    client = server.client()
    lost = client.send(client.request(cpu=2)).tasks
    again = client.call(cpu=2).tasks

    def essence(task):
        return task.name, task.command_line, task.deadline, task.outputs[0]["xml_signature"]

    assert sorted(map(essence, again)) == sorted(map(essence, lost))
    assert client.call().tasks == []


@pytest.mark.parametrize(("day", "due"), [(2, 10), (8, 13)])
def test_a_lost_task_has_at_least_half_its_time_again(server, day, due):
    server.submit(deadline="10 days")
    client = server.client()
    client.send(client.request(cpu=1))
    server.age_tasks(day * DAY)
    [task] = client.call().tasks
    assert task.deadline == pytest.approx(time.time() + (due - day) * DAY, abs=30)


def test_a_lost_task_that_no_longer_fits_goes_to_someone_else(server):
    server.submit(memory="8 GB")
    client = server.client()
    client.send(client.request(cpu=1))
    client.machine.memory = 4 * GB
    assert client.call(cpu=1).tasks == []
    server.run("credit")
    compute(server.client()), compute(server.client()), server.run("credit")
    assert server.states() == ["lost", "valid", "valid"]


def test_a_host_that_asks_too_often_is_heard_but_gets_no_work(start_server):
    server = start_server(request_interval=60)
    server.add_app()
    server.submit(5)
    client = server.client()
    assert len(client.call(cpu=1).tasks) == 1
    finish(client)
    reply = client.call(cpu=1)
    assert (reply.tasks, len(reply.acknowledged), reply["request_delay"]) == ([], 1, "61")


def test_the_daily_quota_shrinks_with_errors_and_grows_with_valid_results(start_server):
    server = start_server(daily_quota=3)
    server.add_app(toml="quorum = 1")
    server.submit(50)
    client = server.client(cpus=2)

    def tomorrows_tasks():
        server.run("credit")
        server.sql("UPDATE hosts SET sent_today = ''")
        reply = client.call(DAY, cpu=2)
        assert "for today" in reply.messages[0]
        return len(reply.tasks)

    fail(client)
    assert tomorrows_tasks() == 2 * 2
    finish(client), client.call()
    assert tomorrows_tasks() == 2 * (3 + 3)


def test_one_call_that_the_database_rejects_harms_no_other(server):
    server.submit(40)
    clients = [server.client() for _ in range(8)]
    server.sql(f"ALTER TABLE tasks ADD CHECK (host_id <> {clients[0].host_id})")
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda client: client.call(cpu=2), clients))
    assert [len(reply.tasks) for reply in replies] == [0] + [2] * 7
    assert replies[0].root.find("project_is_down") is not None


def test_jobs_with_far_too_low_an_estimate_do_not_shut_a_host_out(server):
    laptop = server.client(server.admin.weak_key, cpus=12)
    server.submit(12, batch="smoke", flops=1e3)
    compute(laptop, tasks=12), server.run("credit")
    server.submit(20)
    assert len(laptop.call(cpu=12).tasks) == 12


def test_the_first_call_after_a_database_restart_is_answered(server):
    server.submit()
    client = server.client()
    server.sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    assert len(client.call(cpu=1).tasks) == 1
    assert server.counts() == {"running": 1}
