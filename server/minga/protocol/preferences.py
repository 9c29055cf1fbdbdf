"""Preferences on the wire: as account managers send them, and as clients are told them."""

import re
from collections.abc import Mapping
from typing import Any

from minga.protocol.documents import Fields
from minga.protocol.resources import WIRE_TYPES, Resource
from minga.protocol.xmltext import Element, flag, integer, number, parse

_SWITCHES = {
    "no_cpu": [Resource.CPU],
    "no_cuda": [Resource.NVIDIA],
    "no_ati": [Resource.AMD],
    "no_intel_gpu": [Resource.INTEL],
    "no_apple_gpu": [Resource.APPLE],
    "no_gpus": [*WIRE_TYPES, Resource.OTHER],
}
_KNOWN = {
    *_SWITCHES,
    "app_id",
    "allow_non_preferred_apps",
    "allow_beta_work",
    "max_cpus",
    "max_jobs",
    "resource_share",
    "no_rsc",
}
_OPTION = re.compile(r"(?!project_|venue|account)[A-Za-z_]\w*", re.ASCII)
"""Those that can be a tag, and cannot end the block that the client copies."""


def parse_project_preferences(xml: str, app_names: Mapping[int, str]) -> dict[str, dict[str, Any]]:
    """Minga's preferences, by venue."""
    return {name: _one_venue(block, app_names) for name, block in _venues(xml).items()}


def parse_computing_preferences(xml: str) -> dict[str, dict[str, Any]]:
    """The text of each leaf, by venue. An empty leaf is on, and an absent switch is off."""

    def leaves(block: Element) -> dict[str, Any]:
        return {str(leaf.tag): (leaf.text or "1").strip() for leaf in block if not len(leaf)}

    return {
        name: {"run_if_user_active": "0"}
        | leaves(block)
        | {"day_prefs": list(map(leaves, block.iterchildren("day_prefs")))}
        for name, block in _venues(xml).items()
    }


def _venues(xml: str) -> dict[str, Element]:
    root = parse(xml.strip().encode())
    venues = root.findall("venue")
    for venue in venues:
        root.remove(venue)
    return {block.get("name", ""): block for block in [root, *venues]}


def project_fields(preferences: Mapping[str, Any], app_ids: Mapping[str, int]) -> Fields:
    """The other way, for one venue. Apps that are not in `app_ids` are left out."""
    never = set(preferences["never_use"])
    options = preferences["options"]
    return {
        "resource_share": preferences["resource_share"],
        **{tag: off[0] in never for tag, off in _SWITCHES.items() if len(off) == 1},
        "no_rsc": WIRE_TYPES[Resource.APPLE] if Resource.APPLE in never else None,
        "allow_beta_work": preferences["allow_beta"],
        "project_specific": {
            **{tag: value for tag, value in options.items() if _OPTION.fullmatch(tag)},
            "app_id": [app_ids[name] for name in preferences["apps"] if name in app_ids],
            "allow_non_preferred_apps": preferences["allow_other_apps"],
            "max_cpus": preferences["max_cpus"],
            "max_jobs": preferences["max_jobs"],
        },
    }


def _one_venue(block: Element, app_names: Mapping[int, str]) -> dict[str, Any]:
    found = [leaf for leaf in block.iterdescendants("*") if not len(leaf)]
    values: dict[object, str | None] = {leaf.tag: leaf.text for leaf in found}
    ids = [integer({"id": leaf.text}, "id") for leaf in found if leaf.tag == "app_id"]
    return {
        # An id that is no app's stays in the list, since an empty one would allow every app.
        "apps": [app_names.get(app_id, str(app_id)) for app_id in ids],
        "allow_other_apps": flag(values, "allow_non_preferred_apps"),
        "allow_beta": flag(values, "allow_beta_work"),
        "never_use": sorted(
            {r for tag, off in _SWITCHES.items() if flag(values, tag) for r in off}
        ),
        "resource_share": number(values, "resource_share", 100),
        "max_cpus": integer(values, "max_cpus"),
        "max_jobs": integer(values, "max_jobs"),
        "options": {tag: (text or "").strip() for tag, text in values.items() if tag not in _KNOWN},
    }
