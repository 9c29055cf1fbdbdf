"""What a volunteer, or their account manager, can change with the account key."""

from sqlalchemy import select

from minga.actions.steer import save_preferences, steer_host
from minga.db.engine import Engine
from minga.db.tables import apps
from minga.errors import MingaError
from minga.protocol.accounts import AccountError, AccountFault
from minga.protocol.project_preferences import parse_project_preferences
from minga.protocol.request import MalformedRequestError


async def set_project_preferences(engine: Engine, volunteer_id: int, xml: str) -> None:
    async with engine.begin() as connection:
        names = {
            app.id: app.name for app in await connection.execute(select(apps.c.id, apps.c.name))
        }
        try:
            await save_preferences(connection, volunteer_id, parse_project_preferences(xml, names))
        except (MalformedRequestError, MingaError) as error:
            raise AccountError(AccountFault.BAD_XML, f"project_prefs: {error}") from None


async def set_venue(engine: Engine, volunteer_id: int, host_id: str, venue: str) -> None:
    async with engine.begin() as connection:
        try:
            await steer_host(connection, host_id, {"venue": venue}, volunteer_id)
        except MingaError as error:
            raise AccountError(AccountFault.GENERAL, str(error)) from None
