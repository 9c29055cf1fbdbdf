import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
from lxml import etree

from minga.accounts.networks import network_of
from minga.simulation.client import SimulatedClient
from minga.simulation.messages import Machine, md5_of
from tests.support.server import LINUX, finish

ALICE = {"email_addr": "alice@example.org", "passwd_hash": "adde85aad2eea5e6109eade26ab1b9d0"}


def rpc(server, name, headers=None, **query):
    response = server.http.get(f"{name}.php", params=query, headers=headers)
    assert response.status_code == 200
    return {leaf.tag: leaf.text for leaf in etree.fromstring(response.content).iter()}


def sign_up(server, number, **options):
    query = ALICE | {"email_addr": f"{number}@example.org", "user_name": "x"}
    return "authenticator" in rpc(server, "create_account", **query, **options)


def test_a_project_under_a_path_names_its_scheduler_on_lines_of_their_own(start_server):
    server = start_server(path="science/gaps/")
    server.add_app()
    lines = server.http.get("", headers={"host": "alias.example.org"}).text.splitlines()
    assert f"<scheduler>{server.url}scheduler</scheduler>" in lines
    assert f'<link rel="boinc_scheduler" href="{server.url}scheduler">' in lines
    config = rpc(server, "get_project_config")
    assert (config["master_url"], config["platform_name"]) == (server.url, LINUX)
    assert server.http.get(server.url.replace("science/gaps/", "healthz")).status_code == 200
    assert server.client().host_id == 1


def test_signing_up_and_looking_up(server):
    assert rpc(server, "lookup_account", **ALICE)["error_num"] == "-136"
    key = rpc(server, "create_account", **ALICE, user_name="alice")["authenticator"]
    assert rpc(server, "create_account", **ALICE, user_name="again")["authenticator"] == key
    shouting = ALICE | {"email_addr": " Alice@Example.ORG"}
    assert rpc(server, "lookup_account", **shouting)["authenticator"] == key
    assert "success" in rpc(server, "lookup_account", email_addr="alice@example.org")

    wrong = ALICE | {"passwd_hash": "0" * 32}
    assert rpc(server, "lookup_account", **wrong)["error_num"] == "-206"
    assert rpc(server, "create_account", **wrong, user_name="x")["error_num"] == "-137"
    key_as_password = ALICE | {"passwd_hash": md5_of(f"{key}alice@example.org".encode())}
    assert rpc(server, "lookup_account", **key_as_password)["error_num"] == "-206"
    assert ALICE["passwd_hash"] not in str(server.sql("SELECT * FROM volunteers"))


def test_the_first_admin_logs_in_with_the_printed_password(server):
    digest = md5_of((server.admin.password + server.admin.email).encode())
    key = rpc(server, "lookup_account", email_addr=server.admin.email, passwd_hash=digest)
    assert (
        rpc(server, "am_get_info", account_key=key["authenticator"])["weak_auth"]
        == server.admin.weak_key
    )


def test_bad_sign_ups_get_the_error_that_clients_know(server):
    for change, number in [
        ({"email_addr": "nobody"}, "-205"),
        ({"email_addr": "a\0@example.org"}, "-205"),
        ({"passwd_hash": "secret"}, "-206"),
        ({"user_name": "  "}, "-188"),
        ({"user_name": "a\0"}, "-188"),
    ]:
        assert (
            rpc(server, "create_account", **ALICE | {"user_name": "x"} | change)["error_num"]
            == number
        )


def test_a_name_stays_text_in_a_reply(server):
    name = "Zoë </user_name><project_is_down/> & co"
    key = rpc(server, "create_account", **ALICE, user_name=name)["authenticator"]
    reply = server.client(key).call()
    assert reply["user_name"] == name
    assert reply.root.find("project_is_down") is None


def test_a_weak_key_serves_for_the_scheduler_alone(server):
    key = server.new_key()
    weak = rpc(server, "am_get_info", account_key=key)["weak_auth"]
    assert server.client(weak).call()["userid"] == server.client(key).call()["userid"]
    assert rpc(server, "am_get_info", account_key=weak)["error_num"] == "-136"


def test_an_unknown_key_gets_nothing(server):
    server.submit()
    client = server.client()
    client.key = "f" * 32
    reply = client.call(cpu=1)
    assert (reply.tasks, reply["userid"], reply["request_delay"]) == ([], "", "3600")


def test_sign_ups_are_limited_even_in_a_rush_and_whatever_is_forwarded(start_server):
    server = start_server(signups_per_hour=3)

    def attempt(n):
        return sign_up(server, n, headers={"x-forwarded-for": f"198.51.100.{n}"})

    with ThreadPoolExecutor(8) as pool:
        succeeded = list(pool.map(attempt, range(8)))
    assert sum(succeeded) == 3
    assert sign_up(server, succeeded.index(True))
    server.sql("UPDATE volunteers SET created_at = created_at - interval '61 minutes'")
    assert sign_up(server, 99)


def test_a_configured_proxy_is_believed_about_the_last_hop_only(start_server):
    server = start_server(settings='trusted_proxies = ["127.0.0.1"]', signups_per_hour=1)
    assert sign_up(server, 1, headers={"x-forwarded-for": "198.51.100.1"})
    assert sign_up(server, 2, headers={"x-forwarded-for": "198.51.100.2"})
    assert not sign_up(server, 3, headers={"x-forwarded-for": "203.0.113.9, 198.51.100.2"})


@pytest.mark.parametrize(
    ("address", "network"),
    [("2001:db8::1:2", "2001:db8::/64"), ("::ffff:192.0.2.1", "192.0.2.1"), ("junk", "unknown")],
)
def test_what_counts_as_one_address(address, network):
    assert network_of(address) == network


def test_a_host_is_told_its_id_and_the_signing_key_only_when_it_lacks_them(server):
    client = SimulatedClient(server.url, server.new_key(), Machine())
    first = client.call()
    assert (first["hostid"], first["code_sign_key"][:5]) == ("1", "1024\n")
    key = f"<code_sign_key>\n{first['code_sign_key']}\n</code_sign_key>\n<hostid>".encode()
    second = client.send(client.request().replace(b"<hostid>", key))
    assert (second["hostid"], second["code_sign_key"], second.messages) == ("", "", [])


def test_a_lost_first_reply_makes_no_second_host(server):
    server.submit(5)
    client = SimulatedClient(server.url, server.new_key(), Machine())
    request = client.request(cpu=2)
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(client.send, [request] * 4))
    assert {reply["hostid"] for reply in replies} == {"1"}
    assert len({task.name for reply in replies for task in reply.tasks}) == 2


def test_a_copied_client_becomes_another_host_and_takes_nothing_from_the_original(server):
    server.submit(5)
    original = server.client()
    original.call()
    clone = copy.deepcopy(original)
    original.call()
    [task] = original.call(cpu=1).tasks

    assert clone.call(cpu=1)["hostid"] == "2"
    assert task.name not in [each.name for each in clone.call(cpu=2).tasks]
    finish(original)
    assert original.call()["hostid"] == ""
    assert server.states(task.name) == ["returned"]


def test_another_volunteers_host_id_and_tasks_are_out_of_reach(server):
    server.submit()
    owner, other = server.client(), server.client()
    [task] = owner.call(cpu=1).tasks
    other.host_id, other.seqno, other.held = owner.host_id, 99, {task.name: task}
    finish(other, None, state=3, exit_status=1)
    reply = other.call()
    assert (reply["hostid"], reply.acknowledged) == ("2", [task.name])
    assert server.states() == ["running"]


def test_a_volunteers_other_host_can_deliver_a_task_but_not_spoil_it(server):
    server.submit()
    owner = server.client(name="owner")
    other = server.client(owner.key, name="other")
    [task] = owner.call(cpu=1).tasks
    for output, details in [(None, {"state": 3}), (None, {}), (b"HELLO", {})]:
        assert server.states() == ["running"]
        other.held[task.name] = task
        finish(other, output, **details)
        assert other.call().acknowledged == [task.name]
    assert server.states() == ["returned"]


def test_a_host_that_attaches_again_keeps_its_record_and_its_tasks_are_replaced(server):
    server.submit()
    client = server.client()
    client.call(cpu=1)
    client.host_id, client.seqno, client.held = 0, 0, {}
    reply = client.call()
    assert (reply["hostid"], reply.tasks, server.states()) == ("1", [], ["lost"])
