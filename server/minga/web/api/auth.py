"""Who is calling the API, as a dependency for each scope."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import (
    HTTPAuthorizationCredentials,
    HTTPBearer,
)

from minga.accounts.callers import Caller, Scope
from minga.accounts.tokens import caller_holding
from minga.errors import ForbiddenError
from minga.web.services import Project

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def caller(project: Project, bearer: _Bearer) -> Caller:
    if bearer:
        async with project.engine.connect() as connection:
            if found := await caller_holding(connection, bearer.credentials):
                return found
    raise HTTPException(
        401,
        "the token is missing, expired, revoked or not this project's; set MINGA_TOKEN to one "
        "from an admin, or to the contents of the project's keys/admin.token",
        {"www-authenticate": "Bearer"},
    )


Reader = Annotated[Caller, Depends(caller)]


def _with_scope(scope: Scope) -> Callable[[Caller], Awaitable[Caller]]:
    async def check(who: Reader) -> Caller:
        who.require(scope)
        return who

    return check


admin = _with_scope("admin")
Admin = Annotated[Caller, Depends(admin)]
Submitter = Annotated[Caller, Depends(_with_scope("submit"))]


async def _overseer(who: Reader) -> Caller:
    if not who.is_admin:
        raise ForbiddenError("that takes an admin's token, with the scope read or admin")
    return who


Overseer = Annotated[Caller, Depends(_overseer)]
