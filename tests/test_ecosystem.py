"""The calls of account managers and statistics sites, and the addresses that they link to."""

import gzip
from hashlib import md5

from lxml import etree

from minga.accounts.passwords import client_digest
from minga.duties.catalogue import DUTIES
from minga.figures import export
from tests.support.browsing import PASSWORD, Visitor, admin_of, call, earning

COMPUTING = """<global_preferences><run_on_batteries/><max_ncpus_pct>75</max_ncpus_pct>
<day_prefs><day_of_week>6</day_of_week><start_hour>1</start_hour><end_hour>5</end_hour></day_prefs>
<venue name="home"><cpu_usage_limit>40</cpu_usage_limit></venue></global_preferences>"""


def exported(server, name):
    content = server.http.get(f"stats/{name}").raise_for_status().content
    return etree.fromstring(gzip.decompress(content) if name.endswith(".gz") else content)


def test_a_manager_reads_back_what_it_set_and_a_bad_call_changes_nothing(server):
    vera = earning(server, "vera")
    key = {"account_key": vera.key}
    team = call(server, "create_team", **key, name="Andes", country="Peru").findtext("team_id")
    given = {"name": "Véra", "country": "Chile", "show_hosts": 1, "venue": "home", "url": ""}
    answer = server.http.post("am_set_info.php", data=key | given | {"global_prefs": COMPUTING})
    assert "<success/>" in answer.text
    assert (
        call(server, "am_set_info", **key, name="Other", global_prefs="<a>").findtext("error_num")
        == "-112"
    )

    info = call(server, "am_get_info", **key)
    found = [info.findtext(tag) for tag in ("name", "country", "show_hosts", "venue", "teamid")]
    assert (found, info.find("teamfounder") is not None) == (
        ["Véra", "Chile", "1", "home", team],
        True,
    )
    again = {tag: etree.tostring(info.find(tag)[0]) for tag in ("global_prefs", "project_prefs")}
    server.http.post(
        "am_set_info.php", data=key | {tag: xml.decode() for tag, xml in again.items()}
    )
    reply = vera.client.call()
    assert float(reply["global_preferences/venue/cpu_usage_limit"]) == 40
    assert reply["global_preferences/day_prefs/day_of_week"] == "6"


def test_a_manager_changes_the_log_in_of_an_account_without_a_role(server):
    vera = Visitor(server).join("vera")
    change = {"account_key": vera.key, "email_addr": "new@example.org"}
    assert "password_hash" in call(server, "am_set_info", **change).findtext("error_msg")
    call(
        server, "am_set_info", **change, password_hash=client_digest("a new one", "new@example.org")
    )
    assert vera.open("account").path.startswith("login")
    assert vera.log_in("new@example.org", "a new one").path == "account"


def test_users_and_teams_are_looked_up_once_they_are_public(server):
    vera, newcomer = earning(server, "vera"), Visitor(server).join("new")
    call(server, "create_team", account_key=vera.key, name="Andes")
    given = {"email_addr": "j@example.org", "passwd_hash": "0" * 32, "user_name": "j"}
    key = call(server, "create_account", **given, team_name="andes").findtext("authenticator")
    assert call(server, "show_user", format="xml", auth=key).findtext("teamid") == "1"

    user = call(server, "show_user", format="xml", userid=vera.id)
    assert float(user.findtext("total_credit")) > 0
    assert user.find("host") is user.find("cpid") is None
    assert (
        call(server, "show_user", format="xml", userid=newcomer.id).findtext("error_num") == "-136"
    )
    assert call(server, "team_lookup", team_ids="1,7").findtext("team/userid") == str(vera.id)
    assert call(server, "team_lookup", team_name="AND", format="xml").findtext("team/id") == "1"
    assert call(server, "team_email_list", xml=1, teamid=1).xpath("user/name/text()") == ["vera"]
    for bad in ("", "x", "9" * 30, "\0"):
        assert call(server, "team_email_list", teamid=bad).tag == "error"


def test_the_servers_status(server):
    earning(server, "vera")
    server.submit(3)
    server.client().call(cpu=1)
    status = call(server, "server_status", xml=1)
    states = status.find("database_file_states")
    figures = (
        "results_ready_to_send",
        "results_in_progress",
        "users_with_credit",
        "tasks_by_app/app/users",
    )
    assert [states.findtext(tag) for tag in figures] == ["2", "1", "2", "2"]
    assert round(float(states.findtext("tasks_by_app/app/avg_runtime")) * 3600) == 600
    assert status.xpath("//daemon/command/text()") == list(DUTIES)
    assert status.xpath("//daemon[status='running']/command/text()") == ["credit", "validate"]


def test_the_export_follows_consent_and_lists_deletions(server, monkeypatch):
    monkeypatch.setattr(export, "_PAGE", 2)
    vera, ugo = (earning(server, name, allows_export=True) for name in ("vera", "ugo"))
    earning(server, "private")
    Visitor(server).join("unproven", allows_export=True)
    server.run("statistics")
    users, hosts = exported(server, "user.gz"), exported(server, "host.gz")
    assert users.xpath("user/name/text()") == ["vera", "ugo"]
    reply = vera.client.call()
    cpid = md5((reply["cross_project_id"] + vera.email).encode()).hexdigest()
    assert (users.findtext("user/cpid"), len(hosts), hosts.xpath("//userid")) == (cpid, 2, [])
    assert b"-box" not in etree.tostring(hosts)
    assert exported(server, "tables.xml").findtext("nhosts_total") == "6"

    vera.open("account/settings").press("Save the profile", allows_export=False)
    ugo.open("account/settings").press("Erase my account for good", password=PASSWORD)
    server.run("statistics")
    assert len(exported(server, "user.gz")) == len(exported(server, "host.gz")) == 0
    assert exported(server, "user_deleted.gz").xpath("//cpid/text()") == users.xpath(
        "//cpid/text()"
    )
    assert exported(server, "host_deleted.gz").xpath("//id/text()") == hosts.xpath("//id/text()")
    vera.press("Save the profile", allows_export=True)
    server.run("statistics")
    assert exported(server, "user_deleted.gz").xpath("//id/text()") == [str(ugo.id)]
    assert "user.gz" in Visitor(server).open("stats/").text


def test_only_news_that_is_a_notice_goes_to_clients(server):
    admin = admin_of(server).open("admin/news")
    admin.press("Post", title="Loud", body="**Now**").press(
        "Post", title="Quiet", body="x", is_notice=False
    )
    feed = server.client().call()["rss_feeds/rss_feed/url"]
    [item] = etree.fromstring(server.http.get(feed).content).iter("item")
    assert item.findtext("description").strip() == "<p><strong>Now</strong></p>"
    assert Visitor(server).open(item.findtext("link")).page.findtext(".//article/h3") == "Loud"
    assert len(call(server, "rss_main").findall(".//item")) == 2


def test_boincs_addresses_lead_to_the_right_pages(start_server):
    server = start_server(path="gaps/")
    server.add_app()
    vera = earning(server, "vera")
    call(server, "create_team", account_key=vera.key, name="Andes")
    for old, new in {
        f"show_user.php?userid={vera.id}": f"volunteers/{vera.id}",
        f"hosts_user.php?userid={vera.id}": f"volunteers/{vera.id}",
        "show_host_detail.php?hostid=1": "account/hosts/1",
        "show_host_detail.php?hostid=2": "hosts/2",
        "results.php?userid=2": "account/tasks",
        "team_display.php?teamid=1": "teams/1",
        "team_display.php?teamid=../x": "teams",
        "home.php": "account",
        "prefs.php?subset=global": "account/computing",
        "get_passwd.php": "forgot",
        "top_hosts.php": "leaders?of=host",
        "server_status.php": "status",
    }.items():
        assert (vera.open(old).path, vera.status) == (new, 200)
    assert vera.open("no_such.php").status == 404
    for button in vera.client.call().root.iterfind("gui_urls/gui_url/url"):
        assert vera.open(button.text).status == 200
