"""The addresses that BOINC's clients, account managers and statistics sites know."""

from fastapi import APIRouter

from minga.web.boinc import clients, managers, old_addresses, outputs, statistics, submission

router = APIRouter(include_in_schema=False)
for _module in (clients, managers, statistics, submission, outputs, old_addresses):
    router.include_router(_module.router)
