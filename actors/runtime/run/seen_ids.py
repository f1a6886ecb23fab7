"""The ids that senders chose for a run's events, so that a repeat counts once."""

from collections import OrderedDict

from msgspec import structs

from callboard.actors.behaviours.messages import Event
from callboard.actors.runtime.protocol.records import Responded, SeenId


class SeenIds(OrderedDict[str, SeenId]):
    """Oldest first."""

    __slots__ = ()

    def add_event(self, event: Event, time_us: int) -> None:
        self.add(event.dedupe_key, SeenId(time_us, is_request=event.asker is not None))

    def add(self, key: str | None, seen: SeenId) -> None:
        if key is not None:
            self[key] = seen
            self.move_to_end(key)

    def add_response(self, response: Responded) -> None:
        if (seen := self.get(response.dedupe_key)) is not None:
            self[response.dedupe_key] = structs.replace(seen, response=response)

    def forget_before(self, time_us: int) -> None:
        while self and next(iter(self.values())).at_us < time_us:
            self.popitem(last=False)
