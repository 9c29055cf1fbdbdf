"""What admins and submitters do and see in the console."""

from datetime import UTC, datetime, timedelta
from io import BytesIO
from zipfile import ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga import Project
from minga.errors import MingaError
from minga.protocol.resources import Resource
from minga.web.console import downloads
from minga.web.pages.charts import chart
from tests.support.browsing import PASSWORD, Visitor, admin_of, earning, submitter_of
from tests.support.server import LARGE, LINUX, compute, fail


def files(*names):
    return [("files", (name, name.encode())) for name in names]


def submit(visitor, uploads=None, **fields):
    return visitor.open("admin/submit").press("Submit", fields, uploads)


def test_a_new_projects_dashboard_says_what_to_do_until_it_is_done(start_server):
    admin = admin_of(server := start_server())
    assert "minga app new" in admin.text
    server.add_app()
    server.client()
    assert len(admin.open("admin").page.xpath("//li[@class='done']")) == 2
    server.submit()
    assert "What to do next" not in admin.open("admin").text


def test_an_edit_of_an_app_lasts_until_app_toml_changes_that_setting(server):
    admin = admin_of(server).open("admin/apps/upper")
    stale = admin_of(server).open("admin/apps/upper")
    admin.press("Save", {"limits.cpu_in_progress": 1}, weight=3)
    stale.press("Save", fraction_done_exact=True)
    assert "quorum of 2" in admin.press("Save", quorum=1, adaptive_replication=True).said("alert")
    server.submit(9)
    reply = server.client(cpus=2).call(1e6, cpu=2)
    assert (len(reply.tasks), reply["app/fraction_done_exact"]) == (2, "1")

    assert "fraction_done_exact stays" in " ".join(server.add_app(toml="weight = 5").notes)
    app = server.project.app("upper")
    assert (app.weight, app.fraction_done_exact, app.limits.cpu_in_progress) == (5, True, 1)
    assert not server.project.set("app", "upper", {"fraction_done_exact": None})[
        "fraction_done_exact"
    ]
    with pytest.raises(MingaError, match="cannot be set here"):
        server.project.set("app", "upper", {"inputs": "x"})
    admin.open("admin/apps/upper").press("Deprecate")
    assert server.project.versions()[0].stage == "deprecated"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_names_the_files_that_came_with_it(server, encoding):
    table = "My jobs\r\nName;IN;Args\r\n\r\none;data\\é 1.txt;007\r\ntwo;b.txt;1e5\r\n".encode(
        encoding
    )
    admin = submit(
        admin_of(server), [*files("e\u0301 1.txt", "b.txt"), ("table", ("t.csv", table))]
    )
    assert "Submitted 2 jobs" in admin.said("status")
    client = server.client()
    tasks = client.call(cpu=2).tasks
    assert [task.command_line.split()[0] for task in tasks] == ["007", "1e5"]
    assert client.download(tasks[1].inputs[0]) == b"b.txt"


def test_a_submission_reads_nothing_of_the_servers_and_keeps_to_its_limits(server):
    ana = submitter_of(server, "ana", max_jobs=50)
    on_the_server = f"in\n{server.folder.admin_token}\n".encode()
    for uploads, fields, problem in [
        ([("table", ("t.csv", on_the_server))], {}, "line 2: 'admin.token' is not among the files"),
        ([("table", ("t.csv", b"who\n"))], {}, "t.csv: it has no header"),
        (None, {"settings": "in=/etc/passwd", "args": "x"}, "not among the files"),
        (files("a"), {"args": "{in.__class__}"}, "give only a name"),
        (files("a"), {"sweep": "n=1", "args": "{n:999999999}"}, "give only a name"),
        (files("a"), {"sweep": "n=1..99999999"}, "100,000 values"),
        (files("a"), {"sweep": "n=1..51"}, "quota is 50"),
        (files("a"), {"settings": "host=1"}, "only an admin"),
        (files("a"), {"batch": "../x"}, "cannot name a folder"),
        (files("a", "a"), {}, "rename one"),
        (None, {}, "choose some files"),
    ]:
        said = submit(ana, uploads, **fields).said("alert")
        assert problem.lower() in said.lower()
        assert str(server.folder.files) not in said
    assert server.counts() == {}
    assert list((server.folder.files / "incoming").iterdir()) == []


def test_a_form_that_is_sent_twice_submits_once(server):
    admin = admin_of(server).open("admin/submit")
    form = admin.page
    admin.press("Submit", uploads=files("a", "b")).page = form
    assert "submitted already" in admin.press("Submit", uploads=files("a", "b")).said("status")
    assert server.counts() == {"waiting": 2}


def test_downloads_hold_every_job_and_output(server, monkeypatch):
    monkeypatch.setattr(downloads, "_PAGE", 2)
    server.submit(6, batch='é "x"')
    for _ in range(2):
        compute(server.client(cpus=5), LARGE, tasks=5)
    server.settle()
    admin = admin_of(server)
    archive = ZipFile(BytesIO(admin.http.get("admin/batches/1/outputs.zip").content))
    assert {name: archive.read(name) for name in archive.namelist()} == {
        f"job{n}/out": LARGE for n in range(5)
    }
    table = admin.http.get("admin/batches/1/jobs.csv")
    assert [line.split(",")[1] for line in table.text.splitlines()[1:]] == [
        f"job{n}" for n in range(6)
    ]
    assert table.headers["content-disposition"].endswith("%C3%A9%20%22x%22.csv")


def test_a_batch_is_placed_retried_and_retired(server):
    server.submit()
    host, admin = server.client(), admin_of(server)
    assert "no host 9" in admin.open("admin/batches/1").press("Save", host=9).said("alert")
    admin.press("Save", host=host.host_id, weight=2)
    assert not server.client().call(cpu=1).tasks
    assert "Of 2 hosts tried, 1 could take it" in admin.open("admin/jobs/1").text
    admin.open("admin/batches/1").press("Save", host="")
    admin.open("admin/jobs/1").press("Place the job", priority=4)
    assert server.project.set("job", "job0", {})["priority"] == 4
    while server.counts() != {"failed": 1}:
        fail(server.client())
        server.settle()
    assert "Retried 1 job" in admin.open("admin/batches/1").press("Retry them", memory="1 GB").text
    admin.press("Cancel").press("Retire")
    server.run("purge")
    assert "retired" in admin.open("admin/batches/1").text
    assert admin.open("admin/jobs/1").status == 404


def test_plan_classes_and_the_dashboard_say_what_stops_hosts(server, tmp_path):
    spec = "<plan_class><name>wide</name><min_ncpus>8</min_ncpus></plan_class>"
    (tmp_path / "classes.xml").write_text(f"<plan_classes>{spec}</plan_classes>")
    server.project.add_plan_classes(tmp_path / "classes.xml")
    server.submit(memory="64 GB")
    for cpus in (1, 2, 16):
        server.client(cpus=cpus, gpus={Resource.NVIDIA: 2} if cpus > 8 else {}).call(cpu=1)
    admin = admin_of(server)
    assert "CPU 3 19 NVIDIA GPU 1 2" in admin.text
    assert "Memory Submit the jobs with less memory , if they can do with it. 3" in admin.text
    assert "wide loaded CPU 1 8 CPUs (2)" in admin.open("admin/plan-classes").text


def test_tasks_are_paged_without_loss_though_sent_at_one_moment(server):
    server.submit(70)
    client = server.client(cpus=70)
    compute(client, tasks=30)
    client.call(cpu=40)
    admin, names = admin_of(server).open("admin/hosts/1"), []
    for _ in range(2):
        names += admin.page.xpath("//td/a[starts-with(@href, 'admin/jobs')]/text()")
        admin.follow("Older") if "Older" in admin.text else None
    assert len(names) == len(set(names)) == 70


def test_an_admin_is_made_and_unmade_by_another(server):
    admin = admin_of(server).open("admin/people").press("Add the admin", email="Bo@example.org")
    bo = Visitor(server).open(admin.secret).press("Set the password", password=PASSWORD)
    theirs = Project(
        server.url, bo.open("admin/tokens").press("Make the token", scope="admin").secret
    )
    assert bo.http.post("admin/people/2/remove-role", data={"_token": bo.token}).status_code == 403
    with pytest.raises(MingaError, match="take that away first"):
        theirs.set("volunteer", "1", {"blocked": True})
    admin.open("admin/people/2").press("Take the role away")
    assert bo.open("admin").status == 403
    with pytest.raises(MingaError, match="revoked"):
        theirs.status()
    log = admin.open("admin/audit").text
    assert "Made token 2" in log
    assert "minga_" not in log
    assert "password/" not in log


def test_a_large_project_shows_snapshots_that_a_duty_keeps_fresh(server):
    vera = earning(server, "vera")
    server.add_app(name="gpu", versions=[f"1.0/{LINUX}__cuda"])
    admin = admin_of(server)
    pages = ["admin", "status", "leaders", "admin/plan-classes", "admin/reports/usage"]
    server.run("figures")
    assert not any("Counted" in admin.open(page).text for page in pages)
    server.sql("SELECT setval('hosts_id_seq', 5000)")
    server.client()
    assert server.run("figures") == [13]
    server.submit(4)
    assert all("Counted" in admin.open(page).text for page in pages)
    assert "Jobs waiting 0" in admin.open("admin").text
    server.run("figures", days_later=1)
    assert "Jobs waiting 4" in admin.open("admin").text
    vera.open("account/settings").press("Erase my account for good", password=PASSWORD)
    assert "vera" not in admin.open("leaders").text
    server.sql("UPDATE snapshots SET content = '1'")
    assert all(admin.open(page).status == 200 for page in pages)


def test_history_is_kept_for_charts_and_forgotten_in_time(server):
    vera = earning(server, "vera")
    server.run("figures", "history")
    server.sql("UPDATE credit_days SET day = day - 1, total = total / 2")
    server.sql("UPDATE volunteers SET created_at = created_at - interval '3 days'")
    assert len(vera.open("account").page.find(".//polyline").get("points").split()) == 3
    server.run("history", days_later=400)
    for table in ("samples", "sessions", "audit", "volunteers WHERE signup_network IS NOT NULL"):
        assert server.sql(f"SELECT count(*) FROM {table}") == [(0,)]


@given(
    st.dictionaries(
        st.integers(0, 10**8), st.floats(0, 1e18).map(lambda x: round(x, 9)), min_size=2
    )
)
def test_a_chart_stays_on_its_canvas(values):
    start = datetime(2027, 1, 1, tzinfo=UTC)
    drawn = chart(
        {"x": [(start + timedelta(seconds=s), v) for s, v in sorted(values.items())]}, str
    )
    assert all(0 <= float(n) <= 100 for n in drawn.lines["x"].replace(",", " ").split())
    assert sum(tip.width for tip in drawn.tips) == pytest.approx(100)
