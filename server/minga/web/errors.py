"""Turns an error into the reply that its caller reads: JSON, BOINC's XML, or a page."""

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from minga import errors
from minga.db.engine import DATABASE_ERRORS, brief, is_contention, is_outage
from minga.logs import log
from minga.protocol.accounts import AccountError, AccountFault
from minga.web.boinc.replies import xml
from minga.web.pages.problems import problem_page

EXPLAINED = (errors.MingaError, RequestValidationError, HTTPException, *DATABASE_ERRORS)

_STATUSES: dict[type, int] = {
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.TooOftenError: 429,
    errors.UnavailableError: 503,
}
_FAULTS = {404: AccountFault.NO_SUCH_ACCOUNT, 503: AccountFault.PROJECT_DOWN}
_FOR_PEOPLE = {404: "there is no such page", 413: "that is more than this form takes"}


def problem_of(error: Exception) -> tuple[str, int]:
    if isinstance(error, DATABASE_ERRORS):
        if not is_outage(error) and not is_contention(error):
            raise error
        log.warning("a request was put off", cause=brief(error))
        return "the server's database or disk is unavailable; try again, or see its log", 503
    if isinstance(error, RequestValidationError):
        return errors.describe(each | {"loc": each["loc"][1:]} for each in error.errors()[:5]), 422
    if isinstance(error, HTTPException):
        return error.detail, error.status_code
    return str(error), _STATUSES.get(type(error), 400)


async def explain(request: Request, error: Exception) -> Response:
    problem, status = problem_of(error)
    path = request.scope["path"].removeprefix(request.state.services.settings.path)
    if path.startswith("api/") or path.endswith("healthz"):
        return JSONResponse({"detail": problem}, status, getattr(error, "headers", None))
    if isinstance(error, HTTPException):
        problem = _FOR_PEOPLE.get(status, problem)
    elif path.endswith(".php"):
        fault = _FAULTS.get(status, AccountFault.GENERAL)
        fault = error.fault if isinstance(error, AccountError) else fault
        return xml("error", {"error_num": fault, "error_msg": problem})
    return problem_page(request, error, problem, status)
