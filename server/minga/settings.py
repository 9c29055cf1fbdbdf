"""What `minga.toml` may say."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    NonNegativeInt,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from minga.errors import MingaError, describe
from minga.units import DAY, GB, MB, MINUTE, parse_duration, parse_size

BEHIND_PROXY = ("127.0.0.1", 8000)


class InProgressLimits(BaseModel):
    """On the tasks that one host holds. GPU limits count each type apart. 0 means no limit."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cpu_in_progress: NonNegativeInt = 0
    gpu_in_progress: NonNegativeInt = 0
    cpu_in_progress_per_host: NonNegativeInt = 0
    gpu_in_progress_per_host: NonNegativeInt = 0
    total_in_progress: NonNegativeInt = 0


class Limits(InProgressLimits):
    gpu_in_progress: NonNegativeInt = 10
    request_interval: NonNegativeInt = 6
    daily_quota: NonNegativeInt = 500
    signups_per_hour: NonNegativeInt = 30
    failed_logins: NonNegativeInt = 10


class Mail(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    host: str = Field(min_length=1)
    sender: str = Field(pattern=r"^[^\r\n]+@[^\r\n]+$")
    security: Literal["starttls", "tls", "none"] = "starttls"
    port: int | None = Field(None, ge=1, le=65535)
    user: str | None = None
    password: SecretStr = SecretStr("")


class Storage(BaseModel):
    """An S3-compatible bucket."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    url: str = Field(pattern=r"^s3://[a-z0-9.-]+(/[!-~]*)?$")
    endpoint: str | None = Field(None, pattern=r"^https?://[!-~]+$")
    region: str = "us-east-1"
    access_key: str = Field(min_length=1)
    secret_key: SecretStr
    cache_size: Annotated[float, Field(ge=0), BeforeValidator(parse_size)] = 10 * GB


UrlPath = Annotated[str, Field(pattern=r"^/[!-~]*$")]


class OldAddresses(BaseModel):
    """The paths at which a BOINC server answered, and which hosts still hold."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    scheduler: list[UrlPath] = []
    upload: list[UrlPath] = []
    download: list[UrlPath] = []


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MINGA_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid"
    )

    name: str = Field(min_length=1, max_length=60)
    url: str = Field(max_length=200)
    listen: str | None = None
    trusted_proxies: list[IPvAnyNetwork] = []
    exempt_networks: list[IPvAnyNetwork] = []
    min_free_disk: Annotated[float, Field(ge=0), BeforeValidator(parse_size)] = 500 * MB
    delete_after: Annotated[float, Field(ge=0, le=366 * DAY), BeforeValidator(parse_duration)] = (
        10 * MINUTE
    )
    database_url: SecretStr | None = None
    alarm_webhook: SecretStr | None = None
    postgres_bin: Path | None = None
    forum_url: str | None = Field(None, pattern=r"^https?://[!#-;=?-~]+$", max_length=250)
    log_format: Literal["text", "json"] = "text"
    storage: Storage | None = None
    mail: Mail | None = None
    old_addresses: OldAddresses = OldAddresses()
    limits: Limits = Limits()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @field_validator("name")
    @classmethod
    def _survives_a_client_restart(cls, name: str) -> str:
        if "<" in name or "&" in name or not name.isprintable():
            raise ValueError("BOINC clients cannot store <, & or control characters; remove them")
        return name

    @field_validator("url")
    @classmethod
    def _as_clients_spell_it(cls, url: str) -> str:
        """Clients from 8.0 discard every task when the address they are told differs."""
        if not re.match(r"https?://", url, re.IGNORECASE):
            scheme = "http" if url[:1].isdigit() else "https"
            raise ValueError(f'"{url}" has no scheme; write it like "{scheme}://{url}"')
        parts = urlsplit(url.lower())
        if "." not in (parts.hostname or ""):
            raise ValueError(
                f'BOINC clients refuse "{url}", as its host has no dot; use 127.0.0.1 or a '
                "full domain name"
            )
        if parts.port == 0 or not re.fullmatch(r"https?://[a-z0-9.:-]+[a-z0-9/._~-]*", url.lower()):
            raise ValueError(f'"{url}" may hold only a host, a port and a plain path')
        return f"{parts.scheme}://{parts.netloc}{re.sub('/+', '/', parts.path + '/')}"

    @field_validator("alarm_webhook")
    @classmethod
    def _is_an_address(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.fullmatch(r"https?://[!-~]+", url.get_secret_value()):
            raise ValueError("it must be an address that starts with http:// or https://")
        return url

    @field_validator("listen")
    @classmethod
    def _host_and_port(cls, listen: str | None) -> str | None:
        if listen is not None and not (urlsplit(f"//{listen}").port and listen[0] != ":"):
            raise ValueError(f'"{listen}" is not a host and a port, like "127.0.0.1:8000"')
        return listen

    @cached_property
    def path(self) -> str:
        """Where the project sits on its host, with a slash at each end."""
        return urlsplit(self.url).path

    @property
    def listen_address(self) -> tuple[str, int]:
        parts = urlsplit(f"//{self.listen}" if self.listen else self.url)
        if parts.scheme == "https":
            return BEHIND_PROXY
        host = parts.hostname or ""
        return (host if self.listen or _is_loopback(host) else "0.0.0.0"), parts.port or 80

    @property
    def local_url(self) -> str:
        """How commands on the server's own machine reach it, whatever DNS and proxies do."""
        host, port = self.listen_address
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http://{f'[{host}]' if ':' in host else host}:{port}{self.path}"


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False


def make_settings(values: dict[str, Any], source: str) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        raise MingaError(f"{source}: {describe(error.errors())}") from None
    except SettingsError as error:
        raise MingaError(f"{error}; write lists in the environment as JSON") from None


def refuse_overrides(given: Mapping[str, str]) -> None:
    """The environment would win, in silence, over what was typed for a new project."""
    for key in given.keys() & {"url", "database_url"}:
        if os.environ.get(variable := f"MINGA_{key.upper()}", "") not in ("", given[key]):
            raise MingaError(f"{variable} would override the {key} that you gave; unset it")
