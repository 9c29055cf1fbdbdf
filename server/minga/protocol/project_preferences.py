"""Reads the `project_preferences` that account managers send."""

from collections.abc import Mapping
from typing import Any

from minga.protocol.resources import WIRE_TYPES, Resource
from minga.protocol.xmltext import Element, flag, integer, parse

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
}


def parse_project_preferences(xml: str, app_names: Mapping[int, str]) -> dict[str, dict[str, Any]]:
    """Minga's preferences, by venue."""
    root = parse(xml.strip().encode())
    venues = root.findall("venue")
    for venue in venues:
        root.remove(venue)
    return {block.get("name", ""): _one_venue(block, app_names) for block in [root, *venues]}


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
        "max_cpus": integer(values, "max_cpus"),
        "max_jobs": integer(values, "max_jobs"),
        "options": {tag: (text or "").strip() for tag, text in values.items() if tag not in _KNOWN},
    }
