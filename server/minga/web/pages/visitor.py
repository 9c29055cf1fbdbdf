"""Whoever asks for a page: their session, the form that they sent, and the answer to it."""

import hmac
import re
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson
from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from starlette.datastructures import FormData

from minga.accounts import sessions
from minga.accounts.callers import Caller
from minga.accounts.sessions import Viewer
from minga.actions import audit
from minga.db.engine import Connection
from minga.errors import ForbiddenError, MingaError
from minga.web.pages.rendering import HEADERS, templates
from minga.web.services import Services

_OWN_ADDRESS = re.compile(r"([a-z][\w.-]*(/[\w.-]+)*)?(\?[!-~]*)?", re.ASCII)
_BEFORE = "_was_"


class Refused(NamedTuple):
    """A form whose page is being shown again."""

    problem: str
    status: int
    typed: FormData


def own_address(given: str, otherwise: str = "") -> str:
    """One below the project's, so that no link can send a visitor elsewhere."""
    return given if given and _OWN_ADDRESS.fullmatch(given) and "/." not in given else otherwise


class Visitor:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.project: Services = request.state.services
        self.engine, self.settings = self.project.engine, self.project.settings
        self.now = datetime.now(UTC)
        self.viewer: Viewer | None = None
        self.form = FormData()
        # Cookies do not keep ports apart, so each project names its own.
        self._name = f"minga_{self._signed('cookie name')[:8]}"
        self._cookie = request.cookies.get(self._name, "")
        self._has_new_cookie = False

    @property
    def me(self) -> Viewer:
        assert self.viewer
        return self.viewer

    @property
    def caller(self) -> Caller:
        assert self.me.caller
        return self.me.caller

    @property
    def path(self) -> str:
        return str(self.request.scope["path"]).removeprefix(self.settings.path)

    @property
    def here(self) -> str:
        query = self.request.scope["query_string"].decode("latin-1")
        return own_address(f"{self.path}?{query}" if query else self.path)

    @property
    def back(self) -> str:
        """The page that the form is on."""
        return own_address(self.text("_back"))

    def _signed(self, text: str) -> str:
        return hmac.digest(self.project.identity.secret, text.encode(), "sha256").hex()

    async def recognise(self) -> None:
        if self._cookie:
            async with self.engine.connect() as connection:
                self.viewer = await sessions.viewer_with(connection, self._cookie, self.now)

    async def log_in(self, volunteer_id: int) -> None:
        async with self.engine.begin() as connection:
            await sessions.end(connection, self._cookie)
            self._cookie = await sessions.begin(connection, volunteer_id, self.now)
            self.viewer = await sessions.viewer_with(connection, self._cookie, self.now)
        self._has_new_cookie = True

    async def log_out(self) -> None:
        async with self.engine.begin() as connection:
            await sessions.end(connection, self._cookie)

    def form_token(self) -> str:
        if not self._cookie:
            self._cookie, self._has_new_cookie = secrets.token_urlsafe(32), True
        return self._signed(f"form {self._cookie}")

    async def read_form(self) -> None:
        if self.request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            raise ForbiddenError("that form was sent from another site")
        form = await self.request.form(max_fields=2000, max_files=1001)
        if not hmac.compare_digest(str(form.get("_token")).encode(), self.form_token().encode()):
            raise ForbiddenError(
                "the page was out of date, or cookies are off; go back, reload it and try again"
            )
        self.form = form
        if any("\0" in f"{key}{value}" for key, value in form.multi_items()):
            raise MingaError("the form holds a NUL character; remove it")

    def text(self, name: str) -> str:
        value = self.form.get(name)
        return value.replace("\r\n", "\n") if isinstance(value, str) else ""

    def is_ticked(self, name: str) -> bool:
        return self.text(name) == "true"

    def texts(self, name: str) -> list[str]:
        return [value for value in self.form.getlist(name) if isinstance(value, str)]

    def fields(self) -> dict[str, Any]:
        """An empty one is None."""
        return {name: self.text(name).strip() or None for name in self.form if name[:1] != "_"}

    def changes(self) -> dict[str, Any]:
        """Only the fields that were edited, so that nobody else's edits are undone."""
        return {
            name: value
            for name, value in self.fields().items()
            if _BEFORE + name not in self.form or self.text(_BEFORE + name) != self.text(name)
        }

    def page(self, template: str, values: Mapping[str, object] = {}, /, **more: object) -> Response:
        refused: Refused | None = self.request.scope.get("minga.refused")
        note = self._note()
        facts = {"visitor": self, "project": self.settings, "refused": refused, "note": note}
        html = templates.get_template(f"{template}.html").render(facts | {**values, **more})
        response = HTMLResponse(html, refused.status if refused else 200, HEADERS)
        if note:
            response.delete_cookie(f"{self._name}_note", self.settings.path)
        return self._with_cookie(response)

    def go(self, to: str | None = None, message: str = "", secret: str = "") -> Response:
        """By default, back. The next page shows the message, and any secret, once."""
        address = self.settings.path + (self.back if to is None else to)
        response = RedirectResponse(address, 303, HEADERS)
        if message:
            note = urlsafe_b64encode(orjson.dumps([message[:500], secret])).decode()
            self._set(response, "_note", f"{self._signed(f'note {note}')}{note}", 60)
        return self._with_cookie(response)

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[Connection]:
        async with self.engine.begin() as connection:
            yield connection
        if self.path.startswith("admin"):
            self.project.scheduler.feeder.note_change()

    async def logged(
        self, connection: Connection, what: str, to: str | None = None, secret: str = ""
    ) -> Response:
        """Like `go`, and the change is in the audit log if its transaction commits."""
        await audit.record(connection, self.me.id, what, self.back if to is None else to)
        return self.go(to, what, secret)

    def _note(self) -> list[str] | None:
        stored = self.request.cookies.get(f"{self._name}_note", "")
        seal, note = stored[:64], stored[64:]
        if hmac.compare_digest(seal.encode(), self._signed(f"note {note}").encode()):
            return list(orjson.loads(urlsafe_b64decode(note)))
        return None

    def _set(self, response: Response, ending: str, value: str, seconds: float) -> None:
        path, is_secure = self.settings.path, self.settings.url.startswith("https:")
        response.set_cookie(
            self._name + ending, value, int(seconds), path=path, secure=is_secure, httponly=True
        )

    def _with_cookie(self, response: Response) -> Response:
        if self._has_new_cookie:
            self._set(response, "", self._cookie, sessions.LASTS.total_seconds())
        return response
