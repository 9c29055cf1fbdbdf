"""Every route, as each kind of caller: nobody reads or changes what is not theirs."""

import re
from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts

from minga import Project
from minga.db.tables import metadata
from minga.protocol.resources import Resource
from minga.web import api, boinc, console, site
from tests.support.browsing import Visitor, admin_of, call, submitter_of
from tests.support.server import compute

ROLES = [
    "stranger",
    "keyholder",
    "blocked",
    "victor",
    "vera",
    "unconfirmed",
    "bob",
    "alice",
    "admin",
]
"""Vera owns the host, task and team that the addresses name, and Alice the batch and token."""
MEMBERS = set(ROLES[3:])
STAFF, ALICE, ADMIN = {"bob", "alice", "admin"}, {"alice", "admin"}, {"admin"}
RULES = {
    r"/account/(hosts|tasks)/.*": {"vera"},
    r"/account.*|POST /teams(/leave|/.*/join)?": MEMBERS,
    r"POST /teams/.*": {"vera", "admin"},
    r"/admin/(batches|jobs|outputs|tokens)/.*": ALICE,
    r"/admin/(batches|submit|tokens|search)|GET /admin(/reports|/apps(/{name})?)?": STAFF,
    r"/admin.*": ADMIN,
    r"/api/(files.*|staged.*|apps/{app}/jobs)|POST /api/outputs": STAFF,
    r"GET /api/(apps/.*|versions|batches|tokens)": STAFF,
    r"/api/batch/id": ALICE,
    r"/api/(status|jobs?|results|reopened|failures|outputs/.*|(why|settings)/(job|batch))": ALICE,
    r"/api/(paused|cancel|retry|retire|trickles|tokens/.*)": ALICE,
    r"/api/reports/(usage|efficiency|memory|estimates)": ALICE,
    r"/api/.*": ADMIN,
}
SECRETS = {
    "secret-batch": ALICE,
    "SECRET OUTPUT": ALICE,
    "secret-log": {"vera", *ALICE},
    "secret-laptop": {"vera", "admin"},
    "vera@example.org": {"vera", "admin"},
    "Unproven Name": {"victor", "admin"},
    "$argon2": set(),
    "203.0.113.": set(),
}
VALUES = (
    dict.fromkeys(("batch_id", "job_id", "host_id", "team_id", "news_id", "invite_id"), "1")
    | {"recall_id": "1", "attempt": "0", "position": "0", "output_id": "1/0", "sha256": "0" * 64}
    | {"name": "upper", "app": "upper", "stage": "beta", "kind": "time", "subject": "host"}
    | {"token": "1-1-0", "seal": "0"}
)
BODIES = {"/api/paused": True, "/api/trickles": "hello"}
MARKUP = """<b id="x">'&amp;]]></name>"""


def routes():
    for router in (api.router, boinc.router, site.router, console.router):
        for route in iter_route_contexts(router.routes):
            yield from ((method, route.path) for method in sorted(route.methods - {"HEAD"}))


def entitled(method, path):
    for pattern, roles in RULES.items():
        if re.fullmatch(pattern, path) or re.fullmatch(pattern, f"{method} {path}"):
            return roles
    return set(ROLES)


def contents(server):
    tables = metadata.tables.keys() - {"sessions", "attempts"}
    digests = (f"(SELECT sum(hashtext(CAST(t AS text))) FROM {name} t)" for name in sorted(tables))
    return server.sql(f"SELECT {', '.join(digests)}")


@pytest.fixture
def cast(start_server):
    server = start_server(settings='trusted_proxies = ["127.0.0.1"]')
    server.add_app()
    people = {name: Visitor(server) for name in ROLES[:2]} | {"admin": admin_of(server)}
    people |= {name: submitter_of(server, name) for name in ("alice", "bob")}
    people |= {name: Visitor(server).join(name) for name in ("blocked", "vera", "unconfirmed")}
    people["victor"] = Visitor(server).join("Unproven Name", "victor@example.org")
    server.project.set("volunteer", "blocked@example.org", {"blocked": True})
    server.project.add_submitter("unconfirmed@example.org", ["upper"])
    made = {name: server.project.create_token(f"{name}@example.org") for name in ("alice", "bob")}
    [(key,)] = server.sql("SELECT account_key FROM volunteers WHERE is_admin")
    tokens = {"admin": server.token, "keyholder": key} | {n: t.token for n, t in made.items()}
    for name, token in tokens.items():
        people[name].http.headers["authorization"] = f"Bearer {token}"

    Project(server.url, tokens["alice"]).submit(
        "upper", [{"name": "j", "in": b"x"}], "secret-batch"
    )
    own = server.client(people["vera"].key, name="secret-laptop", address="203.0.113.7")
    for client in (own, server.client()):
        compute(client, b"SECRET OUTPUT", stderr=b"secret-log" * (client is own))
    server.client(people["victor"].key, host_facts={"p_model": "Unproven Name"})
    server.settle()
    people["vera"].open("teams").press("Found the team", name="Andes")
    people["vera"].open("account/settings").press("Save the profile", shows_hosts=True)
    people["victor"].open("teams/1").press("Join this team")
    values = VALUES | {"volunteer_id": people["vera"].id, "token_id": made["alice"].id}
    secrets = SECRETS | {people["vera"].key: {"vera"}, key: ADMIN}
    return SimpleNamespace(server=server, people=people, values=values, secrets=secrets)


def ask(cast, role, method, path, token=None):
    verb = "trust" if "hosts" in path else "pause"
    address = path.replace(":path", "").format(**cast.values, verb=verb)
    query = {"batch": "secret-batch", "name": "secret-batch" if "batch" in path else "j"}
    query |= {"task": "j_j1_0", "q": "secret", "userid": cast.values["volunteer_id"]}
    query |= {"format": "xml", "xml": 1, "teamid": 1, "team_id": 1}
    body = {"data": {"_token": token}}
    if path.startswith("/api/"):
        body = {"json": BODIES.get(path, {})}
    return cast.people[role].http.request(
        method,
        address[1:],
        params=query,
        follow_redirects=False,
        **(body if method != "GET" else {}),
    )


def is_refusal(response):
    is_sent_to_log_in = response.headers.get("location", "").startswith("/login")
    return response.status_code in (401, 403, 404) or is_sent_to_log_in


def test_nobody_reads_what_is_not_theirs(cast):
    before, seen = contents(cast.server), set()
    for path in (path for method, path in routes() if method == "GET"):
        for role in ROLES:
            response = ask(cast, role, "GET", path)
            assert response.status_code < 500
            if entitled("GET", path) != set(ROLES):
                assert is_refusal(response) == (role not in entitled("GET", path)), (role, path)
            for secret, knowing in cast.secrets.items():
                if secret in response.text.replace("=secret", "") and not is_refusal(response):
                    assert role in knowing, (role, path, secret)
                    seen.add(secret)
    assert seen == {secret for secret, knowing in cast.secrets.items() if knowing}
    assert contents(cast.server) == before


def test_nobody_changes_what_is_not_theirs(cast):
    before, tokens = contents(cast.server), {role: cast.people[role].token for role in ROLES}
    for method, path in (route for route in routes() if route[0] != "GET"):
        for role in set(ROLES) - entitled(method, path):
            assert is_refusal(ask(cast, role, method, path, tokens[role])), (role, method, path)
        if not path.startswith("/api/") and not path.endswith(".php"):
            for role in entitled(method, path) & {"admin", "vera"}:
                forged = ask(cast, role, method, path, tokens["stranger"])
                assert forged.status_code == 403, (role, path)
    assert contents(cast.server) == before


def test_a_form_from_another_site_is_refused_even_with_its_token(server):
    admin = admin_of(server)
    admin.http.headers["sec-fetch-site"] = "same-site"
    assert admin.open("admin/site").press("Save", about="mine").status == 403


@pytest.mark.parametrize("to", ["//evil.example", "https://evil.example", "\\\\evil", "a/../../b"])
def test_logging_in_leads_nowhere_else(server, to):
    given = {"email": server.admin.email, "password": server.admin.password, "next": to}
    assert Visitor(server).open("login").press("Log in", given).path == "admin"


def test_what_people_write_stays_text_on_every_page_and_in_xml_and_csv(server):
    label, admin = MARKUP.replace("/", ""), admin_of(server)
    vera = Visitor(server).join(MARKUP, "vera@example.org", allows_export=True)
    rows = [{"name": name, "in": b"x", "args": ["-x"]} for name in (label, "=1+1")]
    server.project.submit("upper", rows, label)
    told = MARKUP.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    facts = dict.fromkeys(("p_model", "os_name", "os_version", "domain_name"), told)
    own = server.client(vera.key, host_facts=facts, gpus={Resource.NVIDIA: 1}, gpu_model=told)
    compute(own, tasks=2, stderr=MARKUP.encode())
    compute(server.client(), None, state=3, exit_status=1, stderr=MARKUP.encode())
    server.settle()
    compute(server.client(), tasks=2)
    server.settle()
    vera.open("account/settings").press(
        "Save the profile", country=MARKUP, url='x.org/"><b/id="x">'
    )
    vera.open("teams").press("Found the team", name=MARKUP, description=MARKUP, country=MARKUP)
    markdown = MARKUP + " [a](javascript:alert(1)) ![b](http://elsewhere.example/b.png)"
    admin.open("admin/news").press("Post", title=MARKUP, body=markdown)
    admin.open("admin/site").press("Save", about=markdown, terms=markdown)

    showing = 0
    for visitor in (admin, vera):
        waiting, seen = ["", "admin", "admin/search?q=<b"], set()
        while waiting:
            if (path := waiting.pop()) in seen or re.search(r"\.\w+(\?|$)|outputs|#", path):
                continue
            seen.add(path)
            page = visitor.open(path).page
            assert visitor.status == 200 or (visitor is vera and "admin" in path), path
            assert "default-src 'none'" in visitor.response.headers["content-security-policy"]
            assert not page.xpath("//*[@id='x'] | //*[contains(@href, 'script:') or @style]"), path
            assert all(source.startswith("static/") for source in page.xpath("//@src")), path
            waiting += [link for link in page.xpath("//a/@href") if "://" not in link]
            showing += label[:16] in visitor.text
    assert showing > 40

    assert call(server, "show_user", format="xml", auth=vera.key).findtext("host/p_model") == MARKUP
    assert call(server, "team_lookup", team_id=1).findtext("description") == MARKUP
    assert call(server, "team_email_list", teamid=1).findtext("user/name") == MARKUP
    assert call(server, "am_get_info", account_key=vera.key).findtext("country") == MARKUP
    assert call(server, "notices").findtext("channel/item/title") == MARKUP
    assert "<b" not in call(server, "get_project_config").findtext("terms_of_use")
    assert own.call()["team_name"] == MARKUP
    assert ",'=1+1," in admin.http.get("admin/batches/1/jobs.csv").text
