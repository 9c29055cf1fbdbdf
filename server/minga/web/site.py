"""The front page, which is also where clients find the scheduler."""

import asyncio
from time import monotonic

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from minga.actions.overview import Overview, overview
from minga.db.engine import Engine, is_outage
from minga.web.hot_path import SCHEDULER_PATH
from minga.web.pages import page
from minga.web.services import Project

FIGURES_LAST = 2.0
MAX_TIME_SHARE = 0.02

router = APIRouter(include_in_schema=False)


class Figures:
    """Anyone may load the page, so its figures are counted only now and then."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._latest: Overview | None = None
        self._stale_at = 0.0

    async def get(self, engine: Engine) -> Overview | None:
        """None while the database is away. Clients must still find the scheduler then."""
        async with self._lock:
            if (started := monotonic()) >= self._stale_at:
                try:
                    async with engine.connect() as connection:
                        self._latest = await overview(connection)
                    lasts = max(FIGURES_LAST, (monotonic() - started) / MAX_TIME_SHARE)
                except Exception as error:
                    if not is_outage(error):
                        raise
                    self._latest, lasts = None, FIGURES_LAST
                self._stale_at = monotonic() + lasts
        return self._latest


@router.api_route("/", methods=["GET", "HEAD"])
async def front_page(project: Project, request: Request) -> HTMLResponse:
    return page(
        "front.html",
        project=project.settings,
        scheduler_url=project.settings.url + SCHEDULER_PATH,
        figures=await request.state.figures.get(project.engine),
    )
