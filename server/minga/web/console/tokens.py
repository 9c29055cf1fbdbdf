"""Tokens for the API."""

from fastapi.responses import Response

from minga.actions import access
from minga.actions.changes import changed_settings
from minga.errors import ForbiddenError
from minga.jobs.access_views import TokenRequest
from minga.web.pages.guards import Staff, page_router
from minga.web.parameters import Id

router = page_router("/tokens")


@router.get("")
async def list_tokens(staff: Staff) -> Response:
    async with staff.engine.connect() as connection:
        return staff.page(
            "console/tokens", tokens=await access.list_tokens(connection, staff.caller)
        )


@router.post("")
async def create_token(staff: Staff) -> Response:
    wanted = changed_settings(TokenRequest, {}, staff.fields())
    if wanted.holder and not staff.me.is_admin:
        raise ForbiddenError("only an admin may make a token for someone else")
    async with staff.changing() as connection:
        made = await access.create_token(connection, wanted, staff.caller, staff.now)
        did = f"Made token {made.id}, with the scope {wanted.scope}. It is shown only once"
        return await staff.logged(connection, did, secret=made.token)


@router.post("/{token_id}/revoke")
async def revoke_token(staff: Staff, token_id: Id) -> Response:
    async with staff.changing() as connection:
        await access.revoke_token(connection, token_id, staff.caller)
        return await staff.logged(connection, f"Revoked token {token_id}")
