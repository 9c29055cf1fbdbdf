"""What anyone may see of volunteers and their hosts."""

from fastapi.responses import Response

from minga.figures.community import Board, Ranking
from minga.figures.history import credit_over_time
from minga.lookups import earners
from minga.web.pages.guards import NEWEST, Anyone, Before, page_router
from minga.web.pages.rendering import PAGE_SIZE
from minga.web.parameters import Id

router = page_router()


@router.get("/leaders")
async def leaders(visitor: Anyone, of: Board = "volunteer", by: Ranking = "recent") -> Response:
    async with visitor.engine.connect() as connection:
        board = await earners.leaders(connection, of, by, visitor.now)
    return visitor.page("site/leaders", board=board, of=of, by=by)


@router.get("/volunteers/{volunteer_id}")
async def volunteer(visitor: Anyone, volunteer_id: Id, before: Before = NEWEST) -> Response:
    is_own = visitor.viewer and visitor.viewer.id == volunteer_id
    async with visitor.engine.connect() as connection:
        who = await earners.one(connection, "volunteer", volunteer_id, only_public=not is_own)
        shown = PAGE_SIZE if who.shows_hosts else 0
        return visitor.page(
            "site/volunteer",
            who=who,
            hosts=await earners.hosts_of(connection, who.id, before, shown),
            history=await credit_over_time(connection, "volunteer", who, visitor.now),
        )


@router.get("/hosts/{host_id}")
async def host(visitor: Anyone, host_id: Id) -> Response:
    async with visitor.engine.connect() as connection:
        if visitor.viewer and await earners.is_owner(connection, visitor.viewer.id, host_id):
            return visitor.go(f"account/hosts/{host_id}")
        found = await earners.one(connection, "host", host_id, only_public=True)
    return visitor.page("site/host", host=found)
