"""Lays the reports out as tables, for the command and the page alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minga.jobs import report_views as views
from minga.units import counted, show_duration, show_size


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    depths: Sequence[int] = ()
    """How far each row is indented."""
    bars: Sequence[float] = ()
    """A share for each row, to be drawn."""
    bars_show: str = ""


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.3g}%"


def _times(factor: float | None) -> str:
    return "-" if factor is None else f"{factor:,.0f}x" if factor >= 100 else f"{factor:.3g}x"


def _size(size: float | None, host: int | None = None) -> str:
    return show_size(size) + f" (host {host})" * bool(host) if size else "-"


def _of_the_most(amounts: Sequence[float]) -> list[float]:
    most = max(amounts, default=0) or 1
    return [amount / most for amount in amounts]


def _walk(entries: list[views.TimeEntry], depth: int = 0) -> Iterator[tuple[int, views.TimeEntry]]:
    for entry in entries:
        yield depth, entry
        yield from _walk(entry.children, depth + 1)


def time(report: views.TimeReport) -> Table:
    entries = list(_walk(report.apps))
    rows = [
        [
            *(each.name, show_duration(each.seconds), _percent(each.share)),
            *(_times(each.imbalance), str(each.worst_host), _percent(each.worst_share)),
        ]
        for _, each in entries
    ]
    hidden = f"{report.hidden:,} more under {_percent(report.threshold)} on every host."
    return Table(
        ["app, version, batch", "device time", "share", "imbalance", "worst host", "share there"],
        rows,
        hidden if report.hidden else "",
        [depth for depth, _ in entries],
        [each.share for _, each in entries],
        "share of all time",
    )


def efficiency(report: views.EfficiencyReport) -> Table:
    header = "batch|label|CPU tasks|their CPU use|GPU tasks|their CPU use|speed-up|GPU use|verdict"
    verdicts = {"cpu": "CPU-bound", "gpu": "suits GPUs", None: "on trial"}
    rows = [
        [
            *(each.batch, each.label, f"{each.cpu_tasks:,}", _percent(each.cpu_use)),
            *(f"{each.gpu_tasks:,}", _percent(each.gpu_tasks_cpu_use), _times(each.speed_up)),
            f"{_percent(each.gpu_use)} {each.gpu_use_is or ''}".strip(),
            verdicts[each.verdict] if each.gpu_tasks or each.verdict else "-",
        ]
        for each in report.batches
    ]
    note = (
        "Times are as clients report them. GPU use is measured on the host, or inferred from them."
    )
    uses = [each.cpu_use if each.gpu_use is None else each.gpu_use for each in report.batches]
    return Table(header.split("|"), rows, note, (), [use or 0 for use in uses], "GPU or CPU use")


def gpu_days(report: views.EfficiencyReport) -> Table:
    rows = [
        [str(day.day), show_duration(day.seconds), _percent(day.cpu_bound_share)]
        for day in report.days
    ]
    shares = [day.cpu_bound_share for day in report.days]
    return Table(["day", "GPU time", "on CPU-bound work"], rows, bars=shares, bars_show="share")


def memory(report: list[views.MemoryUse]) -> Table:
    header = (
        "batch|hosts|memory bound|typical peak|highest|disk bound|typical peak|highest|outgrown"
    )
    rows = [
        [
            *(each.batch, f"{each.hosts:,}", _size(each.memory_bound), _size(each.typical_memory)),
            *(_size(each.peak_memory, each.peak_memory_host), _size(each.disk_bound)),
            *(_size(each.typical_disk), _size(each.peak_disk, each.peak_disk_host)),
            f"{each.outgrown:,}",
        ]
        for each in report
    ]
    note = "Bounds are the highest that a task was sent with."
    shares = [(each.peak_memory or 0) / (each.memory_bound or 1) for each in report]
    return Table(header.split("|"), rows, note, (), shares, "peak of memory bound")


def versions(report: list[views.VersionChange]) -> Table:
    header = "version|stage|valid|failed|against|same hosts|time|failed there|and before"
    rows = [
        [
            *(f"{each.app}/{each.version}", each.stage, f"{each.valid:,}"),
            *(_percent(each.failure_share), each.predecessor or "-", f"{each.hosts:,}"),
            _times(each.time_ratio)
            + " (other work)" * bool(each.time_ratio and not each.is_same_work),
            *(_percent(each.failure_share_there), _percent(each.predecessor_failure_share)),
        ]
        for each in report
    ]
    shares = [each.failure_share for each in report]
    return Table(header.split("|"), rows, bars=shares, bars_show="failed")


def estimates(report: list[views.Estimates]) -> Table:
    header = "batch|declared|evidence|CPU time|GPU time|memory|disk|disk limit|deadline"
    rows = [
        [
            each.batch,
            f"{each.declared['flops']:.2g} FLOPs, {_size(each.declared['memory'])}, "
            + _size(each.declared["disk"]),
            f"{counted(each.tasks, 'task')}, {counted(each.volunteers, 'volunteer')}",
            *(_times(None if time == 1 else time) for time in (each.cpu_time, each.gpu_time)),
            *map(_times, (each.memory, each.disk)),
            *map(_times, (each.disk_limit, each.deadline)),
        ]
        for each in report
    ]
    note = "Multiples of what was declared. `exact` overrules them."
    times = _of_the_most([each.cpu_time * each.declared["flops"] for each in report])
    return Table(header.split("|"), rows, note, (), times, "a job's CPU time")


def scales(report: views.CreditReport) -> Table:
    rows = [
        [
            *(f"{app.name}/{each.version}", each.resource, f"{each.samples:,}"),
            *(f"{x:.4g}" if x else "-" for x in (each.mean_pfc, each.scale, app.min_avg_pfc)),
        ]
        for app in report.apps
        for each in app.versions
    ]
    return Table(["version", "resource", "valid tasks", "mean PFC", "scale", "min_avg_pfc"], rows)


def usage(report: list[views.Usage]) -> Table:
    header = "batch|version|tasks|valid|elapsed|cpu time|credit|peak working set|peak disk"
    rows = [
        [
            *(each.batch, each.version, f"{each.tasks:,}", f"{each.valid:,}"),
            *map(show_duration, (each.elapsed_time, each.cpu_time)),
            *(f"{each.credit:,.2f}", _size(each.peak_working_set), _size(each.peak_disk)),
        ]
        for each in report
    ]
    times = _of_the_most([each.elapsed_time for each in report])
    return Table(header.split("|"), rows, bars=times, bars_show="elapsed")


def alarms(found: list[views.Alarm]) -> Table:
    rows = [
        [
            *(alarm.kind, alarm.subject, f"{alarm.raised_at:%Y-%m-%d %H:%M} UTC"),
            "Cleared. " * bool(alarm.cleared_at) + alarm.message,
        ]
        for alarm in found
    ]
    return Table(["alarm", "for", "since", "what"], rows)
