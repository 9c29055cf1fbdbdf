"""The calls that take an admin's token."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from minga.accounts.callers import Scope
from minga.jobs.access_views import NewToken, SubmitterView, TokenView
from minga.jobs.report_views import Alarm, CreditReport, TimeReport, VersionChange
from minga.jobs.views import DutyView, HostView, PlanClassView, Recalled, RecallView, WhyHost
from minga.sdk.transport import Transport, app_path

if TYPE_CHECKING:
    from minga.apps.manifest import Published


class Administration:
    """A part of `Project`."""

    _api: Transport

    def add_app(
        self, folder: str | Path, key: str | Path | None = None, *, beta: bool = False
    ) -> Published:
        """Sign an app folder here, and publish its settings and new versions."""
        from minga.sdk.publishing import key_path, publish

        return publish(self._api, Path(folder), key_path(key), "beta" if beta else "live")

    def set_stage(
        self, app: str, version: str, stage: Literal["live", "beta", "deprecated"]
    ) -> int:
        """For "1.0" or "1.0/PLATFORM[__PLAN CLASS]". Return how many builds that is."""
        path, query = app_path(app, "/stage"), {"version": version}
        return int(self._api.call("PUT", path, params=query, json=stage))

    def rotate_key(self, key: str | Path | None = None) -> Path:
        """Replace the code-signing key in its file, and return where the old one is kept."""
        from minga.sdk.publishing import key_path, rotate_key

        return rotate_key(self._api, key_path(key))

    def add_plan_classes(self, file: str | Path) -> list[str]:
        from minga.apps.plan_classes.files import read_plan_classes

        specs = read_plan_classes(Path(file))
        self._api.call("POST", "plan-classes", json=[spec.model_dump() for spec in specs])
        return [spec.name for spec in specs]

    def plan_classes(self) -> list[PlanClassView]:
        return list(map(PlanClassView.model_validate, self._api.call("GET", "plan-classes")))

    def add_submitter(
        self,
        email: str,
        apps: Iterable[str],
        *,
        max_jobs: int | None = None,
        max_storage: float | str | None = None,
    ) -> None:
        """Or replace the apps and quotas of one."""
        body = {"email": email, "apps": [*apps], "max_jobs": max_jobs, "max_storage": max_storage}
        self._api.call("PUT", "submitters", json=body)

    def submitters(self) -> list[SubmitterView]:
        return list(map(SubmitterView.model_validate, self._api.call("GET", "submitters")))

    def remove_submitter(self, email: str) -> None:
        self._api.call("DELETE", "submitters", params={"email": email})

    def password_link(self, email: str) -> str:
        """It lets whoever has it set that account's password, once, within 3 days."""
        return str(self._api.call("POST", "password-links", params={"email": email}))

    def create_token(
        self,
        holder: str | None = None,
        *,
        scope: Scope = "submit",
        name: str = "",
        expires_after: float | str | None = None,
    ) -> NewToken:
        body = {"holder": holder, "scope": scope, "name": name, "expires_after": expires_after}
        return NewToken.model_validate(self._api.call("POST", "tokens", json=body))

    def tokens(self) -> list[TokenView]:
        return list(map(TokenView.model_validate, self._api.call("GET", "tokens")))

    def revoke_token(self, token_id: int) -> None:
        self._api.call("DELETE", f"tokens/{token_id}")

    def hosts(self) -> Iterator[HostView]:
        for page in self._api.pages("hosts", "id", patience=0):
            yield from map(HostView.model_validate, page)

    def trust_host(self, host_id: int, *, is_trusted: bool = True) -> None:
        self._api.call("PUT", f"hosts/{host_id}/trusted", json=is_trusted)

    def reset_host(self, host_id: int) -> None:
        """Forget what has cut its quotas, and what could not start on it."""
        self._api.call("POST", f"hosts/{host_id}/reset")

    def why_host(self, host_id: int) -> WhyHost:
        return WhyHost.model_validate(self._api.call("GET", f"why/host/{host_id}"))

    def set_maintenance(self, message: str | None) -> None:
        """Hosts are told the message, and to come back later. None ends that."""
        self._api.call("PUT", "maintenance", params={"message": message})

    def duties(self) -> list[DutyView]:
        return list(map(DutyView.model_validate, self._api.call("GET", "duties")))

    def recall(self, kind: str, name: object, *, dry_run: bool = False) -> Recalled:
        """Distrust a "host", "volunteer", "version" or "gpu", and run what rested on it again."""
        query = {"kind": kind, "name": str(name), "dry_run": dry_run}
        return Recalled.model_validate(self._api.call("POST", "recalls", params=query))

    def recalls(self) -> list[RecallView]:
        return list(map(RecallView.model_validate, self._api.call("GET", "recalls")))

    def lift_recall(self, recall_id: int) -> None:
        self._api.call("DELETE", f"recalls/{recall_id}")

    def credit_report(self, top: int = 10) -> CreditReport:
        answer = self._api.call("GET", "reports/credit", params={"top": top})
        return CreditReport.model_validate(answer)

    def time_report(self, threshold: float = 0.001) -> TimeReport:
        answer = self._api.call("GET", "reports/time", params={"threshold": threshold})
        return TimeReport.model_validate(answer)

    def version_report(self) -> list[VersionChange]:
        return list(map(VersionChange.model_validate, self._api.call("GET", "reports/versions")))

    def alarms(self, *, with_past: bool = False) -> list[Alarm]:
        answer = self._api.call("GET", "alarms", params={"with_past": with_past})
        return list(map(Alarm.model_validate, answer))

    def alarm_secret(self) -> str:
        return str(self._api.call("GET", "alarms/secret"))
