"""Puts the routes together, and turns errors into the replies that each kind of caller reads."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.types import ASGIApp

from minga.db.engine import DATABASE_ERRORS, brief, is_outage
from minga.db.identity import Identity, load_identity
from minga.errors import ForbiddenError, MingaError, NotFoundError, UnavailableError, describe
from minga.logs import log
from minga.protocol.accounts import AccountError, AccountFault, render_error
from minga.settings import ProjectFolder
from minga.web import api, clients, dashboard, site
from minga.web.closing import closing_for_clients
from minga.web.hot_path import HotPath
from minga.web.parameters import MAX_JSON_SIZE
from minga.web.services import Project, open_services

_STATUSES: dict[type, int] = {ForbiddenError: 403, NotFoundError: 404, UnavailableError: 503}


def server_config(folder: ProjectFolder, identity: Identity) -> uvicorn.Config:
    proxies = [str(network) for network in folder.settings.trusted_proxies]
    return uvicorn.Config(
        create_app(folder, identity),
        loop="uvloop",
        http="httptools",
        ws="none",
        lifespan="on",
        proxy_headers=bool(proxies),
        forwarded_allow_ips=proxies,
        # Clients put password hashes in query strings.
        access_log=False,
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=10,
    )


def create_app(folder: ProjectFolder, identity: Identity) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        async with open_services(folder, identity) as services:
            yield {"services": services, "figures": site.Figures()}

    prefix = folder.settings.path.removesuffix("/")
    app = FastAPI(
        title="Minga",
        version=version("minga"),
        lifespan=lifespan,
        max_body_size=MAX_JSON_SIZE,
        openapi_url=f"{prefix}/api/openapi.json",
        # These pages load scripts from other sites.
        docs_url=None,
        redoc_url=None,
    )
    for router in (site.router, dashboard.router, clients.router, api.router):
        app.include_router(router, prefix=prefix)
    for path in {"/healthz", f"{prefix}/healthz"}:
        app.add_api_route(path, _health, include_in_schema=False)
    for error in (MingaError, AccountError, RequestValidationError, *DATABASE_ERRORS):
        app.add_exception_handler(error, _explain)
    return closing_for_clients(HotPath(app, folder.settings.path))


async def _health(project: Project) -> dict[str, str]:
    await load_identity(project.engine)
    return {"status": "ready"}


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, DATABASE_ERRORS):
        if not is_outage(error):
            raise error
        log.warning("a request was put off", cause=brief(error))
        error = UnavailableError("the server's database or disk is unavailable; see its log")
        if request.url.path.endswith(".php"):
            error = AccountError(AccountFault.PROJECT_DOWN, "The project is down. Try again later.")
    if isinstance(error, AccountError):
        return clients.Xml(render_error(error))
    if isinstance(error, RequestValidationError):
        problems = [problem | {"loc": problem["loc"][1:]} for problem in error.errors()[:5]]
        return JSONResponse({"detail": describe(problems)}, 422)
    return JSONResponse({"detail": str(error)}, _STATUSES.get(type(error), 400))
