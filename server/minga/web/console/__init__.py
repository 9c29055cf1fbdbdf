"""The pages for admins and submitters. A submitter sees only their own work."""

from minga.web.console import (
    apps,
    batches,
    dashboard,
    downloads,
    hosts,
    jobs,
    people,
    publicity,
    reports,
    submitting,
    tokens,
)
from minga.web.pages.guards import page_router

router = page_router()
for _module in (
    dashboard,
    batches,
    downloads,
    submitting,
    jobs,
    apps,
    hosts,
    people,
    tokens,
    reports,
    publicity,
):
    router.include_router(_module.router, prefix="/admin")
