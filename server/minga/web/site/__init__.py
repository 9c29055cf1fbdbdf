"""The pages for volunteers and the public."""

from minga.web.pages.guards import page_router
from minga.web.site import account, community, entry, home, preferences, settings, teams

router = page_router()
for _module in (home, community, teams, entry, account, preferences, settings):
    router.include_router(_module.router)
