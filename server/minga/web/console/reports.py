"""The reports, as the command lays them out."""

from typing import Any, Literal, get_args

from fastapi.responses import Response

from minga.errors import ForbiddenError
from minga.figures.reports import REPORTS
from minga.jobs import report_tables as tables
from minga.jobs.report_views import EfficiencyReport
from minga.lookups.batches import names_of
from minga.web.pages.guards import Staff, page_router

OfBatches = Literal["efficiency", "memory", "estimates", "usage"]
OfAll = Literal["time", "versions", "credit"]
MAX_ROWS = 200

router = page_router("/reports")


@router.get("")
async def first_report(staff: Staff) -> Response:
    return staff.go("admin/reports/" + ("time" if staff.me.is_admin else "usage"))


@router.get("/{kind}")
async def show_report(staff: Staff, kind: Literal[OfAll, OfBatches]) -> Response:
    own = staff.caller.only_own
    if kind not in (kinds := get_args(OfAll) * (own is None) + get_args(OfBatches)):
        raise ForbiddenError("that report is for the project's admins")
    async with staff.engine.connect() as connection:
        report, as_of = await REPORTS[kind].get(connection, staff.now)
        names = None if own is None else await names_of(connection, own)

    def newest(rows: list[Any]) -> list[Any]:
        return [row for row in reversed(rows) if names is None or row.batch in names][
            : MAX_ROWS + 1
        ]

    if kind == "efficiency":
        report = EfficiencyReport(batches=newest(report.batches), days=report.days * (own is None))
    elif kind in get_args(OfBatches):
        report = newest(report)
    table = getattr(tables, "scales" if kind == "credit" else kind)(report)
    days = tables.gpu_days(report) if kind == "efficiency" else None
    facts = {"kind": kind, "kinds": kinds, "as_of": as_of, "most": MAX_ROWS}
    return staff.page("console/report", facts, report=report, table=table, days=days)
