"""What the routes of one web process share."""

from asyncio import Semaphore
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Depends, Request

from minga.accounts.attempts import Origin
from minga.accounts.networks import network_of
from minga.db.engine import Engine, open_engine
from minga.db.identity import Identity
from minga.dispatch.scheduler import Scheduler
from minga.files.blobs import BlobStore
from minga.files.links import Links
from minga.files.stores import blob_store
from minga.project_folder import ProjectFolder
from minga.results.uploads import Uploads
from minga.settings import Settings


@dataclass(frozen=True)
class Services:
    settings: Settings
    identity: Identity
    engine: Engine
    blobs: BlobStore
    links: Links
    scheduler: Scheduler
    uploads: Uploads
    large_calls: Semaphore = field(default_factory=lambda: Semaphore(2))

    def origin_of(self, request: Request) -> Origin:
        network, limits = (
            network_of(request.client.host if request.client else ""),
            self.settings.limits,
        )
        return Origin(network, datetime.now(UTC), limits.failed_logins, limits.signups_per_hour)


@asynccontextmanager
async def open_services(folder: ProjectFolder, identity: Identity) -> AsyncIterator[Services]:
    """Clients' calls have a pool of their own, so that slow pages cannot starve them."""
    settings = folder.settings
    async with open_engine(folder) as engine, open_engine(folder, lookups_only=True) as hot:
        blobs, links = (
            blob_store(folder),
            Links(settings.url, identity.secret),
        )
        scheduler = Scheduler(hot, settings, identity, links)
        async with aclosing(scheduler.feeder):
            yield Services(
                settings,
                identity,
                engine,
                blobs,
                links,
                scheduler,
                Uploads(hot, blobs, links),
            )


async def _services(request: Request) -> Services:
    services: Services = request.state.services
    return services


Project = Annotated[Services, Depends(_services)]
