"""The project's own pages. The first is also where clients find the scheduler."""

from datetime import timedelta

from fastapi import Request
from fastapi.responses import FileResponse, Response

from minga.db.engine import DATABASE_ERRORS, is_outage
from minga.duties.status import duty_views
from minga.errors import NotFoundError
from minga.figures.backlogs import BACKLOGS
from minga.figures.community import COMMUNITY
from minga.figures.history import samples_since
from minga.figures.work import WORK
from minga.lookups import site
from minga.web.hot_path import SCHEDULER_PATH
from minga.web.pages.guards import NEWEST, Anyone, Before, page_router
from minga.web.pages.rendering import STATIC
from minga.web.pages.visitor import Visitor

NEWS_SHOWN = 10

router = page_router()


@router.api_route("/", methods=["GET", "HEAD"])
async def home(request: Request) -> Response:
    """Clients must find the scheduler while the database is away, and need nothing else."""
    visitor, facts = Visitor(request), None
    try:
        if "BOINC client" not in request.headers.get("user-agent", ""):
            await visitor.recognise()
            async with visitor.engine.connect() as connection:
                facts = {
                    "texts": await site.texts(connection),
                    "news": await site.latest_news(connection, 3),
                    "work": (await WORK.get(connection, visitor.now)).value,
                    "community": (await COMMUNITY.get(connection, visitor.now)).value,
                }
    except DATABASE_ERRORS as error:
        if not is_outage(error):
            raise
    return visitor.page("site/home", scheduler=visitor.settings.url + SCHEDULER_PATH, facts=facts)


@router.get("/status")
async def server_status(visitor: Anyone) -> Response:
    now = visitor.now
    async with visitor.engine.connect() as connection:
        return visitor.page(
            "site/status",
            work=await WORK.get(connection, now),
            community=(await COMMUNITY.get(connection, now)).value,
            duties=await duty_views(connection, now, (await BACKLOGS.get(connection, now)).value),
            samples=await samples_since(connection, now - timedelta(days=1), now),
        )


@router.get("/news")
async def news(visitor: Anyone, before: Before = NEWEST) -> Response:
    async with visitor.engine.connect() as connection:
        items = await site.latest_news(connection, NEWS_SHOWN, before)
    return visitor.page("site/news", news=items, page_size=NEWS_SHOWN)


@router.get("/terms")
async def terms(visitor: Anyone) -> Response:
    async with visitor.engine.connect() as connection:
        return visitor.page("site/terms", texts=await site.texts(connection))


@router.get("/static/{name}")
async def static_file(name: str) -> Response:
    if name not in {path.name for path in STATIC.iterdir()}:
        raise NotFoundError("there is no such file")
    return FileResponse(STATIC / name, headers={"cache-control": "public, max-age=604800"})
