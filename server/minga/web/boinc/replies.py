"""What BOINC's web calls are given, and what they answer with."""

from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from fastapi.responses import Response

from minga.protocol.accounts import AccountError, AccountFault
from minga.protocol.documents import Fields, Verbatim, document

SUCCESS: Fields = {"success": {}}
_FAULTS = {"email_addr": AccountFault.BAD_ADDRESS, "user_name": AccountFault.BAD_NAME}


def xml(root: str, fields: Fields | Verbatim) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
    return Response(document(root, fields), headers=headers, media_type="text/xml")


class Arguments(dict[str, str]):
    def __missing__(self, _: str) -> str:
        return ""


async def _arguments(request: Request) -> Arguments:
    posted = parse_qsl((await request.body()).decode(errors="replace"))
    given = Arguments({**request.query_params, **dict(posted)})
    for name in (name for name, value in given.items() if "\0" in value):
        raise AccountError(_FAULTS.get(name, AccountFault.GENERAL), "an argument holds a NUL")
    return given


Given = Annotated[Arguments, Depends(_arguments)]
