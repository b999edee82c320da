"""SSRF protection: the addresses that a tenant-controlled URL may resolve to."""

import ipaddress
import re
import socket
from typing import Annotated

from pydantic import AfterValidator, Field
from yarl import URL

from app.core.errors import StartupError

type Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def _validate_web_url(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("must be an http:// or https:// URL")
    if url.user or url.password:
        raise ValueError(
            "must not contain credentials, which would be stored and shown in plaintext"
        )
    return text


WebUrl = Annotated[str, Field(max_length=2048), AfterValidator(_validate_web_url)]


class PrivateAddressError(OSError):
    def __init__(self) -> None:
        super().__init__(
            0,
            "its address is private; the operator can allow it in WARMLOOP_ALLOWED_PRIVATE_HOSTS, "
            "or for the operator's own agents in WARMLOOP_OPERATOR_PRIVATE_HOSTS",
        )


class AddressPolicy:
    """Allows public addresses, and the private hosts and ranges that the operator lists."""

    def __init__(self, allowed: str, operator_only: str = "") -> None:
        self._hosts: set[str] = set()
        self._networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        self._add_entries(allowed, "WARMLOOP_ALLOWED_PRIVATE_HOSTS")
        self._add_entries(operator_only, "WARMLOOP_OPERATOR_PRIVATE_HOSTS")

    def _add_entries(self, allowed: str, variable: str) -> None:
        for entry in filter(None, map(str.strip, allowed.lower().split(","))):
            try:
                self._networks.append(ipaddress.ip_network(entry, strict=False))
            except ValueError:
                if not re.fullmatch(r"[\w.-]+", entry):
                    message = f"'{entry}' is not a host name, an address or a CIDR range"
                    raise StartupError(f"{variable}: {message}.") from None
                self._hosts.add(entry.rstrip("."))

    def is_trusted_host(self, host: str) -> bool:
        return host.lower().rstrip(".") in self._hosts

    def is_address_allowed(self, address: str) -> bool:
        ip = _unwrap_ipv4(ipaddress.ip_address(address))
        return _is_public(ip) or any(ip in network for network in self._networks)

    def open_socket(self, target: tuple[int, int, int, str, tuple[object, ...]]) -> socket.socket:
        """Create a socket for `target`. Checking the resolved address prevents DNS rebinding."""
        family, socket_type, protocol, _, (address, *_) = target
        if not self.is_address_allowed(str(address)):
            raise PrivateAddressError
        return socket.socket(family, socket_type, protocol)


def _unwrap_ipv4(ip: Address) -> Address:
    """Return the IPv4 address embedded in `ip`, or `ip` itself if there is none."""
    if isinstance(ip, ipaddress.IPv4Address):
        return ip
    if ip in _NAT64:
        return ipaddress.IPv4Address(ip.packed[-4:])
    return ip.ipv4_mapped or ip.sixtofour or ip


def _is_public(ip: Address) -> bool:
    site_local = isinstance(ip, ipaddress.IPv6Address) and ip.is_site_local
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or site_local)
