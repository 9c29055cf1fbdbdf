"""Reads `config.xml` and `config_aux.xml`."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from minga.errors import MingaError
from minga.protocol.hand_written import Notes, Section, read_section

_PLACEHOLDER = re.compile(r"\$\{\w+\}")
_SCHEDULER = re.compile(r"<scheduler>\s*(\S+?)\s*</scheduler>|href=\"(\S+)\"")
_LIMITS = {
    "min_sendwork_interval": "request_interval",
    "daily_result_quota": "daily_quota",
    "max_wus_in_progress": "cpu_in_progress",
    "max_wus_in_progress_gpu": "gpu_in_progress",
}
_TAKEN = [
    "long_name",
    "master_url",
    "upload_url",
    "download_url",
    "upload_dir",
    "download_dir",
    "key_dir",
    "uldl_dir_fanout",
    "db_host",
    "db_name",
    "db_user",
    "db_passwd",
    "disable_account_creation",
    "homogeneous_redundancy",
    "non_cpu_intensive",
    "reliable_on_priority",
    "reliable_reduced_delay_bound",
]
_NEEDLESS = [
    "host",
    "app_dir",
    "log_dir",
    "bin_dir",
    "cgi_bin_dir",
    "html_dir",
    "shmem_key",
    "shmem_work_items",
    "feeder_query_size",
    "cache_md5_info",
    "send_result_abort",
    "resend_lost_results",
    "show_results",
    "max_wus_to_send",
    "sched_old",
    "dont_generate_upload_certificates",
    "ignore_upload_certificates",
    "enable_assignment",
    "project_id",
    "enable_assignment_multi",
    "one_result_per_user_per_wu",
    "one_result_per_host_per_wu",
    "hr_allocate_slots",
    "prefer_primary_platform",
    "max_results_accepted",
    "report_max",
    "no_forum_rating",
    "enable_delete_account",
    "enable_privacy_by_default",
    "maintenance_delay",
    "user_filter",
    "credit_by_app",
    "keyword_sched",
    "reliable_max_avg_turnaround",
]
"""Minga does these by itself, or has nothing that they would tune."""
_ADVICE = {
    "next_rpc_delay": "Minga asks hosts to call back only while they lack work",
    "recaptcha_public_key": "there is no CAPTCHA; sign-ups are rate-limited, or take invite codes",
    "recaptcha_private_key": "",
    "reliable_priority_on_over": "see reliable_retries in app.toml",
    "reliable_priority_on_over_except_error": "see reliable_retries in app.toml",
    "min_core_client_version": "put min_core_client_version in a plan class",
    "ban_os": "use os_regex in a plan class, or block hosts in the console",
    "ban_cpu": "use cpu_model_regex in a plan class, or block hosts in the console",
    "dont_send_jobs": "pause the batches with `minga pause`",
    "locality_scheduling": "list the shared input under sticky in app.toml",
    "disable_web_account_creation": "choose open, invite or closed under Site in the console",
    "disable_account_creation_rpc": "choose open, invite or closed under Site in the console",
    "msg_to_host": "trickle messages are always on; send them with `minga trickle`",
}


@dataclass
class Config:
    root: Path
    whole: Section
    options: Section
    limits: dict[str, int]
    app_limits: dict[str, dict[str, int]]

    def needed(self, tag: str) -> str:
        if not (value := self.options.text(tag)) or _PLACEHOLDER.search(value):
            problem = f"is {value}; fill that in" if value else "is missing"
            raise MingaError(f"{self.options.source}: <{tag}> {problem}")
        return value

    def folder(self, tag: str, usual: str) -> Path:
        """The project may have been copied from where the file says."""
        named = self.root / (self.options.text(tag) or usual)
        return named if named.is_dir() else self.root / usual

    @property
    def fanout(self) -> int:
        return int(self.options.number("uldl_dir_fanout") or 0)

    def settings(self) -> dict[str, Any]:
        """For `minga.toml`."""
        url, upload = self.needed("master_url"), self.needed("upload_url")
        listed = self.root / "html/user/schedulers.txt"
        found = _SCHEDULER.findall(listed.read_text(errors="replace")) if listed.is_file() else []
        addresses = {
            "scheduler": ["".join(each) for each in found] or [upload.rpartition("/")[0] + "/cgi"],
            "upload": [upload],
            "download": [self.needed("download_url")],
        }
        hosts = {_parts(each).netloc for some in addresses.values() for each in some}
        for host in sorted(hosts - {_parts(url).netloc}):
            self.options.notes.append(f"hosts also call {host}; lead that name to Minga as well")
        name = self.options.text("long_name") or self.root.name
        return {
            "name": " ".join(name.replace("&", " and ").replace("<", "").split())[:60],
            "url": url,
            "limits": self.limits,
            "old_addresses": {
                kind: sorted({_parts(each).path or "/" for each in some})
                for kind, some in addresses.items()
            },
        }


def _parts(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError as error:
        raise MingaError(f"the project has the address {url!r:.80}; mend it ({error})") from None


def read_config(root: Path, notes: Notes) -> Config:
    if not (path := root / "config.xml").is_file():
        raise MingaError(f"{root} has no config.xml; give a BOINC project's own folder")
    whole = read_section(path.read_bytes(), str(path), "boinc", notes)
    if not (options := whole.one("config")):
        raise whole.error("there is no <config>")
    _name_what_stays(options)
    limits = {key: max(0, int(options.number(tag) or 0)) for tag, key in _LIMITS.items()}
    app_limits: defaultdict[str, dict[str, int]] = defaultdict(dict)
    if (path := root / "config_aux.xml").is_file():
        auxiliary = read_section(path.read_bytes(), str(path), "config", notes)
        auxiliary.name_strangers(["max_jobs_in_progress"])
        for scope in (s for block in auxiliary.each("max_jobs_in_progress") for s in block.each()):
            of_app = scope.text("app_name")
            (app_limits[of_app] if of_app else limits).update(_limits_in(scope))
    return Config(root, whole, options, limits, app_limits)


def _limits_in(scope: Section) -> dict[str, int]:
    scope.name_strangers(("app_name", "total_limit", "cpu_limit", "gpu_limit"))
    limits = {}
    for kind in ("total", "cpu", "gpu"):
        if limit := scope.one(f"{kind}_limit"):
            ending = "" if kind == "total" or limit.flag("per_proc") else "_per_host"
            limits[f"{kind}_in_progress{ending}"] = max(0, int(limit.number("jobs") or 0))
    return limits


def _name_what_stays(options: Section) -> None:
    if placeholders := sorted(set(_PLACEHOLDER.findall("".join(options.element.itertext())))):
        options.note(f"{', '.join(placeholders)} stand where values should be")
    if (misplaced := options.one("max_jobs_in_progress")) is not None:
        misplaced.note(
            "BOINC reads <max_jobs_in_progress> only from config_aux.xml, so it is not in force"
        )
    if options.flag("reliable_priority_on_over") and not options.flag("reliable_on_priority"):
        options.note(
            "<reliable_priority_on_over> finds no reliable hosts without <reliable_on_priority>"
        )
    known = {*_TAKEN, *_NEEDLESS, *_LIMITS, "max_jobs_in_progress"}
    for option in options.each():
        if option.tag in known or "debug" in option.tag or option.value == "0":
            continue
        if (advice := _ADVICE.get(option.tag)) is None:
            option.note(f"<{option.tag}> is left behind{option.spelling_hint(known)}")
        elif advice:
            option.note(f"<{option.tag}> is left behind; {advice}")
