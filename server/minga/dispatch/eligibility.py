"""Whether a host may have jobs with certain terms at all, and how much it should want them."""

from bisect import bisect_right

from minga.apps.catalogue import App
from minga.apps.host_classes import is_in_class
from minga.dispatch.host import Host
from minga.dispatch.offers import Offer, Offers
from minga.dispatch.policy import Scores
from minga.dispatch.refusals import Refusal, Rule
from minga.jobs.lanes import NO_TERMS, Terms
from minga.protocol.resources import LABELS, Resource


def eligible_offers(
    host: Host, offers: Offers, app: App, terms: Terms, resource: Resource
) -> list[Offer] | Refusal:
    if terms != NO_TERMS and (refusal := _breaks_terms(host, app.manifest.name, terms, resource)):
        return refusal
    ranked = offers.ranked(app, resource, terms)
    if isinstance(ranked, Refusal):
        return ranked
    return _breaks_preferences(host, app, terms, resource) or ranked


def may_still_run(host: Host, offer: Offer, terms: Terms) -> bool:
    """For a version that was chosen earlier, under preferences and terms that may have changed."""
    version = offer.version
    return (
        version.platform in host.profile.platforms
        and (host.preferences.allow_beta or version.stage != "beta")
        and not _breaks_terms(host, offer.run.app, terms, version.resource)
        and not _breaks_preferences(host, offer.app, terms, version.resource)
    )


def _breaks_terms(host: Host, app: str, terms: Terms, resource: Resource) -> Refusal | None:
    for wanted, own in (
        (terms.host, host.id),
        (terms.volunteer, host.volunteer_id),
        (terms.team, host.team),
    ):
        if wanted and wanted != own:
            return Refusal(Rule.PLACED_ELSEWHERE, resource, app)
    if not terms.allows(resource):
        return Refusal(Rule.OTHER_RESOURCE, resource, app)
    if terms.is_cpu_bound and resource is not Resource.CPU:
        return Refusal(Rule.CPU_BOUND, resource, app)
    if terms.host_class and not is_in_class(host.profile, terms.host_class):
        detail = f"on the same kind of computer ({terms.host_class})"
        return Refusal(Rule.COMMITTED, resource, app, detail=detail)
    return None


def _keywords(host: Host) -> tuple[list[int], list[int]]:
    preferences = host.preferences
    return host.profile.keywords or (preferences.wanted_keywords, preferences.refused_keywords)


def _is_chosen(host: Host, app: App) -> bool:
    return not host.preferences.apps or app.manifest.name in host.preferences.apps


def _breaks_preferences(host: Host, app: App, terms: Terms, resource: Resource) -> Refusal | None:
    name, preferences = app.manifest.name, host.preferences
    if resource in preferences.never_use:
        detail = f"rule out the {LABELS[resource]}"
    elif not (_is_chosen(host, app) or preferences.allow_other_apps):
        detail = f"leave out {name}, which has work"
    elif terms.keywords and not set(terms.keywords).isdisjoint(_keywords(host)[1]):
        detail = f"refuse a keyword of the waiting {name} jobs"
    elif app.manifest.beta and not preferences.allow_beta:
        return Refusal(Rule.BETA, resource, name)
    else:
        return None
    return Refusal(Rule.PREFERENCES, resource, name, detail=detail)


def score(host: Host, app: App, terms: Terms, best: Offer, weights: Scores) -> float:
    total = weights.beta * app.manifest.beta + weights.other_app * (not _is_chosen(host, app))
    if terms == NO_TERMS:
        return total
    total += weights.priority * (terms.priority or 0)
    total += weights.narrowed * (terms.is_committed or terms.needs_reliable or terms.is_duplicate)
    total += weights.sticky_file * (terms.sticky_file in host.sticky_files)
    total += weights.keyword * len(set(terms.keywords).intersection(_keywords(host)[0]))
    if terms.size_class is not None and app.size_thresholds and app.manifest.size_classes > 1:
        own = bisect_right(app.size_thresholds, round(1 / best.wall_pace))
        if terms.size_class == own:
            total += weights.same_size
        else:
            total += weights.too_large if terms.size_class > own else weights.too_small
    return total
