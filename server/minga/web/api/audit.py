"""Puts the API's changes in the audit log."""

from collections.abc import AsyncIterator

from fastapi import Request
from pydantic import TypeAdapter

from minga.actions import audit
from minga.db.engine import DATABASE_ERRORS, brief
from minga.logs import log
from minga.web.api.auth import Reader
from minga.web.services import Project

_BODY_SHOWN = {
    *("change_settings", "steer_batch", "steer_job", "set_paused", "set_stage", "set_trusted"),
    *("put_submitter", "create_token", "retry"),
}
"""Other bodies are large, or may hold secrets."""
_FLAG = TypeAdapter(bool)


async def audited(project: Project, request: Request, who: Reader) -> AsyncIterator[None]:
    yield
    name, given = request.scope["route"].name, {**request.query_params, **request.path_params}
    # Any other route ignores `dry_run`, and has made its change.
    is_trial = name == "recall" and _FLAG.validate_python(given.get("dry_run", False))
    if request.method == "GET" or is_trial:
        return
    body = await request.json() if name in _BODY_SHOWN else None
    if body is not None:
        given |= body if isinstance(body, dict) else {"to": body}
    if name == "publish_app":
        given["app"] = (await request.json())["manifest"]["name"]
    if name in ("change_settings", "steer_batch", "steer_job") and not body:
        return
    said = {
        key: value for key, value in given.items() if value not in ("", "false") and key != "key"
    }
    what = f"{name.replace('_', ' ').capitalize()}: {audit.listed(said)}".removesuffix(": ")
    try:
        async with project.engine.begin() as connection:
            await audit.record(connection, who.id, what, None)
    except DATABASE_ERRORS as error:
        # The change is made, so its caller must not be told otherwise.
        log.error(
            "a change is missing from the audit log", by=who.id, change=name, cause=brief(error)
        )
