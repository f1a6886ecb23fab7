"""Where a node listens for HTTP."""

import re
from pathlib import Path

from msgspec import Struct

from callboard.sources.files import PathLike
from callboard.spec.errors import Refused

_ADDRESS = re.compile(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]*)):)?([0-9]{1,5})")
_LOOPBACK = "127.0.0.1"
_REACHED_AT = {"0.0.0.0": _LOOPBACK, "::": "::1"}


class HttpAddress(Struct, frozen=True):
    host: str = _LOOPBACK
    port: int = 8470
    may_move: bool = False
    """Nobody asked for this port, so another will do if it is taken."""

    def url_at(self, port: int) -> str:
        host = _REACHED_AT.get(self.host, self.host)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def parse_http_address(text: str | None) -> HttpAddress | None:
    """None for `off`. With no host it is loopback, and with no text the default."""
    if text is None:
        return HttpAddress(may_move=True)
    if text.lower() == "off":
        return None
    if not (parts := _ADDRESS.fullmatch(text)) or int(parts[3]) > 65535:
        raise Refused(f"--http takes HOST:PORT, such as 127.0.0.1:8470, or off; not {text!r}")
    return HttpAddress(parts[1] or parts[2] or _LOOPBACK, int(parts[3]))


def url_file(data: PathLike) -> Path:
    """Holds the URL at which this data folder's node last listened."""
    return Path(data, "http.url")
