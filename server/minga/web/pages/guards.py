"""Who may ask for a page, as a dependency for each role. No form is read before that is known."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse

from minga.errors import ForbiddenError, MingaError
from minga.web.pages.visitor import Visitor

Before = Annotated[int, Query(ge=1, lt=2**31)]
NEWEST = 2**31 - 1


class LoggedOutError(MingaError):
    """The page is for people who are logged in."""


def _logged_in(visitor: Visitor) -> None:
    if not visitor.viewer:
        raise LoggedOutError("log in first")


def _holding_a_role(visitor: Visitor) -> None:
    _logged_in(visitor)
    if not visitor.me.has_role:
        raise ForbiddenError("the console is for the project's admins and submitters")
    if not visitor.me.caller:
        raise ForbiddenError(
            "to show that this account is yours, set your password through a link first. An admin "
            "can make one" + ", or use “Forgot your password?”" * bool(visitor.settings.mail)
        )


def _admin(visitor: Visitor) -> None:
    _holding_a_role(visitor)
    if not visitor.me.is_admin:
        raise ForbiddenError("that is for the project's admins")


def _admitting(check: Callable[[Visitor], None]) -> Callable[[Request], AsyncIterator[Visitor]]:
    async def admit(request: Request) -> AsyncIterator[Visitor]:
        visitor = request.scope["minga.visitor"] = Visitor(request)
        await visitor.recognise()
        check(visitor)
        try:
            if request.method == "POST":
                await visitor.read_form()
            yield visitor
        finally:
            await request.close()

    return admit


Anyone = Annotated[Visitor, Depends(_admitting(lambda _: None))]
Member = Annotated[Visitor, Depends(_admitting(_logged_in))]
Staff = Annotated[Visitor, Depends(_admitting(_holding_a_role))]
Admin = Annotated[Visitor, Depends(_admitting(_admin))]


def page_router(prefix: str = "") -> APIRouter:
    return APIRouter(prefix=prefix, include_in_schema=False, default_response_class=HTMLResponse)
