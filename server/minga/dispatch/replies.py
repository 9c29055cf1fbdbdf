"""Turns what was decided for a call into the reply that the client gets."""

from collections.abc import Iterator
from datetime import UTC, datetime

from minga.accounts.computing import read_computing
from minga.accounts.preferences import project_block
from minga.credit.averages import Credit
from minga.dispatch.planner import Placement, Plan
from minga.dispatch.policy import TYPICAL_CORE_FLOPS
from minga.dispatch.refusals import Rule
from minga.dispatch.visit import Visit
from minga.files.links import Links
from minga.protocol.documents import element, elements
from minga.protocol.names import input_name, task_name, workunit_name
from minga.protocol.reply import AccountSummary, SchedulerReply, TaskToRun
from minga.protocol.upload import MAX_UPLOAD_SIZE
from minga.settings import Settings
from minga.units import HOUR, MINUTE

NOTICES_PATH, NOTICES_INTERVAL = "notices.php", 6 * HOUR
TIME_LIMIT_FACTOR = 10
"""The client kills a task after this many times its deadline's span. Estimates can be far out,
and a benchmark that is run later shortens the limit, so only a hung task should meet it."""
CALL_BACK, TRUSTED_CALL_BACK = 15 * MINUTE, 30
"""Left alone, a client that got no work waits for up to a day."""

_WORTH_SAYING_WITH_WORK = (Rule.MEMORY, Rule.DISK, Rule.DAILY_QUOTA, Rule.IN_PROGRESS)


def call_back_after(plan: Plan, *, is_short: bool, is_trusted: bool) -> float:
    """0 leaves it to the client."""
    may_pass = any(is_trusted or each.rule.may_pass_soon for each in plan.refusals.values())
    return (TRUSTED_CALL_BACK if is_trusted else CALL_BACK) if is_short and may_pass else 0


class Replies:
    def __init__(self, settings: Settings, links: Links) -> None:
        self._settings = settings
        self._links = links
        self._pages = _pages(settings)
        interval = settings.limits.request_interval
        self._request_delay = interval + 1 if interval else 0

    def refusal(self, notice: str, delay: float, *, is_down: bool = False) -> SchedulerReply:
        """For a call that changed nothing. The client keeps its reports and comes back."""
        reply = SchedulerReply(self._settings.url, self._settings.name, delay, is_down=is_down)
        (reply.messages if is_down else reply.notices).append(notice)
        return reply

    def answer(self, visit: Visit) -> SchedulerReply:
        request, plan, is_trusted = visit.request, visit.planner.plan, visit.stored.is_trusted
        tasks = [self._task(placement, visit) for placement in plan.resent + plan.new]
        reply = SchedulerReply(
            self._settings.url,
            self._settings.name,
            self._request_delay,
            account=_account(visit),
            acknowledges_trickles=request.has_trickles,
            acknowledged=visit.acknowledged,
            aborts=visit.aborts,
            trickles=visit.trickles,
            tasks=tasks,
            blocks=[self._pages, *_preferences(visit)],
        )
        if visit.enrolment:
            reply.new_host_id = visit.stored.id
        if step := visit.keys.step_from(request.code_sign_key):
            reply.code_sign_key, reply.key_signature = step
        elif request.code_sign_key != visit.keys.current:
            reply.notices.append(
                "This computer holds another code-signing key for this address. Remove the project "
                "and add it again."
            )
        if plan.resent:
            reply.messages.append(f"Sending {len(plan.resent)} lost task(s) again.")
        if bound := plan.binding_refusal:
            if not tasks or bound.rule in _WORTH_SAYING_WITH_WORK:
                reply.messages.append(str(bound))
            is_short = not tasks or bool(visit.idle_devices())
            if wait := call_back_after(plan, is_short=is_short, is_trusted=is_trusted):
                reply.call_back_after = max(wait, self._request_delay)
        if step and step.key != visit.keys.current:
            reply.messages, reply.call_back_after = (
                ["Updating the project's key."],
                TRUSTED_CALL_BACK,
            )
        return reply

    def _task(self, placement: Placement, visit: Visit) -> TaskToRun:
        lane, job, attempt, offer, deadline_at, needs = placement[:6]
        # The client's limit is this over the version's speed, which a later benchmark may raise.
        speed = max(offer.run.flops, TYPICAL_CORE_FLOPS * max(1, offer.use.cpus))
        workunit = workunit_name(job.name, job.id)
        name = task_name(workunit, attempt)
        return TaskToRun(
            name,
            workunit,
            offer.run,
            offer.run.leading_arguments + job.command_line,
            # What is learned of a host's speed goes in the job's size. Raising the version's speed
            # would shorten the time limit of tasks that the host holds already.
            max(1.0, needs.flops * offer.pace * offer.run.flops),
            TIME_LIMIT_FACTOR * max(needs.deadline, 2 * MINUTE) * speed,
            placement.memory_bound,
            placement.disk_bound,
            deadline_at,
            visit.host.is_trusted or placement.is_urgent,
            lane.terms.keywords,
            [
                self._links.download(
                    input_name(blob.sha256),
                    open_name,
                    blob,
                    is_sticky=open_name in offer.app.manifest.sticky,
                )
                for open_name, blob in zip(lane.inputs, job.inputs, strict=True)
            ],
            self._links.uploads(
                name,
                lane.outputs,
                min(int(placement.disk_bound), MAX_UPLOAD_SIZE),
                lane.optional_outputs,
            ),
            lane.terms.copied,
            lane.terms.gzipped,
        )


def _credit(stored: tuple[float, float, datetime] | None, now: float) -> tuple[float, float]:
    if not stored:
        return 0.0, 0.0
    return stored[0], Credit(*stored).recent_at(datetime.fromtimestamp(now, UTC))


def _account(visit: Visit) -> AccountSummary:
    stored = visit.stored
    return AccountSummary(
        stored.volunteer_id,
        stored.volunteer_name,
        stored.email,
        stored.volunteer_cpid,
        stored.volunteer_created_at,
        *_credit(stored.volunteer_credit, visit.now),
        stored.created_at,
        *_credit(stored.host_credit, visit.now),
        stored.team_id or 0,
        stored.team or "",
        stored.venue,
    )


def _pages(settings: Settings) -> str:
    """The buttons in BOINC Manager, and the feed of notices."""
    pages = {"Your account": "account", "Your tasks": "account/tasks", "Teams": "teams"}
    urls = {name: settings.url + path for name, path in pages.items()}
    if settings.forum_url:
        urls["Forum"] = settings.forum_url
    buttons = [{"name": name, "description": name, "url": url} for name, url in urls.items()]
    feed = {"url": settings.url + NOTICES_PATH, "poll_interval": NOTICES_INTERVAL}
    return elements({"gui_urls": {"gui_url": buttons}, "rss_feeds": {"rss_feed": feed}})


def _preferences(visit: Visit) -> Iterator[str]:
    stored = visit.stored
    if stored.preferences:
        yield project_block(stored.preferences, stored.venue)
    # Older clients take whatever comes, even over another project's newer preferences.
    if stored.computing:
        computing = read_computing(stored.computing)
        if computing.changed_at > visit.request.preferences_time:
            yield element("global_preferences", computing.xml())
