"""Replies to the calls that a client makes before it attaches."""

from collections.abc import Iterable
from enum import IntEnum

from minga.protocol.xmltext import escape

MIN_PASSWORD_LENGTH = 8


class AccountFault(IntEnum):
    GENERAL = -1
    BAD_XML = -112
    NO_SUCH_ACCOUNT = -136
    ADDRESS_TAKEN = -137
    PROJECT_DOWN = -183
    BAD_NAME = -188
    BAD_ADDRESS = -205
    BAD_PASSWORD = -206


class AccountError(Exception):
    def __init__(self, fault: AccountFault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


def _document(root: str, fields: dict[str, object], rest: str = "") -> bytes:
    lines = "".join(f"<{tag}>{escape(str(value))}</{tag}>\n" for tag, value in fields.items())
    return f'<?xml version="1.0" encoding="UTF-8" ?>\n<{root}>\n{lines}{rest}</{root}>\n'.encode()


def render_error(error: AccountError) -> bytes:
    return _document("error", {"error_num": int(error.fault), "error_msg": error})


def render_key(key: str) -> bytes:
    return _document("account_out", {"authenticator": key})


def render_success(root: str) -> bytes:
    return _document(root, {}, "<success/>\n")


def render_account_info(
    volunteer_id: int, name: str, weak_key: str, public_cpid: str, created_at: float
) -> bytes:
    fields = {
        "id": volunteer_id,
        "name": name,
        "weak_auth": weak_key,
        "cpid": public_cpid,
        "create_time": int(created_at),
    }
    return _document("am_get_info_reply", fields, "<success/>\n")


def render_project_config(name: str, url: str, platforms: Iterable[str]) -> bytes:
    listed = "".join(
        f"<platform>\n<platform_name>{escape(platform)}</platform_name>\n</platform>\n"
        for platform in platforms
    )
    fields = {
        "name": name,
        "master_url": url,
        "web_rpc_url_base": url,
        "min_passwd_length": MIN_PASSWORD_LENGTH,
    }
    return _document("project_config", fields, f"<platforms>\n{listed}</platforms>\n")
