"""The part of the API about submitters and tokens."""

from datetime import UTC, datetime

from fastapi import APIRouter

from minga.actions import access, people
from minga.jobs import access_views as views
from minga.web.api.auth import Admin, Reader, Submitter
from minga.web.parameters import AnyName, Id
from minga.web.services import Project

router = APIRouter()


@router.put("/submitters", status_code=204)
async def put_submitter(project: Project, _: Admin, submitter: views.Submitter) -> None:
    """Add one, or replace their apps and quotas."""
    async with project.engine.begin() as connection:
        await access.put_submitter(connection, submitter, datetime.now(UTC))


@router.get("/submitters")
async def get_submitters(project: Project, _: Admin) -> list[views.SubmitterView]:
    async with project.engine.connect() as connection:
        return await access.list_submitters(connection)


@router.delete("/submitters", status_code=204)
async def remove_submitter(project: Project, _: Admin, email: AnyName) -> None:
    async with project.engine.begin() as connection:
        await access.remove_submitter(connection, email)


@router.post("/password-links")
async def make_password_link(project: Project, _: Admin, email: AnyName) -> str:
    """It works once, within 3 days."""
    async with project.engine.connect() as connection:
        url, secret = project.settings.url, project.identity.secret
        return await people.password_link(connection, email, url, secret, datetime.now(UTC))


@router.post("/tokens")
async def create_token(project: Project, who: Admin, wanted: views.TokenRequest) -> views.NewToken:
    async with project.engine.begin() as connection:
        return await access.create_token(connection, wanted, who, datetime.now(UTC))


@router.get("/tokens")
async def get_tokens(project: Project, who: Reader) -> list[views.TokenView]:
    """An admin's token lists everyone's."""
    async with project.engine.connect() as connection:
        return await access.list_tokens(connection, who)


@router.delete("/tokens/{token_id}", status_code=204)
async def revoke_token(project: Project, who: Submitter, token_id: Id) -> None:
    async with project.engine.begin() as connection:
        await access.revoke_token(connection, token_id, who)
