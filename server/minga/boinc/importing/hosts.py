"""Moves hosts, and how each has done with each version."""

import orjson

from minga.boinc.importing.apps import Versions
from minga.boinc.importing.move import Move, moment
from minga.boinc.importing.people import PAGE
from minga.boinc.importing.report import OWNED_HOSTS
from minga.boinc.importing.source import plain_word, words
from minga.db.states import CreditOwner
from minga.protocol.request import Profile

_HOSTS = f"""
    SELECT host.id, host.total_credit, host.expavg_credit, host.expavg_time, userid, host_cpid,
        rpc_seqno, on_frac, active_frac, gpu_active_frac, d_free, host.venue, max_results_day,
        rpc_time, host.create_time, os_name, p_vendor, p_model, domain_name, os_version, p_ncpus,
        p_fpops, m_nbytes
    FROM {OWNED_HOSTS} WHERE host.id {{page}}
"""
_HOST_COLUMNS = """
    id volunteer_id cpid is_trusted seqno on_frac active_frac gpu_active_frac usable_disk venue
    is_blocked seen_at running_since created_at
"""
_RECORDS = """
    SELECT host_id, app_version_id, pfc_n, pfc_avg, et_n, et_avg, max_jobs_per_day,
        consecutive_valid
    FROM host_app_version WHERE host_id {page}
"""
_RECORD_COLUMNS = """
    host_id version_id pfc_samples pfc_mean pace_samples pace_mean quota_change valid_streak
"""
_BLOCKED = -1
_PLATFORMS = {
    "windows": ("windows_x86_64", "windows_arm64"),
    "darwin": ("x86_64-apple-darwin", "arm64-apple-darwin"),
    "android": ("x86_64-android-linux-gnu", "aarch64-android-linux-gnu"),
    "": ("x86_64-pc-linux-gnu", "aarch64-unknown-linux-gnu"),
}


def profile_of(
    system: str,
    vendor: str,
    model: str,
    name: str = "",
    release: str = "",
    cpus: int = 1,
    flops: float = 0,
    memory: float = 0,
) -> Profile:
    """BOINC stores no platforms. The guess lasts until the host calls."""
    cpu, lower = f"{vendor} {model}".lower(), system.lower()
    platforms = next(pair for word, pair in _PLATFORMS.items() if word in lower)
    platform = platforms["arm" in cpu or "apple" in cpu or "aarch" in cpu]
    cpus = max(1, cpus)
    return Profile(
        name, 0, [platform], system, release, vendor, model, "", cpus, cpus, flops, memory, memory,
        [], [], [], "", False, False, False, [], None,
    )  # fmt: skip


def _fraction(stored: float) -> float:
    return stored if 0 < stored <= 1 else 1.0


async def move_hosts(move: Move, versions: Versions) -> None:
    earliest = await move.source.value("SELECT min(sent_time) FROM result WHERE server_state = 4")
    running_since, quota = (
        None if earliest is None else moment(earliest),
        move.config.limits["daily_quota"],
    )
    ids = "SELECT id FROM host WHERE true"
    async for rows, records in move.pages("hosts", ids, PAGE, _HOSTS, _RECORDS):
        hosts = [
            (row[0], row[4], words(row[5]), False, max(0, row[6]), *map(_fraction, row[7:10]),
             max(0, row[10]), plain_word(row[11]), row[12] == _BLOCKED, move.past(row[13]),
             running_since, move.past(row[14]))
            for row in rows
        ]  # fmt: skip
        await move.copy("hosts", _HOST_COLUMNS, hosts)
        profiles = [
            (row[0], orjson.dumps(profile_of(*map(words, row[15:20]), *row[20:])).decode())  # type: ignore[arg-type]
            for row in rows
        ]
        await move.copy("host_profiles", "host_id profile", profiles)
        await move.copy_credit(CreditOwner.HOST, rows)
        known = {row[0] for row in rows}
        kept = {
            (host, version.id): (
                *(int(pfc_n) * (pfc > 0), max(0, pfc), int(pace_n) * (pace > 0), max(0, pace)),
                *(per_day - quota if quota and per_day > 0 else 0, streak),
            )
            for host, stored_id, pfc_n, pfc, pace_n, pace, per_day, streak in records
            if host in known and (version := versions.of_record(stored_id))
        }
        await move.copy("track_records", _RECORD_COLUMNS, [(*k, *v) for k, v in kept.items()])
