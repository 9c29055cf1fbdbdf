"""What the project tells its volunteers: its texts and its news."""

from datetime import datetime

from pydantic import Field
from sqlalchemy import delete, insert, select, update

from minga.accounts import invites
from minga.accounts.signing_up import SignUp
from minga.actions.changes import Changes, changed_settings
from minga.apps.fields import Strict
from minga.db.engine import Connection
from minga.db.tables import news, project
from minga.errors import NotFoundError


class _Site(Strict):
    about: str = Field("", max_length=20_000)
    terms: str = Field("", max_length=10_000)
    """Clients take 64 KB, once it is HTML and escaped."""
    sign_up: SignUp = "open"


class _News(Strict):
    title: str = Field(min_length=1, max_length=120)
    body: str = Field(min_length=1, max_length=10_000)
    is_notice: bool = True


class _Invite(Strict):
    note: str = Field("", max_length=100)
    uses: int = Field(1, ge=1, le=10**6)


async def change_site(connection: Connection, changes: Changes, now: datetime) -> None:
    query = select(*(project.c[name] for name in _Site.model_fields)).with_for_update()
    current = (await connection.execute(query)).one()._asdict()
    values = changed_settings(_Site, current, changes).model_dump()
    if values["terms"] != current["terms"]:
        values["terms_changed_at"] = now
    await connection.execute(update(project).values(values))


async def add_invite(connection: Connection, given: Changes) -> None:
    wanted = changed_settings(_Invite, {}, given)
    await invites.create(connection, wanted.note, wanted.uses)


async def put_news(connection: Connection, news_id: int | None, given: Changes) -> None:
    values = changed_settings(_News, {}, given).model_dump()
    change = update(news).where(news.c.id == news_id) if news_id else insert(news)
    if not (await connection.execute(change.values(values))).rowcount:
        raise NotFoundError("that news item has been deleted")


async def delete_news(connection: Connection, news_id: int) -> None:
    await connection.execute(delete(news).where(news.c.id == news_id))
