"""The errors and ids of the calls about accounts."""

import re
from enum import IntEnum

from minga.errors import MingaError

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
    SIGN_UP_CLOSED = -208


class AccountError(MingaError):
    """One for which clients have a number."""

    def __init__(self, fault: AccountFault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


def read_id(given: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", given := given.strip()):
        raise AccountError(AccountFault.GENERAL, f"{given[:20]!r} is not an id")
    return int(given)
