"""Puts the routes together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from minga.db.identity import Identity, load_identity
from minga.project_folder import ProjectFolder
from minga.web import api, boinc, console, errors, site
from minga.web.aliases import Aliases
from minga.web.closing import closing_for_clients
from minga.web.connections import Impatient
from minga.web.hot_path import HotPath
from minga.web.parameters import MAX_FORM_SIZE
from minga.web.services import Project, open_services


def server_config(folder: ProjectFolder, identity: Identity) -> uvicorn.Config:
    proxies = [str(network) for network in folder.settings.trusted_proxies]
    return uvicorn.Config(
        create_app(folder, identity),
        loop="uvloop",
        http=Impatient,
        ws="none",
        lifespan="on",
        proxy_headers=bool(proxies),
        forwarded_allow_ips=proxies,
        # Clients put password hashes in query strings.
        access_log=False,
        log_config=None,
        server_header=False,
        timeout_graceful_shutdown=10,
    )


def create_app(folder: ProjectFolder, identity: Identity) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        async with open_services(folder, identity) as services:
            yield {"services": services}

    prefix = folder.settings.path.removesuffix("/")
    app = FastAPI(
        title="Minga",
        version=version("minga"),
        lifespan=lifespan,
        max_body_size=MAX_FORM_SIZE,
        openapi_url=f"{prefix}/api/openapi.json",
        # These pages load scripts from other sites.
        docs_url=None,
        redoc_url=None,
    )
    for router in (api.router, boinc.router, site.router, console.router):
        app.include_router(router, prefix=prefix)
    for path in {"/healthz", f"{prefix}/healthz"}:
        app.add_api_route(path, _health, include_in_schema=False)
    for error in errors.EXPLAINED:
        app.add_exception_handler(error, errors.explain)
    return closing_for_clients(Aliases(HotPath(app, folder.settings.path), folder.settings))


async def _health(project: Project) -> dict[str, str]:
    await load_identity(project.engine)
    return {"status": "ready"}
