"""Signing up, logging in and out, and setting a password through a link."""

from fastapi import BackgroundTasks
from fastapi.responses import Response

from minga.accounts import mail, password_links, passwords, volunteers
from minga.accounts.attempts import count_attempt
from minga.accounts.credentials import holds_role
from minga.accounts.signing_up import Application, sign_up
from minga.accounts.volunteers import Volunteer
from minga.actions import own_account
from minga.errors import MingaError
from minga.lookups import site
from minga.web.pages.guards import Anyone, page_router
from minga.web.pages.rendering import templates
from minga.web.pages.visitor import Visitor, own_address
from minga.web.parameters import AnyName

LINKS_AT_A_TIME = 3

router = page_router()


def _first_page(visitor: Visitor) -> str:
    return "admin" if visitor.me.caller else "account"


@router.get("/join")
async def join_form(visitor: Anyone, invite: AnyName = "") -> Response:
    async with visitor.engine.connect() as connection:
        return visitor.page("site/join", texts=await site.texts(connection), invite=invite)


@router.post("/join")
async def join(visitor: Anyone) -> Response:
    if not visitor.is_ticked("terms"):
        raise MingaError("to take part, accept the terms")
    email = visitor.text("email")
    wanted = Application(
        email,
        passwords.new_digest(visitor.text("password"), email),
        visitor.text("name"),
        visitor.text("invite"),
        accepts_terms=True,
        allows_export=visitor.is_ticked("allows_export"),
    )
    who = await sign_up(visitor.engine, wanted, visitor.project.origin_of(visitor.request))
    await visitor.log_in(who.id)
    return visitor.go("account", "Welcome. Your account is ready")


@router.get("/login")
async def log_in_form(visitor: Anyone, next: AnyName = "") -> Response:  # noqa: A002
    return visitor.page("site/login", wanted=own_address(next))


@router.post("/login")
async def log_in(visitor: Anyone) -> Response:
    given = visitor.text("email"), visitor.text("password")
    who = await own_account.prove(
        visitor.engine, *given, visitor.project.origin_of(visitor.request)
    )
    await visitor.log_in(who.id)
    return visitor.go(own_address(visitor.text("next"), _first_page(visitor)))


@router.post("/logout")
async def log_out(visitor: Anyone) -> Response:
    await visitor.log_out()
    return visitor.go("", "You are logged out")


@router.get("/forgot")
async def forgot_form(visitor: Anyone) -> Response:
    return visitor.page("site/forgot")


@router.post("/forgot")
async def send_link(visitor: Anyone, afterwards: BackgroundTasks) -> Response:
    settings, origin = visitor.settings, visitor.project.origin_of(visitor.request)
    if not settings.mail:
        raise MingaError("this project sends no email; ask an admin for a link")
    email = volunteers.clean_email(visitor.text("email"))
    limit = LINKS_AT_A_TIME if origin.failed_logins else 0
    await count_attempt(visitor.engine, f"link {email}", origin, limit)
    async with visitor.engine.connect() as connection:
        who = await volunteers.by_email(connection, email)
    if who and not who.is_blocked:
        secret, until = visitor.project.identity.secret, visitor.now + password_links.BY_MAIL
        link = password_links.link_for(settings.url, secret, who, until)
        body = templates.get_template("password_link.txt").render(project=settings, link=link)
        subject = f"Your password for {settings.name}"
        afterwards.add_task(mail.send, settings.mail, email, subject, body)
    return visitor.go("login", "If that address has an account, a link is on its way to it")


async def _holder(visitor: Visitor, token: str) -> Volunteer:
    async with visitor.engine.connect() as connection:
        secret = visitor.project.identity.secret
        return await password_links.holder_of(connection, secret, token, visitor.now)


@router.get(f"/{password_links.PATH}/{{token}}")
async def password_form(visitor: Anyone, token: str) -> Response:
    who = await _holder(visitor, token)
    async with visitor.engine.connect() as connection:
        has_role = await holds_role(connection, who.id)
    return visitor.page(
        "site/password", email=who.email, has_role=has_role, is_reset=who.is_confirmed
    )


@router.post(f"/{password_links.PATH}/{{token}}")
async def set_password(visitor: Anyone, token: str) -> Response:
    who, password = await _holder(visitor, token), visitor.text("password")
    revokes = visitor.is_ticked("revoke_tokens")
    await own_account.reset_password(visitor.engine, who, password, revokes_tokens=revokes)
    await visitor.log_in(who.id)
    return visitor.go(_first_page(visitor), "Your password is set")
