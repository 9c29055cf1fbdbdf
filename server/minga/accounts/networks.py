"""Network addresses, as far as they tell volunteers apart."""

import hmac
from collections.abc import Callable, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network


def _read(address: str) -> IPv4Address | IPv6Address | None:
    try:
        ip = ip_address(address.partition("%")[0])
    except ValueError:
        return None
    return (ip.ipv4_mapped or ip) if isinstance(ip, IPv6Address) else ip


def network_of(address: str) -> str:
    """One IPv6 subscriber has a whole /64."""
    ip = _read(address)
    return str(
        ip_network((ip, 64), strict=False) if isinstance(ip, IPv6Address) else ip or "unknown"
    )


def network_numbering(
    secret: bytes, exempt: Sequence[IPv4Network | IPv6Network]
) -> Callable[[str], int | None]:
    """Gives an address's network a negative number, so that no address need be stored."""

    @lru_cache(50_000)
    def number(address: str) -> int | None:
        if (ip := _read(address)) and (ip.is_loopback or any(ip in each for each in exempt)):
            return None
        digest = hmac.digest(secret, f"network {network_of(address)}".encode(), "sha256")
        return -1 - (int.from_bytes(digest[:4]) >> 1)

    return number
