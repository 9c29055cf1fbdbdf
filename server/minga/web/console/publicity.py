"""The site's texts, invite codes and news."""

from fastapi.responses import Response

from minga.accounts import invites
from minga.actions import site as actions
from minga.lookups import site
from minga.web.pages.guards import NEWEST, Admin, Before, page_router
from minga.web.parameters import Id

NEWS_SHOWN = 20

router = page_router()


@router.get("/site")
async def show_site(admin: Admin) -> Response:
    async with admin.engine.connect() as connection:
        texts, codes = await site.texts(connection), await invites.in_force(connection)
    return admin.page("console/site", texts=texts, invites=codes)


@router.post("/site")
async def change_site(admin: Admin) -> Response:
    async with admin.changing() as connection:
        await actions.change_site(connection, changes := admin.changes(), admin.now)
        return await admin.logged(
            connection, f"Saved the site's {', '.join(changes) or 'settings'}"
        )


@router.post("/invites")
async def add_invite(admin: Admin) -> Response:
    async with admin.changing() as connection:
        await actions.add_invite(connection, admin.fields())
        return await admin.logged(connection, "Made an invite code")


@router.post("/invites/{invite_id}/withdraw")
async def withdraw_invite(admin: Admin, invite_id: Id) -> Response:
    async with admin.changing() as connection:
        await invites.withdraw(connection, invite_id)
        return await admin.logged(connection, "Withdrew an invite code")


@router.get("/news")
async def list_news(admin: Admin, before: Before = NEWEST) -> Response:
    async with admin.engine.connect() as connection:
        news = await site.latest_news(connection, NEWS_SHOWN, before)
    return admin.page("console/news", news=news, page_size=NEWS_SHOWN)


@router.post("/news")
async def post_news(admin: Admin) -> Response:
    async with admin.changing() as connection:
        await actions.put_news(connection, None, admin.fields())
        return await admin.logged(connection, f"Posted “{admin.text('title')}”")


@router.post("/news/{news_id}")
async def edit_news(admin: Admin, news_id: Id) -> Response:
    async with admin.changing() as connection:
        await actions.put_news(connection, news_id, admin.fields())
        return await admin.logged(connection, f"Edited “{admin.text('title')}”")


@router.post("/news/{news_id}/delete")
async def delete_news(admin: Admin, news_id: Id) -> Response:
    async with admin.changing() as connection:
        await actions.delete_news(connection, news_id)
        return await admin.logged(connection, f"Deleted news item {news_id}")
