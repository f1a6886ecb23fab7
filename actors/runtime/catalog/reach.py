"""Which runs the events of each source could reach, and which partition reads each source.

A source is a user's stream, or `OWN`. An event of our own may name any run in a header. One from a user's stream
reaches only the ids that its triggers can give, and all of those begin with the text that their `workflow_id` does.

Sources that could reach the same run form a group. One partition reads a group, so that it can merge the backlogs of
its sources by time. The groups are dealt out to the partitions in the order in which they were deployed.
"""

from collections.abc import Iterable, Iterator, Sequence

from callboard.actors.runtime.protocol.mail import OWN, ROUTER
from callboard.spec.program.triggers import Trigger

_ONLY_OWN = (OWN,)


class _SourcesByPrefix:
    def __init__(self, triggers: Iterable[Trigger]) -> None:
        self.sources: dict[str, dict[str, None]] = {}
        for trigger in triggers:
            self.sources.setdefault(trigger.id_prefix, {})[trigger.stream or OWN] = None
        self._lengths = sorted(set(map(len, self.sources)))

    def of(self, run_id: str) -> Iterator[str]:
        for length in self._lengths:
            yield from self.sources.get(run_id[:length], ())


class Reach:
    def __init__(self, triggers: Sequence[Trigger]) -> None:
        """Oldest first."""
        self.sources = tuple(dict.fromkeys([OWN, *(trigger.stream or OWN for trigger in triggers)]))
        # A generated id is new, so its run has no timer yet, and gets nothing else.
        naming = [trigger for trigger in triggers if trigger.workflow_id is not None]
        self._feeding = _SourcesByPrefix(trigger for trigger in naming if trigger.action != "start")
        self._fleets = _SourcesByPrefix(each for each in naming if each.action != "start" and each.id_prefix)
        self._starting = _SourcesByPrefix(trigger for trigger in naming if trigger.action == "start")
        self._holding = _SourcesByPrefix(trigger for trigger in naming if trigger.action == "deliver")
        self._groups = _groups_of(self.sources, naming)
        self._ranks = {group: rank for rank, group in enumerate(dict.fromkeys(self._groups.values()))}

    def sources_of(self, run_id: str) -> tuple[str, ...]:
        """Those that the run's timers have to wait for. A start does nothing to a run that exists, so it bears on one
        timer only: the end of the `hold_sec` of events that wait for the run."""
        if len(self.sources) == 1:
            return _ONLY_OWN
        found = [OWN, *self._feeding.of(run_id)]
        if next(self._holding.of(run_id), None) is not None:
            found += self._starting.of(run_id)
        return tuple(dict.fromkeys(found))

    def is_in_a_fleet(self, run_id: str) -> bool:
        """Whether its id begins with the very text that a trigger gives to the runs that it delivers to."""
        return next(self._fleets.of(run_id), None) is not None

    def group_of(self, source: str) -> tuple[str, ...]:
        return self._groups.get(source, (source,))

    def reader_of(self, source: str, partitions: int) -> int:
        """A stream that no trigger reads goes back to `ROUTER`, which forgets it."""
        return (ROUTER + self._ranks.get(self.group_of(source), 0)) % partitions


def _groups_of(sources: Sequence[str], naming: Iterable[Trigger]) -> dict[str, tuple[str, ...]]:
    members = {source: {source} for source in sources}
    shortest: tuple[str, str] | None = None
    # Sorted, the prefixes that begin with another come right behind it.
    for prefix, source in sorted({(trigger.id_prefix, trigger.stream or OWN) for trigger in naming}):
        if shortest is None or not prefix.startswith(shortest[0]):
            shortest = prefix, source
        elif source not in (group := members[shortest[1]]):
            group |= members[source]
            members |= dict.fromkeys(members[source], group)
    return {source: tuple(sorted(group)) for source, group in members.items()}
