"""Which addresses an outbound call may reach.

Cloud machines hand out their credentials at a link-local address, so a URL from a run's input must not lead there.
"""

import os
import socket
from ipaddress import IPv4Address, IPv6Address

from callboard.spec.errors import PermanentError

_SETTING = "CALLBOARD_ALLOW_LINK_LOCAL"


def is_refused(host: str) -> bool:
    """Judges an address in any spelling. A name passes, and what it resolves to must be judged in turn."""
    return _is_link_local(host) and os.environ.get(_SETTING) != "1"


def refusal(host: str) -> PermanentError:
    return PermanentError(
        f"{host} is a link-local address, which calls may not reach; set {_SETTING}=1 on the node to allow it",
        "PermissionError",
    )


def _is_link_local(host: str) -> bool:
    try:
        if ":" in host:
            address = IPv6Address(host)
            return (address.ipv4_mapped or address).is_link_local
        # Unlike `ipaddress`, this reads the octal, hexadecimal and short forms that a resolver or proxy would accept.
        return IPv4Address(socket.inet_aton(host.rstrip("."))).is_link_local
    except (OSError, ValueError):
        return False
