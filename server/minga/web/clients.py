"""What clients fetch with GET: the project's settings, accounts and files."""

from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request
from fastapi.responses import Response

from minga.accounts import volunteers
from minga.actions import account_managers
from minga.apps.store import platforms_served
from minga.files.links import DOWNLOAD_PATH
from minga.files.store import locate
from minga.protocol import accounts
from minga.protocol.accounts import AccountError, AccountFault
from minga.units import KB
from minga.web.services import Project
from minga.web.serving import file_response

router = APIRouter(include_in_schema=False)


class Xml(Response):
    media_type = "text/xml"

    def __init__(self, content: bytes) -> None:
        super().__init__(content, headers={"cache-control": "no-store"})


@router.get("/get_project_config.php")
async def project_config(project: Project) -> Response:
    async with project.engine.connect() as connection:
        platforms = await platforms_served(connection)
    return Xml(
        accounts.render_project_config(project.settings.name, project.settings.url, platforms)
    )


@router.get("/create_account.php")
async def create_account(
    project: Project,
    request: Request,
    email_addr: str = "",
    passwd_hash: str = "",
    user_name: str = "",
) -> Response:
    volunteer = await volunteers.sign_up(
        project.engine,
        email_addr,
        passwd_hash,
        user_name,
        address=request.client.host if request.client else "",
        limit=project.settings.limits.signups_per_hour,
        now=datetime.now(UTC),
    )
    return Xml(accounts.render_key(volunteer.account_key))


@router.get("/lookup_account.php")
async def lookup_account(project: Project, email_addr: str = "", passwd_hash: str = "") -> Response:
    if not passwd_hash:
        await volunteers.by_email(project.engine, email_addr)
        return Xml(accounts.render_success("account_out"))
    volunteer = await volunteers.log_in(project.engine, email_addr, passwd_hash)
    return Xml(accounts.render_key(volunteer.account_key))


@router.get("/am_get_info.php")
async def account_info(project: Project, account_key: str = "") -> Response:
    who = await volunteers.by_account_key(project.engine, account_key)
    created_at = who.created_at.timestamp()
    return Xml(
        accounts.render_account_info(who.id, who.name, who.weak_key, who.public_cpid, created_at)
    )


@router.api_route("/am_set_info.php", methods=["GET", "POST"], max_body_size=256 * KB)
async def set_account_info(project: Project, request: Request) -> Response:
    given = {**request.query_params, **dict(parse_qsl((await request.body()).decode("latin-1")))}
    who = await volunteers.by_account_key(project.engine, given.pop("account_key", ""))
    if given.keys() != {"project_prefs"}:
        raise AccountError(AccountFault.GENERAL, "Only project_prefs can be set here.")
    await account_managers.set_project_preferences(project.engine, who.id, given["project_prefs"])
    return Xml(accounts.render_success("am_set_info_reply"))


@router.get("/am_set_host_info.php")
async def set_host_info(
    project: Project, account_key: str = "", hostid: str = "", venue: str = ""
) -> Response:
    who = await volunteers.by_account_key(project.engine, account_key)
    await account_managers.set_venue(project.engine, who.id, hostid, venue)
    return Xml(accounts.render_success("am_set_host_info_reply"))


@router.api_route(f"/{DOWNLOAD_PATH}/{{seal}}/{{sha256}}", methods=["GET", "HEAD"])
async def download(project: Project, request: Request, seal: str, sha256: str) -> Response:
    if not project.links.may_download(sha256, seal):
        return Response(status_code=404)
    held: Path | bytes | None = project.blobs.path(sha256)
    if not project.blobs.path(sha256).is_file():
        async with project.engine.connect() as connection:
            if (held := await locate(connection, project.blobs, sha256)) is None:
                return Response(status_code=404)
    response = file_response(
        request, held, {"cache-control": "public, max-age=31536000, immutable"}
    )
    # Any 4xx would fail the task for good, and the file may be only on an unmounted disk.
    return response or Response(status_code=503)
