"""What volunteers do with their accounts on the site."""

import re
from email import message_from_bytes, policy
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from bench.neighbours import eventually, free_port
from minga import MingaError
from minga.accounts.passwords import client_digest
from minga.db.tables import metadata
from minga.protocol.resources import Resource
from tests.support.browsing import PASSWORD, Visitor, admin_of, call, earning, submitter_of


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"terms": False}, "accept the terms"),
        ({"password": "short"}, "8 to 200 characters"),
        ({"email": "vera"}, "not an email address"),
        ({"email": " Admin@Example.org"}, "has an account already"),
    ],
)
def test_a_refused_sign_up_names_its_cause_and_keeps_what_was_typed(server, change, problem):
    visitor = Visitor(server).join("Vera", **change)
    assert (visitor.status, problem in visitor.said("alert")) == (400, True)
    assert visitor.page.xpath("//input[@name='name']/@value") == ["Vera"]
    assert PASSWORD not in visitor.response.text


def test_the_site_and_the_client_share_one_password_and_a_key_is_none(server):
    vera = Visitor(server).join("vera", password="pässwörd 1")
    digest = client_digest("pässwörd 1", vera.email)
    answer = call(server, "lookup_account", email_addr="VERA@example.org", passwd_hash=digest)
    assert answer.findtext("authenticator") == vera.key
    assert Visitor(server).log_in(vera.email, vera.key).status == 400
    assert Visitor(server).open(f"account_finish.php?auth={vera.key}").path == "login?next=account"


def test_invite_codes_are_used_up_and_closed_means_closed(server):
    admin = admin_of(server).open("admin/site").press("Save", sign_up="invite").press("Make a code")
    code = re.search(r"invite=(\w+)", admin.text)[1]
    assert call(server, "get_project_config").find("account_creation_disabled") is not None
    given = {"email_addr": "c@example.org", "passwd_hash": "0" * 32, "user_name": "c"}
    assert call(server, "create_account", **given).findtext("error_num") == "-208"
    assert Visitor(server).join("a", invite=f" {code.upper()}").path == "account"
    assert "used up" in Visitor(server).join("b", invite=code).said("alert")
    admin.press("Save", sign_up="closed")
    assert "takes no new accounts" in Visitor(server).open("join").text


def test_new_terms_are_put_to_those_who_accepted_the_old(server):
    vera = Visitor(server).join("vera")
    assert "Please read" not in vera.text
    admin_of(server).open("admin/site").press("Save", terms="Be *kind*")
    assert "new terms" in vera.open("account").text
    assert "Please read" not in vera.press("I accept them").text
    assert "<em>kind</em>" in call(server, "get_project_config").findtext("terms_of_use")


def test_guessing_is_limited_across_the_site_and_the_clients_call(start_server):
    server = start_server(settings='trusted_proxies = ["127.0.0.1"]', failed_logins=3)
    vera, guesser = Visitor(server).join("vera"), Visitor(server)
    assert [guesser.log_in(vera.email, "wrong").status for _ in range(2)] == [400, 400]
    call(server, "lookup_account", email_addr=vera.email, passwd_hash="0" * 32)
    assert call(server, "lookup_account", email_addr=vera.email).tag == "account_out"
    assert guesser.log_in(vera.email).status == 429
    (elsewhere := Visitor(server)).http.headers["x-forwarded-for"] = "203.0.113.9"
    assert elsewhere.log_in(vera.email).path == "account"
    server.sql("UPDATE attempts SET made_at = made_at - interval '16 minutes'")
    assert guesser.log_in(vera.email).path == "account"


def test_a_session_ends_at_log_out_at_a_new_password_and_with_time(server):
    vera = Visitor(server).join("vera")
    (copy := Visitor(server)).http.cookies.update(vera.http.cookies)
    vera.press("Log out")
    assert copy.open("account").path.startswith("login")
    copy.log_in(vera.email)
    vera.log_in(vera.email).open("account/settings")
    assert vera.press("Change the log-in", new_password="another one", password="?").status == 400
    vera.press("Change the log-in", email="v@example.org", password=PASSWORD)
    assert copy.open("account").path.startswith("login")
    assert copy.log_in("v@example.org").path == "account"
    server.sql("UPDATE sessions SET expires_at = now()")
    assert vera.open("account").path.startswith("login")


def test_a_mailed_link_sets_the_password_once(start_server, capsys):
    inbox = []

    async def keep(_server, _session, envelope):
        inbox.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    smtp = Controller(
        SimpleNamespace(handle_DATA=keep), "127.0.0.1", port := free_port(), server_hostname="x"
    )
    smtp.start()
    try:
        mail = f'host = "127.0.0.1", port = {port}, sender = "p@example.org", security = "none"'
        server = start_server(settings=f"mail = {{{mail}}}")
        vera, visitor = Visitor(server).join("vera"), Visitor(server)
        answers = {
            visitor.open("forgot").press("Send me a link", email=email).said("status")
            for email in ("nobody@example.org", vera.email)
        }
        [message] = eventually(lambda: inbox)
    finally:
        smtp.stop()
    assert (len(answers), message["To"]) == (1, vera.email)
    link = re.search(r"http\S+", message.get_content())[0]
    assert visitor.open(link[:-1] + "10"[link[-1] == "1"]).status == 404
    assert visitor.open(link).press("Set the password", password="another one").path == "account"
    assert visitor.open(link).status == 404
    assert vera.open("account").path.startswith("login")
    assert link[-64:] not in capsys.readouterr().err


def test_whoever_signed_up_under_a_scientists_address_gains_nothing_from_their_role(server):
    squatter = Visitor(server).join("ana")
    server.project.add_submitter(squatter.email, ["upper"])
    assert "through a link" in squatter.open("admin/batches").said("alert")
    ana = submitter_of(server, "ana")
    assert ana.path == "admin/batches"
    assert squatter.open("admin/batches").path.startswith("login")
    answer = call(server, "am_set_info", account_key=squatter.key, password_hash="0" * 32)
    assert "holds a role" in answer.findtext("error_msg")


def test_preferences_by_venue_reach_the_client_and_the_planner(server):
    server.add_app(name="other")
    server.submit()
    vera = Visitor(server).join("vera")
    client = server.client(vera.key, gpus={Resource.NVIDIA: 1})
    assert client.call().root.find("global_preferences") is None
    vera.open("account/preferences?venue=work")
    vera.press("Save", apps=["other"], use=["cpu"], resource_share=25)
    vera.open("account/computing?venue=work").press("Save", run_on_batteries=True)
    assert vera.press("Save", cpu_usage_limit=101).status == 400
    vera.open("account/hosts/1").press("Save", venue="work")

    reply = client.call(cpu=1)
    assert (reply.tasks, reply["host_venue"], reply["project_preferences/no_cuda"]) == (
        [],
        "work",
        "1",
    )
    assert float(reply["project_preferences/resource_share"]) == 25
    assert reply["global_preferences/venue[@name='work']/run_on_batteries"] == "1"
    assert "Your project preferences" in vera.open("account/hosts/1").text
    vera.open("account/preferences?venue=work").press("Follow the default ones")
    assert len(client.call(cpu=1).tasks) == 1


def test_a_team_is_founded_joined_closed_handed_over_and_hidden(server):
    newcomer, vera, ugo = (
        Visitor(server).join("new"),
        earning(server, "vera"),
        earning(server, "ugo"),
    )
    assert "earned credit" in call(
        server, "create_team", account_key=newcomer.key, name="x"
    ).findtext("error_msg")
    vera.open("teams").press("Found the team", name="Andes")
    assert "already" in ugo.open("teams").press("Found the team", name=" ANDES ").said("alert")
    ugo.open("teams?q=an").follow("Andes").press("Join this team")
    page = vera.press("Save", is_open=False).path
    assert "takes no new members" in newcomer.open(page).text
    assert call(server, "am_set_info", account_key=newcomer.key, teamid=1).tag == "error"
    vera.press("Leave the team")
    assert "Led by ugo" in newcomer.open(page).text
    admin_of(server).open(page).press("Save", is_hidden=True)
    assert newcomer.open(page).status == 404
    assert "Andes" not in newcomer.open("teams").text + newcomer.open(f"volunteers/{ugo.id}").text


def test_a_blocked_volunteer_gets_no_work_and_leaves_the_site_until_unblocked(server):
    vera, admin = earning(server, "vera"), admin_of(server)
    server.submit()
    admin.open(f"admin/people/{vera.id}").press("Block")
    assert "blocked" in vera.client.call(cpu=1).messages[0]
    assert "blocked" in vera.log_in(vera.email).said("alert")
    assert "vera" not in vera.open("leaders").text
    admin.press("Unblock")
    assert vera.client.call(cpu=1).tasks
    assert "vera" in vera.open("leaders").text


def test_new_keys_shut_out_the_old(server):
    vera = earning(server, "vera")
    vera.open("account/settings").press("Replace the keys", password=PASSWORD)
    assert not vera.client.call()["userid"]
    assert call(server, "am_get_info", account_key=vera.key).tag == "error"


def test_the_export_holds_what_erasing_then_removes(server):
    vera = earning(server, "quillon", allows_export=True)
    vera.open("account/settings").press("Save the profile", url="quillon.example")
    server.project.set("volunteer", vera.email, {"weight": 2})
    data = vera.http.get("account/data.json").json()
    [host] = data["hosts"]
    assert (data["email"], data["url"]) == (vera.email, "https://quillon.example")
    assert (host["profile"]["name"], host["tasks"][0]["stderr"]) == ("quillon-box", "/home/quillon")
    assert data["credit"] == host["tasks"][0]["credit"] > 0

    assert vera.press("Erase my account for good", password="wrong").status == 400
    vera.press("Erase my account for good", password=PASSWORD)
    for table in metadata.tables:
        assert not server.sql(f"SELECT 1 FROM {table} t WHERE CAST(t AS text) ~ 'quillon'"), table
    assert not vera.client.call()["userid"]
    assert server.counts() == {"done": 1}
    assert admin_of(server).open("admin/hosts/1").status == 200
    assert Visitor(server).join("quillon").id != vera.id


def test_a_refused_form_that_leads_back_to_a_file_is_answered(server):
    visitor = Visitor(server).open("login")
    given = dict(visitor.page.forms[0].form_values()) | {"_back": "static/site.css", "email": "x"}
    assert visitor.http.post("login", data=given, timeout=10).content
    assert server.http.get("healthz", timeout=10).is_success


def test_a_role_cannot_be_taken_to_another_address(server):
    squatter = Visitor(server).join("scientist")
    server.project.add_submitter(squatter.email, ["upper"])
    for holder in (squatter, submitter_of(server, "ann")):
        holder.open("account/settings")
        form = holder.page.xpath("//form[contains(@action, 'account/login')]")[0]
        given = dict(form.form_values()) | {"email": "boss@example.org", "password": PASSWORD}
        assert "holds a role" in holder.http.post("account/login", data=given).text


def test_a_key_cannot_undo_a_recovery(server):
    ann = Visitor(server).join("ann")
    ann.open(server.project.password_link(ann.email)).press("Set the password", password=PASSWORD)
    reply = call(server, "am_set_info", account_key=ann.key, password_hash="0" * 32)
    assert "was reset" in reply.findtext("error_msg")


def test_erasure_takes_only_that_address_from_the_audit_log(server):
    lice = Visitor(server).join("lice")
    for email in ("alice@example.org", "lice@example.org.uk"):
        server.project.add_submitter(email, ["upper"])
    server.project.set("volunteer", "Lice@Example.org", {"weight": 2})
    lice.open("account/settings")
    form = lice.page.xpath("//form[contains(@action, 'account/erase')]")[0]
    lice.http.post("account/erase", data=dict(form.form_values()) | {"password": PASSWORD})
    log = str(server.sql("SELECT what FROM audit"))
    assert "= alice@example.org" in log and "= lice@example.org.uk" in log
    assert "Lice@" not in log and "(erased)" in log


def test_team_names_differ_in_more_than_letter_case(server):
    for name in ("Équipe", "équipe"):
        assert server.project.set("volunteer", 1, {"team": name})["team"] == "Équipe"
    ann = earning(server, "ann")
    assert call(server, "create_team", account_key=ann.key, name="ÉQUIPE").tag == "error"
    call(server, "create_team", account_key=ann.key, name="Lab")
    with pytest.raises(MingaError, match="strangers may join"):
        server.project.set("volunteer", 1, {"team": "lab"})


def test_a_reset_revokes_tokens_unless_it_is_the_first_or_they_are_to_stay(server):
    def tokens_after_reset(email, **choice):
        page = Visitor(server).open(server.project.password_link(email))
        assert page.press("Set the password", password=PASSWORD, **choice).path.startswith("admin")
        return [token.name for token in server.project.tokens()]

    server.project.add_submitter("ana@example.org", ["upper"])
    server.project.create_token("ana@example.org", name="hers")
    server.project.create_token(scope="admin", name="spare")
    every = ["keys/admin.token", "hers", "spare"]
    assert tokens_after_reset("ana@example.org") == every
    assert tokens_after_reset("ana@example.org", revoke_tokens=False) == every
    assert tokens_after_reset("ana@example.org") == ["keys/admin.token", "spare"]
    assert tokens_after_reset(server.admin.email) == ["keys/admin.token"]


def test_a_volunteer_cannot_take_the_name_admin(server):
    assert "kept for" in Visitor(server).join(" Admin", "a@example.org").said("alert")
    vera = Visitor(server).join("vera").open("account/settings")
    assert "kept for" in vera.press("Save the profile", name="ADMIN").said("alert")
    assert (
        admin_of(server).open("account/settings").press("Save the profile", name="Admin").status
        == 200
    )

    given = {"email_addr": "c@example.org", "passwd_hash": "0" * 32, "user_name": "Administrator"}
    key = call(server, "create_account", **given).findtext("authenticator")
    call(server, "am_set_info", account_key=key, name="admin", country="Peru")
    info = call(server, "am_get_info", account_key=key)
    assert (info.findtext("name"), info.findtext("country")) == ("Volunteer", "Peru")

    server.sql("UPDATE volunteers SET name = 'admin' WHERE id = :id", id=vera.id)
    assert vera.open("account/settings").press("Save the profile", country="Peru").status == 200
