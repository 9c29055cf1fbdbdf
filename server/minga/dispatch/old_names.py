"""Gives imported tasks Minga's names for the length of a call, and their own back in the reply."""

import re
from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import text

from minga.db.engine import Engine
from minga.db.identity import Identity
from minga.protocol.documents import element
from minga.protocol.names import (
    TaskKey,
    input_name,
    output_name,
    parse_task_name,
    task_name,
    workunit_name,
)
from minga.protocol.reply import SchedulerReply
from minga.protocol.request import SchedulerRequest

OldNames = dict[TaskKey, str]

_OWN_INPUT = re.compile(input_name("[0-9a-fr]{32}"))
_DELETED_AT_ONCE = 1000
_FIND = text("SELECT name, job_id, attempt, position FROM old_names WHERE name = ANY(:names)")


def _names_in(request: SchedulerRequest) -> Iterable[str]:
    yield from request.held
    yield from (report.name for report in request.reports)
    yield from (trickle.task for trickle in request.trickles)


async def rename_request(engine: Engine, identity: Identity, request: SchedulerRequest) -> OldNames:
    """A host that holds no imported task costs no statement."""
    names = {n for n in _names_in(request) if identity.has_lookalikes or not parse_task_name(n)}
    if not names:
        return {}
    names.update(name for r in request.reports if r.name in names for name, _ in r.outputs)
    async with engine.connect() as connection:
        rows = (await connection.execute(_FIND, {"names": list(names)})).all()
    new, old = {}, {}
    for name, job_id, attempt, position in rows:
        new[name] = task_name(workunit_name("", job_id), attempt)
        if position is None:
            old[TaskKey(job_id, attempt)] = name
        else:
            new[name] = output_name(new[name], "0" * 12, position)
    request.held = {new.get(name, name) for name in request.held}
    for report in request.reports:
        report.name = new.get(report.name, report.name)
        report.outputs = [(new.get(name, name), md5) for name, md5 in report.outputs]
    for trickle in request.trickles:
        trickle.task = new.get(trickle.task, trickle.task)
    return old


def rename_reply(reply: SchedulerReply, old: OldNames, sticky_files: Iterable[str]) -> None:
    """Sticky inputs have new names now, so the host need not keep the old ones."""

    def as_held(name: str) -> str:
        return old.get(key, name) if (key := parse_task_name(name)) else name

    reply.acknowledged = list(map(as_held, reply.acknowledged))
    reply.aborts = {as_held(name): is_outright for name, is_outright in reply.aborts.items()}
    reply.trickles = [replace(each, task=as_held(each.task)) for each in reply.trickles]
    stale = [name for name in sticky_files if not _OWN_INPUT.fullmatch(name)]
    reply.blocks.append(element("delete_file_info", stale[:_DELETED_AT_ONCE]))
