"""Visits pages and fills in their forms: quickly over HTTP, or in Chromium."""

import shlex
import shutil
from contextlib import contextmanager
from urllib.parse import urljoin

import httpx
from lxml import etree, html
from playwright.sync_api import sync_playwright

from tests.support.processes import require_program
from tests.support.server import compute

PASSWORD = "correct horse"
_QUIET = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


class Visitor:
    def __init__(self, server):
        self.server = server
        self.http = httpx.Client(
            base_url=server.url, trust_env=False, verify=False, timeout=60, follow_redirects=True
        )

    def _arrive(self, response):
        self.response, self.status = response, response.status_code
        self.path = str(response.url).removeprefix(self.server.url)
        self.page = html.fromstring(response.text)
        self.text = " ".join(" ".join(self.page.find(".//main").itertext()).split())
        return self

    def open(self, path):
        return self._arrive(self.http.get(path))

    def follow(self, label):
        return self.open(self.page.xpath("//a[normalize-space() = $x]/@href", x=label)[0])

    def press(self, label, fields=(), uploads=None, **more):
        """Send the form that has this button, with any fields changed."""
        button = self.page.xpath("//button[normalize-space() = $x]", x=label)[0]
        form, data = next(button.iterancestors("form")), {}
        for name, value in form.form_values():
            data.setdefault(name, []).append(value)
        for name, value in dict(fields, **more).items():
            assert name in form.inputs, f"the form has no {name}"
            data[name] = value
        data |= {button.get("name"): button.get("value")} if button.get("name") else {}
        address = urljoin(self.server.url, form.action)
        return self._arrive(self.http.post(address, data=data, files=uploads))

    def said(self, role):
        notes = self.page.xpath("//*[@role = $x and not(@hidden)]", x=role)
        return " ".join(note.text_content().strip() for note in notes)

    @property
    def secret(self):
        return self.page.findtext(".//*[@role='status']/pre")

    @property
    def token(self):
        return self.open("login").page.xpath("//input[@name='_token']/@value")[0]

    def log_in(self, email, password=PASSWORD):
        return self.open("login").press("Log in", email=email, password=password)

    def join(self, name, email=None, **more):
        self.email = email or f"{name}@example.org"
        fields = {"name": name, "email": self.email, "password": PASSWORD, "terms": True}
        self.open("join").press("Make my account", fields | more)
        for row in self.server.sql("SELECT id, account_key, email FROM volunteers"):
            if row[2] == self.email:
                self.id, self.key = row[:2]
        return self


def admin_of(server):
    return Visitor(server).log_in(server.admin.email, server.admin.password)


def submitter_of(server, name, apps=("upper",), **quotas):
    server.project.add_submitter(email := f"{name}@example.org", apps, **quotas)
    link = server.project.password_link(email)
    return Visitor(server).open(link).press("Set the password", password=PASSWORD)


def earning(server, name, **more):
    """A volunteer with a host that has earned credit."""
    visitor = Visitor(server).join(name, **more)
    visitor.client = server.client(visitor.key, name=f"{name}-box")
    server.submit(prefix=f"for{visitor.id}-")
    for client in (visitor.client, server.client()):
        compute(
            client, elapsed_time=600, stderr=f"/home/{name}".encode() * (client is visitor.client)
        )
    server.settle()
    return visitor


def call(server, name, /, **arguments):
    """One of BOINC's web calls."""
    return etree.fromstring(server.http.get(f"{name}.php", params=arguments).content)


@contextmanager
def chromium(scratch, prefix=()):
    """A page that fails its test if it breaks the content security policy or raises an error."""
    require_program("chromium", "chromium")
    command = shlex.join([*prefix, shutil.which("chromium")])
    (starter := scratch / "chromium").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    starter.chmod(0o755)
    faults = []
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=starter, args=_QUIET).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert faults == []
