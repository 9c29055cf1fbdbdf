"""Links that let one person set their password. Each dies when the password or address changes."""

import hmac
import re
from datetime import datetime, timedelta

from minga.accounts import volunteers
from minga.accounts.volunteers import Volunteer
from minga.db.engine import Connection
from minga.errors import NotFoundError

PATH = "password"
BY_MAIL, FROM_AN_ADMIN = timedelta(hours=1), timedelta(days=3)

_TOKEN = re.compile(r"([0-9]{1,9})-([0-9]{1,12})-[0-9a-f]{64}")


def _token(secret: bytes, who: Volunteer, until: int) -> str:
    signed = f"password link {who.id} {until} {who.email} {who.password_hash}"
    return f"{who.id}-{until}-{hmac.digest(secret, signed.encode(), 'sha256').hex()}"


def link_for(project_url: str, secret: bytes, who: Volunteer, until: datetime) -> str:
    return f"{project_url}{PATH}/{_token(secret, who, int(until.timestamp()))}"


async def holder_of(connection: Connection, secret: bytes, token: str, now: datetime) -> Volunteer:
    if (
        (match := _TOKEN.fullmatch(token))
        and int(match[2]) > now.timestamp()
        and (who := await volunteers.by_id(connection, int(match[1])))
        and hmac.compare_digest(token, _token(secret, who, int(match[2])))
    ):
        return volunteers.unless_blocked(who)
    raise NotFoundError("this link has been used, has expired or is not whole; ask for a new one")
