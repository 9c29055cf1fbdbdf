"""Runs the same batch on the same fleet, under an app's settings and under changed ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from minga.actions.changes import in_words
from minga.apps.folder import MANIFEST_FILE
from minga.apps.manifest import Manifest
from minga.errors import MingaError, suggest
from minga.project_folder import read_toml
from minga.settings import Limits
from minga.simulation.experiment import Outcome, run_batch
from minga.simulation.fleet import Conditions, Fleet
from minga.simulation.virtual import VirtualProject

_SECTIONS = {
    "app": ("quorum", "adaptive_replication"),
    "job": ("flops", "deadline", "hurry", "exact"),
    "limits": ("daily_quota", "cpu_in_progress", "cpu_in_progress_per_host", "total_in_progress"),
}


def _policy(base: dict[str, Any], changes: Mapping[str, Any]) -> tuple[Manifest, Limits]:
    known = [key for keys in _SECTIONS.values() for key in keys]
    for key in changes.keys() - known:
        raise MingaError(f"{key!r} cannot be simulated; {suggest(key, known)}")
    app, job, limits = (
        {key: changes[key] for key in keys if key in changes} for keys in _SECTIONS.values()
    )
    with in_words():
        manifest = Manifest.model_validate(base)
        job = manifest.job.model_dump() | job
        return Manifest.model_validate(base | app | {"job": job}), Limits(**limits)


def compare(
    app: Path | None, changes: Mapping[str, Any], jobs: int, conditions: Conditions
) -> dict[str, Outcome]:
    """The jobs really take the app's own `flops`, whatever a change declares."""
    base = read_toml(app / MANIFEST_FILE) if app else {"name": "simulated"}
    policies = {"as it stands": _policy(base, {})}
    if changes:
        policies[", ".join(f"{k}={v}" for k, v in changes.items())] = _policy(base, changes)
    flops, seed = policies["as it stands"][0].job.flops, conditions.seed
    outcomes = {}
    for name, policy in policies.items():
        try:
            server = VirtualProject(*policy, seed)
            outcomes[name] = run_batch(Fleet(conditions), server, jobs, flops, seed)
        except MingaError as error:
            raise MingaError(f"{name}: {error}") from None
    return outcomes
