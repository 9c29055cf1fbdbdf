"""Computing preferences, which govern a host for all of its projects. The names are BOINC's."""

from functools import lru_cache
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from minga.accounts.preferences import MAX_VENUES, Venue
from minga.protocol.documents import Verbatim, by_venue, element

Percent = Annotated[float, Field(ge=0, le=100)]
Hour = Annotated[float, Field(ge=0, le=24)]
Amount = Annotated[float, Field(ge=0, le=1e12)]


class _Known(BaseModel):
    model_config = ConfigDict(extra="ignore", frozen=True, allow_inf_nan=False)


class Weekday(_Known):
    day_of_week: int = Field(ge=0, le=6)
    start_hour: Hour | None = None
    end_hour: Hour | None = None
    net_start_hour: Hour | None = None
    net_end_hour: Hour | None = None


class Computing(_Known):
    """The defaults are the client's. None leaves a setting to it."""

    run_if_user_active: bool = True
    run_gpu_if_user_active: bool = False
    run_on_batteries: bool = False
    leave_apps_in_memory: bool = False
    max_ncpus_pct: Percent = 100
    cpu_usage_limit: Percent = 100
    suspend_cpu_usage: Percent = 25
    idle_time_to_run: Amount = 3
    start_hour: Hour = 0
    end_hour: Hour = 0
    ram_max_used_busy_pct: Percent = 50
    ram_max_used_idle_pct: Percent = 90
    disk_max_used_gb: Amount = 0
    disk_max_used_pct: Percent = 90
    disk_min_free_gb: Amount = 0.1
    work_buf_min_days: Annotated[float, Field(ge=0, le=10)] = 0.1
    work_buf_additional_days: Annotated[float, Field(ge=0, le=10)] = 0.5
    net_start_hour: Hour = 0
    net_end_hour: Hour = 0
    max_bytes_sec_down: Amount = 0
    max_bytes_sec_up: Amount = 0

    # Only account managers set these.
    day_prefs: list[Weekday] = Field([], max_length=7)
    niu_max_ncpus_pct: Percent | None = None
    niu_cpu_usage_limit: Percent | None = None
    niu_suspend_cpu_usage: Percent | None = None
    battery_charge_min_pct: Percent | None = None
    battery_max_temperature: Amount | None = None
    suspend_if_no_recent_input: Amount | None = None
    cpu_scheduling_period_minutes: Amount | None = None
    disk_interval: Amount | None = None
    vm_max_used_pct: Percent | None = None
    daily_xfer_limit_mb: Amount | None = None
    daily_xfer_period_days: int | None = Field(None, ge=0, le=10_000)
    max_cpus: int | None = Field(None, ge=0, le=10_000)
    network_wifi_only: bool | None = None
    confirm_before_connecting: bool | None = None
    hangup_if_dialed: bool | None = None
    dont_verify_images: bool | None = None


class ComputingByVenue(_Known):
    changed_at: int = 0
    venues: dict[Venue, Computing] = Field({}, max_length=MAX_VENUES)

    def xml(self) -> Verbatim:
        blocks = {venue: each.model_dump() for venue, each in self.venues.items()}
        return Verbatim(element("mod_time", self.changed_at) + by_venue(blocks))


@lru_cache(10_000)
def read_computing(stored: str | None) -> ComputingByVenue:
    return ComputingByVenue.model_validate_json(stored or "{}")
