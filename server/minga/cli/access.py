"""`minga submitter`, `minga token` and `minga password-link`."""

from typing import Annotated

import typer

from minga.accounts.callers import Scope
from minga.cli.output import Json, local_time, print_json, print_table
from minga.sdk.project import Project
from minga.units import show_size

submitter_commands = typer.Typer(help="Let scientists submit jobs.", no_args_is_help=True)
token_commands = typer.Typer(help="Make and revoke the API's tokens.", no_args_is_help=True)


@submitter_commands.command()
def add(
    email: str,
    apps: Annotated[list[str], typer.Option("--app", help="One that they may use.")],
    max_jobs: Annotated[int | None, typer.Option(help="Open at once.")] = None,
    max_storage: Annotated[str | None, typer.Option(help='Of inputs, as in "10 GB".')] = None,
    as_json: Json = False,
) -> None:
    """Add a submitter and print their first token, or replace their apps and quotas."""
    project = Project()
    is_new = email.strip().lower() not in {each.email for each in project.submitters()}
    project.add_submitter(email, apps, max_jobs=max_jobs, max_storage=max_storage)
    token = project.create_token(email, name="first").token if is_new else None
    if as_json:
        return print_json({"email": email, "apps": apps, "token": token})
    print(f"{email} may use {', '.join(apps)}")
    if token:
        print(f"Their token, shown only now:\n  export MINGA_TOKEN={token}")
        print(f"For the web console, they also need the link from `minga password-link {email}`")
    return None


@submitter_commands.command("list")
def list_submitters(as_json: Json = False) -> None:
    """List submitters, with their apps and quotas."""
    submitters = Project().submitters()
    if as_json:
        return print_json(submitters)
    return print_table(
        ["email", "apps", "max jobs", "max storage"],
        (
            [
                *(each.email, ", ".join(each.apps)),
                "-" if each.max_jobs is None else f"{each.max_jobs:,}",
                show_size(each.max_storage) if each.max_storage else "-",
            ]
            for each in submitters
        ),
    )


@submitter_commands.command()
def remove(email: str) -> None:
    """Revoke a submitter's tokens. Their batches stay."""
    Project().remove_submitter(email)
    print(f"{email} is no longer a submitter")


@token_commands.command()
def create(
    holder: Annotated[str | None, typer.Argument(help="An email address. By default, you.")] = None,
    scope: Annotated[Scope, typer.Option(help="Each includes those before it.")] = "submit",
    name: Annotated[str, typer.Option(help="What it is for.")] = "",
    expires_after: Annotated[str | None, typer.Option(help='As in "30 days".')] = None,
    as_json: Json = False,
) -> None:
    """Print a new token. It cannot be shown again."""
    token = Project().create_token(holder, scope=scope, name=name, expires_after=expires_after)
    print_json(token) if as_json else print(token.token)


@token_commands.command("list")
def list_tokens(as_json: Json = False) -> None:
    """List your tokens or, for an admin, everyone's."""
    tokens = Project().tokens()
    if as_json:
        return print_json(tokens)
    return print_table(
        ["id", "holder", "name", "scope", "made", "expires"],
        (
            [t.id, t.holder, t.name or "-", t.scope, *map(local_time, (t.created_at, t.expires_at))]
            for t in tokens
        ),
    )


@token_commands.command()
def revoke(token_id: int) -> None:
    """End a token at once."""
    Project().revoke_token(token_id)
    print(f"Revoked the token {token_id}")


def password_link(email: str) -> None:
    """Print a link with which that account's owner can set a password, once, within 3 days."""
    print(Project().password_link(email))
