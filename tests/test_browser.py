"""The main paths of an admin, a submitter and a volunteer, in Chromium."""

import re
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from bench.neighbours import eventually
from minga import Project
from tests.support.browsing import PASSWORD, chromium
from tests.support.server import compute, fail, write_app

expect.set_options(timeout=30_000)


@pytest.fixture
def page(server, tmp_path):
    with chromium(tmp_path) as page:
        yield page


def fill(page, button, fields=()):
    form = page.locator("form", has=page.get_by_role("button", name=button, exact=True))
    for label, value in dict(fields).items():
        field = form.get_by_label(re.compile(rf"^\s*{label}")).first
        field.set_checked(value) if isinstance(value, bool) else field.fill(value)
    with page.expect_navigation():
        form.get_by_role("button", name=button, exact=True).click()


def go(page, *labels):
    for label in labels:
        with page.expect_navigation():
            page.get_by_role("link", name=label, exact=True).first.click()


def shows(page, *texts):
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)


def log_in(page, url, email, password):
    page.goto(f"{url}admin")
    fill(page, "Log in", {"Email address": email, "Password": password})


def test_an_admin_runs_a_batch_and_looks_into_a_failure(server, page):
    log_in(page, server.url, server.admin.email, server.admin.password)
    shows(page, "What to do next", "No batch is open")
    go(page, "Submit")
    files = [{"name": f"{n}.txt", "mimeType": "text/plain", "buffer": b"hi"} for n in "ab"]
    page.get_by_label("Input files").set_input_files(files)
    fill(page, "Submit", {"Batch": "first"})
    shows(page, "Submitted 2 jobs to the batch first", "no host has called")

    fail(server.client(name="shaky"))
    server.settle()
    for _ in range(2):
        compute(server.client(), tasks=2, peaks=(3 << 20, 5 << 20, 7 << 20), stderr=b"all well")
    server.settle()
    # With no reload.
    shows(page, "2 of 2 jobs ended", "The program exited with status 1")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download outputs").click()
    assert ZipFile(download.value.path()).read("b/out") == b"HELLO"

    go(page, "Ended last")
    page.locator("#jobs").get_by_role("link", name="a", exact=True).click()
    shows(page, "went to host 1", "earned", "The job ended")
    go(page, server.project.job("a").accepted_task)
    shows(page, "Peak working set3 MB", "Peak swap5 MB", "Peak disk7 MB", "all well", "that claims")

    page.get_by_label("Search").fill("SHAK")
    page.keyboard.press("Enter")
    go(page, "shaky")
    fill(page, "Block")
    shows(page, "The project has blocked this computer")
    go(page, "Recall its results")
    fill(page, "Recall")
    go(page, "Audit log")
    shows(page, "Recalled the host 1", "Changed host 1: blocked = true", "Publish app: app = upper")


def test_a_submitter_is_let_in_sweeps_and_makes_a_token(server, page):
    server.add_app(name="sweeper", toml="inputs = []")
    server.submit(batch="not-theirs")
    log_in(page, server.url, server.admin.email, server.admin.password)
    go(page, "People")
    page.get_by_text("Add a submitter").click()
    fill(page, "Add the submitter", {"Email address": "ana@example.org", "sweeper": True})
    link = page.locator("[role=status] pre").inner_text()
    fill(page, "Log out")

    page.goto(link)
    fill(page, "Set the password", {"New password": PASSWORD})
    shows(page, "There are no batches yet")
    go(page, "Submit a batch")
    fill(page, "Submit", {"Batch": "seeds", "Sweep": "seed=1..5", "Arguments": "--seed {sede}"})
    shows(page, "did you mean 'seed'?")
    fill(page, "Submit", {"Arguments": "--seed {seed}"})
    shows(page, "0 of 5 jobs ended", "--seed 5")
    for button, outcome in {"Pause": "paused", "Resume": "waiting", "Cancel": "cancelled"}.items():
        fill(page, button)
        expect(page.locator("h1")).to_contain_text(outcome)

    go(page, "Tokens")
    fill(page, "Make the token", {"What it is for": "notebook"})
    token = page.locator("[role=status] pre").inner_text()
    assert [batch.name for batch in Project(server.url, token).status().batches] == ["seeds"]


def test_a_volunteer_joins_on_a_phone_earns_credit_and_leaves(server, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(server.url)
    go(page, "Join the project")
    given = {"Name": "Vera", "Email address": "vera@example.org", "Password": PASSWORD}
    fill(page, "Make my account", given | {"I accept": True})
    key = page.locator("details pre").text_content().split()[-1]
    server.submit()
    for client in (own := server.client(key, name="laptop"), server.client()):
        compute(client, elapsed_time=3600)
    server.settle()

    go(page, "Computers", "laptop")
    shows(page, "Why no work?", "valid")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    go(page, "Computing")
    fill(page, "Save", {"% of the CPUs": "50"})
    assert float(own.call()["global_preferences/max_ncpus_pct"]) == 50
    go(page, "Teams")
    page.get_by_text("Found a team").click()
    fill(page, "Found the team", {"Name": "Andes"})
    go(page, "Leaders", "Vera")
    shows(page, "Andes", "Credit over time")

    go(page, "Account", "Settings")
    page.locator("summary", has_text="Erase my account").click()
    fill(page, "Erase my account for good", {"Password": PASSWORD})
    go(page, "Leaders")
    expect(page.locator("main")).not_to_contain_text("Vera")


def test_a_switch_on_the_page_reaches_a_stock_clients_next_reply(world, tmp_path):
    world = world()
    world.minga("app", "add", write_app(tmp_path / "app"))
    client = world.client("own")
    client.attach(world.admin["weak_key"])

    def saved_reply(holding):
        texts = (file.read_text() for file in client.folder.glob("sched_reply_*"))
        return next((text for text in texts if holding in text), None)

    def reply_that_brings(job):
        world.submit([(job, "")])
        client.update()
        return eventually(lambda: saved_reply(f"<name>{job}_"), 90)

    with chromium(tmp_path, world.prefix) as page:
        log_in(page, world.url, world.admin["email"], world.admin["password"])
        assert "<fraction_done_exact>0<" in reply_that_brings("before")
        go(page, "Apps", "upper")
        fill(page, "Save", {"Progress is exact": True})
    assert "<fraction_done_exact>1<" in reply_that_brings("after")
