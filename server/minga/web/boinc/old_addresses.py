"""Leads from the pages of a BOINC project, which the Manager and other sites link to, to ours."""

from contextlib import suppress

from fastapi import APIRouter, HTTPException
from fastapi.responses import RedirectResponse, Response

from minga.web.boinc.replies import Given
from minga.web.services import Project

# The first whose arguments are all given as numbers is taken. No account key is ever passed on.
_PAGES = {
    "index about info join": [""],
    "home account_finish": ["account"],
    "login_form": ["login"],
    "logout edit_user_info_form edit_passwd_form edit_email_form weak_auth": ["account/settings"],
    "get_passwd": ["forgot"],
    "create_account_form signup": ["join"],
    "prefs": ["account/preferences"],
    "hosts_user": ["volunteers/{userid}", "account/hosts"],
    "show_host_detail": ["hosts/{hostid}", "account/hosts"],
    "results": ["hosts/{hostid}", "account/tasks"],
    "result workunit pending": ["account/tasks"],
    "view_profile": ["volunteers/{userid}", "leaders"],
    "team_display team_members team_join team_join_form": ["teams/{teamid}", "teams/{id}", "teams"],
    "team team_search team_create_form": ["teams"],
    "top_users stats": ["leaders"],
    "top_teams": ["leaders?of=team"],
    "top_hosts": ["leaders?of=host"],
    "apps": ["status"],
    "old_news all_news": ["news"],
}

router = APIRouter()


@router.get("/{name}.php")
async def old_page(project: Project, given: Given, name: str) -> Response:
    if name.startswith("forum_") and project.settings.forum_url:
        return RedirectResponse(project.settings.forum_url)
    numbers = {key: text for key, text in given.items() if text.isascii() and text.isdigit()}
    choices = next((pages for names, pages in _PAGES.items() if name in names.split()), [])
    if name == "prefs" and given["subset"] == "global":
        choices = ["account/computing"]
    for choice in choices:
        with suppress(KeyError):
            return RedirectResponse(project.settings.path + choice.format_map(numbers))
    raise HTTPException(404)
