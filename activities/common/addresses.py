"""Which hosts an outbound call may reach. Every family asks here.

Cloud machines hand out their credentials at a link-local address, so a URL from a run's input must not lead there.
"""

import asyncio
import os
import re
import socket
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from msgspec import Struct

from callboard.spec.errors import PermanentError

_LINK_LOCAL_SETTING = "CALLBOARD_ALLOW_LINK_LOCAL"
_HOSTS_SETTING = "CALLBOARD_ALLOWED_HOSTS"
_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?")


class _Pattern(Struct, frozen=True):
    hosts: str | IPv4Network | IPv6Network
    port: int | None

    def matches(self, host: str, port: int | None) -> bool:
        if self.port not in (None, port):
            return False
        try:
            address = ip_address(host)
        except ValueError:
            # `10.*` is about addresses, and must not let in 10.attacker.example.
            is_for_names = isinstance(self.hosts, str) and not re.fullmatch(r"[0-9][0-9.*]*", self.hosts)
            return is_for_names and fnmatchcase(host, str(self.hosts))
        return fnmatchcase(host, self.hosts) if isinstance(self.hosts, str) else address in self.hosts


def check(host: str, port: int | None) -> None:
    """Raises the refusal of a host as it is written. What a name resolves to must be judged in turn."""
    if is_refused(host):
        raise refusal(host)
    if os.environ.get(_HOSTS_SETTING, "").strip() and not is_listed(_HOSTS_SETTING, host, port):
        message = (
            f"{host} (port {port}) is not among the hosts that calls may reach; the node's {_HOSTS_SETTING} lists them"
        )
        raise PermanentError(message, "PermissionError")


async def reachable(host: str, port: int) -> list[tuple[socket.AddressFamily, str]]:
    """The host's addresses that may be connected to. Raises its refusal, or OSError if the name is unknown."""
    check(host, port)
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    allowed = among(host, [str(answer[4][0]) for answer in found])
    return [(family, str(address[0])) for family, _, _, _, address in found if address[0] in allowed]


def among(name: str, found: list[str]) -> list[str]:
    """Those of a name's addresses that may be connected to. Raises its refusal if that leaves none."""
    # A machine on the local network often has a link-local address beside its ordinary one.
    allowed = [address for address in found if not is_refused(address)]
    if found and not allowed:
        raise refusal(f"{name} ({found[0]})")
    return allowed


def is_listed(setting: str, host: str, port: int | None) -> bool:
    """Whether one of the host patterns in that environment variable fits."""
    plain = host.lower().removesuffix(".")
    return any(pattern.matches(plain, port) for pattern in _patterns(os.environ.get(setting, "")))


def is_refused(host: str) -> bool:
    """Judges an address in any spelling. A name passes."""
    return _is_link_local(host) and os.environ.get(_LINK_LOCAL_SETTING) != "1"


def refusal(host: str) -> PermanentError:
    return PermanentError(
        f"{host} is a link-local address, which calls may not reach; "
        f"set {_LINK_LOCAL_SETTING}=1 on the node to allow it",
        "PermissionError",
    )


@lru_cache(maxsize=8)
def _patterns(listed: str) -> list[_Pattern]:
    patterns = []
    for entry in listed.lower().replace(",", " ").split():
        parts = _WITH_PORT.fullmatch(entry)
        hosts, port = (parts[1] or parts[2], parts[3] and int(parts[3])) if parts else (entry, None)
        try:
            patterns.append(_Pattern(ip_network(hosts, strict=False), port or None))
        except ValueError:
            patterns.append(_Pattern(f"*{hosts}" if hosts.startswith(".") else hosts.removesuffix("."), port or None))
    return patterns


def _is_link_local(host: str) -> bool:
    try:
        if ":" in host:
            address = IPv6Address(host)
            return (address.ipv4_mapped or address).is_link_local
        # Unlike `ipaddress`, this reads the octal, hexadecimal and short forms that a resolver or proxy would accept.
        return IPv4Address(socket.inet_aton(host.rstrip("."))).is_link_local
    except (OSError, ValueError):
        return False
