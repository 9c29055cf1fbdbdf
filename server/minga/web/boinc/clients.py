"""What clients fetch with GET: the project's settings, accounts, notices and files."""

from contextlib import suppress
from email.utils import format_datetime

from fastapi import APIRouter, Request
from fastapi.responses import Response

from minga.accounts import volunteers
from minga.accounts.attempts import count_attempt
from minga.accounts.signing_up import Application, sign_up
from minga.actions.teams import join_team
from minga.apps.store import platforms_served
from minga.dispatch.replies import NOTICES_PATH
from minga.errors import MingaError, NotFoundError
from minga.files.links import DOWNLOAD_PATH
from minga.files.staging import public_file
from minga.files.store import locate
from minga.lookups import site
from minga.protocol.accounts import MIN_PASSWORD_LENGTH
from minga.protocol.documents import DECLARATION, element
from minga.web.aliases import OLD_DOWNLOAD_PATH
from minga.web.boinc.replies import SUCCESS, Given, xml
from minga.web.pages.rendering import markdown, terms_in_force
from minga.web.parameters import PlainPath
from minga.web.services import Project
from minga.web.serving import file_response

router = APIRouter()


@router.get("/get_project_config.php")
async def project_config(project: Project) -> Response:
    async with project.engine.connect() as connection:
        platforms, texts = await platforms_served(connection), await site.texts(connection)
    fields = {
        "name": project.settings.name,
        "master_url": project.settings.url,
        "web_rpc_url_base": project.settings.url,
        "min_passwd_length": MIN_PASSWORD_LENGTH,
        # No client sends an invite code, so those who have one sign up on the site.
        "account_creation_disabled": None if texts.sign_up == "open" else {},
        "terms_of_use": str(markdown(terms_in_force(texts.terms))),
        "platforms": {"platform": [{"platform_name": name} for name in platforms]},
    }
    return xml("project_config", fields)


@router.get("/create_account.php")
async def create_account(project: Project, request: Request, given: Given) -> Response:
    # A client may send the name of the computer's user without asking for another.
    name = "Volunteer" if volunteers.is_reserved(given["user_name"]) else given["user_name"]
    wanted = Application(
        given["email_addr"],
        given["passwd_hash"],
        name,
        given["invite_code"],
        accepts_terms=given["consent_flag"] == "1",
    )
    volunteer = await sign_up(project.engine, wanted, project.origin_of(request))
    if given["team_name"]:
        # The account is made, and a wrong team is no reason to withhold its key.
        with suppress(MingaError):
            async with project.engine.begin() as connection:
                await join_team(connection, volunteer.id, given["team_name"])
    return xml("account_out", {"authenticator": volunteer.account_key})


@router.get("/lookup_account.php")
async def lookup_account(project: Project, request: Request, given: Given) -> Response:
    email, origin = given["email_addr"], project.origin_of(request)
    if given["passwd_hash"]:
        volunteer = await volunteers.log_in(project.engine, email, given["passwd_hash"], origin)
        return xml("account_out", {"authenticator": volunteer.account_key})
    await count_attempt(project.engine, f"exists {email}", origin, origin.failed_logins)
    async with project.engine.connect() as connection:
        if not await volunteers.by_email(connection, email):
            raise NotFoundError("no account has that email address")
    return xml("account_out", SUCCESS)


@router.get(f"/{NOTICES_PATH}")
@router.get("/rss_main.php")
async def news_feed(project: Project, request: Request) -> Response:
    only_notices, url = request.url.path.endswith(NOTICES_PATH), project.settings.url
    async with project.engine.connect() as connection:
        latest = await site.latest_news(connection, 20, only_notices=only_notices)
    items = [
        {
            "title": item.title,
            "link": (link := f"{url}news?before={item.id + 1}"),
            "guid": link,
            "description": str(markdown(item.body)),
            "pubDate": format_datetime(item.created_at, usegmt=True),
        }
        for item in latest
    ]
    about = {"title": project.settings.name, "link": url, "description": "News"}
    feed = (
        f'{DECLARATION}<rss version="2.0">\n{element("channel", about | {"item": items})}</rss>\n'
    )
    return Response(feed, media_type="application/rss+xml")


@router.api_route(f"/{DOWNLOAD_PATH}/{{seal}}/{{sha256}}", methods=["GET", "HEAD"])
async def download(project: Project, request: Request, seal: str, sha256: str) -> Response:
    if not project.links.may_download(sha256, seal):
        return Response(status_code=404)
    return await _served(project, request, sha256)


@router.api_route(f"/{OLD_DOWNLOAD_PATH}/{{name}}", methods=["GET", "HEAD"])
async def old_download(project: Project, request: Request, name: PlainPath) -> Response:
    async with project.engine.connect() as connection:
        sha256 = await public_file(connection, name)
    return await _served(project, request, sha256) if sha256 else Response(status_code=404)


async def _served(project: Project, request: Request, sha256: str) -> Response:
    if project.blobs.path(sha256).is_file():
        held = await project.blobs.place_of(sha256, None)
    else:
        async with project.engine.connect() as connection:
            row = await locate(connection, sha256)
        if not row:
            return Response(status_code=404)
        held = await project.blobs.place_of(sha256, row.content)
    response = file_response(
        request, held, {"cache-control": "public, max-age=31536000, immutable"}
    )
    # Any 4xx would fail the task for good, and the file may be only on an unmounted disk.
    return response or Response(status_code=503)
