"""The input of `websocket.subscribe`."""

from typing import Any

from callboard.activities.http.headers import TOKEN
from callboard.activities.http.relay import Relayed


class Subscription(Relayed, frozen=True, kw_only=True):
    """Relays each frame of a WebSocket as an event, until the server closes it. Gives `stopped: true`."""

    url: str
    subprotocols: list[str] = []
    init_messages: list[Any] = []
    parse_json: bool = True

    def __post_init__(self) -> None:
        if not self.url.strip().lower().startswith(("ws://", "wss://")):
            raise ValueError("'url' must begin with ws:// or wss://")
        if not all(map(TOKEN.fullmatch, self.subprotocols)):
            raise ValueError("each of 'subprotocols' must be one word")
