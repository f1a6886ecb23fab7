"""Tells a repeating timer from a new one, since a repeating timer does not make up the rounds that an outage took.

A timer repeats if it is set at a place whose timer has fired since the run's last event. The timeout of a wait for an
event is an exception: a monitor may count such silences, and has to count them all. So it repeats only once the run
has also called out, which nobody wants done many times at once.
"""

_PLACES_KEPT = 32


class Rounds(dict[str, bool]):
    """For each of those places, whether its timer repeats."""

    __slots__ = ()

    def ended(self, place: str, *, awaited_an_event: bool = False) -> None:
        self[place] = not awaited_an_event
        if len(self) > _PLACES_KEPT:
            del self[next(iter(self))]

    def note_call(self) -> None:
        self.update(dict.fromkeys(self, True))
