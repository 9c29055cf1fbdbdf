"""Shows a batch's progress: as a bar in a terminal or a notebook, and as lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape

from minga.jobs.views import BatchStatus, Status, WhyJob
from minga.units import MINUTE, counted, harmless, show_duration

EXPLAIN_AFTER = 10.0

Show = Callable[[BatchStatus, list[str]], None]
"""Takes the notes that have not been shown yet."""


def outlook(batch: BatchStatus) -> str:
    jobs = batch.jobs
    if jobs.ended == jobs.total:
        return (
            "broadcasting" if batch.is_broadcasting else "retired" if batch.is_retired else "ended"
        )
    if batch.is_paused:
        return "paused"
    if not batch.finish:
        return "no estimate yet" if jobs.running else "waiting for a host"
    soonest, latest = map(show_duration, (batch.finish.soonest, batch.finish.latest))
    return f"{soonest} to {latest} left"


def summary(batch: BatchStatus) -> str:
    counts = (f"{count:,} {state}" for state, count in batch.jobs if count)
    return f"{', '.join(counts) or 'no jobs'}; {outlook(batch)}"


def as_html(batch: BatchStatus) -> str:
    bar = f'<progress value="{batch.jobs.ended}" max="{batch.jobs.total or 1}"></progress>'
    return f"<b>{escape(batch.name)}</b> {bar} {summary(batch)}"


def second_opinion_note(status: Status) -> str:
    return (
        f"Waiting for another volunteer: {counted(status.waiting_for_another_volunteer, 'job')}. "
        "Each needs a second opinion: attach a computer under another account and address, or "
        "vouch for one with `minga host trust ID`."
    )


class Commentator:
    """Says what holds a batch up, each thing once."""

    def __init__(self, ask_why: Callable[[], WhyJob | None]) -> None:
        self._ask_why = ask_why
        self._said: set[str] = set()
        self._ask_at = time.monotonic() + EXPLAIN_AFTER

    def notes(self, status: Status) -> list[str]:
        notes, jobs = {}, status.jobs
        if status.set_aside:
            notes["aside"] = "Jobs are set aside after a fault. See `minga duties`."
        if jobs.failed:
            notes["failed"] = "Some jobs have failed. `minga failures` says why."
        if 0 < status.waiting_for_another_volunteer == jobs.total - jobs.ended:
            notes["opinion"] = second_opinion_note(status)
        elif jobs.running or not jobs.waiting:
            self._ask_at = time.monotonic() + EXPLAIN_AFTER
        elif time.monotonic() > self._ask_at and (why := self._ask_why()):
            self._ask_at = time.monotonic() + MINUTE
            if why.state == "waiting" and not why.hosts_able:
                causes = (f"{reason.message} {reason.remedy}" for reason in why.reasons[:1])
                note = " ".join([f"Nothing runs. The job {why.name}: {why.summary}", *causes])
                notes[why.reasons[0].rule if why.reasons else "no host"] = harmless(note)
        new = [note for key, note in notes.items() if key not in self._said]
        self._said.update(notes)
        return new


@contextmanager
def progress_display() -> Iterator[Show]:
    if "ipykernel" in sys.modules:
        yield _in_a_notebook()
    elif sys.stderr.isatty():
        with _in_a_terminal() as show:
            yield show
    else:
        yield _in_a_log()


def _in_a_notebook() -> Show:
    handle = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)
    lines: list[str] = []

    def show(batch: BatchStatus, notes: list[str]) -> None:
        lines.extend(map(escape, notes))
        page = "<br>".join([as_html(batch), *lines])
        handle.update({"text/plain": summary(batch), "text/html": page}, raw=True)

    return show


@contextmanager
def _in_a_terminal() -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    name, words = (TextColumn(f"{{task.fields[{key}]}}", markup=False) for key in ("name", "words"))
    console, prints_here = Console(stderr=True), sys.stdout.isatty()
    with Progress(name, BarColumn(20), words, console=console, redirect_stdout=prints_here) as bars:
        bar = bars.add_task("", name="", words="")

        def show(batch: BatchStatus, notes: list[str]) -> None:
            done, total = batch.jobs.ended, batch.jobs.total
            bars.update(bar, completed=done, total=total, name=batch.name, words=summary(batch))
            for note in notes:
                console.print(note, markup=False, highlight=False)

        yield show


def _in_a_log() -> Show:
    last, next_at, has_told_finish = "", 0.0, False

    def show(batch: BatchStatus, notes: list[str]) -> None:
        nonlocal last, next_at, has_told_finish
        if batch.finish and not has_told_finish:
            next_at, has_told_finish = 0, True
        line, has_ended = f"{batch.name}: {summary(batch)}", batch.jobs.ended == batch.jobs.total
        if line != last and (has_ended or time.monotonic() > next_at):
            last, next_at, notes = line, time.monotonic() + MINUTE, [line, *notes]
        for note in notes:
            print(note, file=sys.stderr)

    return show
