"""How far in time a partition has had the events of each source, and so of each run.

Any clock can be wrong for a while. So word that all has arrived up to some time counts only if this node's clock has
reached that time, and is forgotten if the clock goes back. Forgetting is always safe: it costs one more tick.
"""

from callboard.actors.runtime.catalog.reach import Reach
from callboard.actors.runtime.protocol.mail import ONLY_MAIL, Routed


class Watermarks:
    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self.ticked: dict[str, int] = {}
        """The time of each source's latest tick."""
        self._routed: dict[str, int] = {}
        """The router's mail says how far it has got, which is as good as a tick."""
        self._inherited = set(reach.sources)
        self.unheard_sources = set(self._inherited)
        """Those that may hold an outage's events, since this owner has had no tick from them."""

    def forget(self) -> None:
        self.ticked.clear()
        self._routed.clear()
        self.unheard_sources = set(self._inherited)

    def note_tick(self, source: str, tick_us: int) -> None:
        self.ticked[source] = max(self.ticked.get(source, 0), tick_us)
        self.unheard_sources.discard(source)

    def note_routed(self, routed: Routed) -> None:
        until_us = routed.complete_until_us - 1
        for source in routed.sources:
            if self._routed.get(source, 0) < until_us:
                self._routed[source] = until_us

    @property
    def of_mail(self) -> int:
        """All mail that was stored by then has arrived."""
        return self.ticked.get(ONLY_MAIL, 0)

    def of_run(self, run_id: str) -> int:
        """All of its mail and events that were stored by then have arrived."""
        return min(map(self._of_source, self.reach.sources_of(run_id)))

    def behind(self, run_id: str, time_us: int) -> list[str]:
        """The sources that may yet bring the run something from before that time."""
        return [source for source in self.reach.sources_of(run_id) if self._of_source(source) < time_us]

    def unheard(self, run_id: str, time_us: int) -> list[str]:
        return [source for source in self.behind(run_id, time_us) if source in self.unheard_sources]

    def _of_source(self, source: str) -> int:
        return max(self.ticked.get(source, 0), self._routed.get(source, 0))
