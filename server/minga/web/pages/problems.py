"""Tells a visitor what went wrong: above their form, with what they typed, or else on a page."""

from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import Response
from starlette.datastructures import FormData
from starlette.types import Message, Receive, Scope, Send

from minga.web.pages.guards import LoggedOutError
from minga.web.pages.visitor import Refused, Visitor

_OF_ONE_REQUEST = ("route", "router", "endpoint", "path_params", "fastapi", "minga.visitor")


class _PageAgain(Response):
    def __init__(self, visitor: Visitor, refused: Refused) -> None:
        super().__init__()
        path, _, query = visitor.back.partition("?")
        path = visitor.settings.path + path
        self._scope = {
            key: value
            for key, value in visitor.request.scope.items()
            if not key.startswith(("starlette", *_OF_ONE_REQUEST))
        } | {
            "method": "GET",
            "path": path,
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "minga.refused": refused,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread: list[Message] = [{"type": "http.request"}]

        async def no_body() -> Message:
            # A streamed reply goes on asking, to hear of a disconnection.
            return unread.pop() if unread else await receive()

        await scope["app"](self._scope, no_body, send)


def problem_page(request: Request, error: Exception, problem: str, status: int) -> Response:
    visitor: Visitor = request.scope.get("minga.visitor") or Visitor(request)
    if isinstance(error, LoggedOutError):
        wanted = visitor.here if request.method == "GET" else ""
        return visitor.go("login" + f"?{urlencode({'next': wanted})}" * bool(wanted))
    if visitor.back and status < 500 and not visitor.back.endswith((".csv", ".zip", ".json")):
        return _PageAgain(visitor, Refused(problem, status, visitor.form))
    request.scope.setdefault("minga.refused", Refused(problem, status, FormData()))
    return visitor.page("problem")
