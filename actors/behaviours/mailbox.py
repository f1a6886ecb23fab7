"""A run's events, from their arrival until something takes them.

A new event is offered to those who listen, the longest waiting first. If none takes it, it is kept, unless state
machines read its topic and every one of them has passed over it: then it is dropped.
"""

from array import array
from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum, auto
from heapq import merge
from itertools import repeat
from typing import Protocol

from callboard.actors.behaviours.mailbox_indexes import LetterIndex, ListenerIndex, Selective
from callboard.actors.behaviours.messages import Event, Fact
from callboard.spec.expressions.indexes import EVERYTHING, Selection


class Letter(Fact, frozen=True):
    number: int
    """Its place in the order of arrival."""
    event: Event
    fallback: bytes | None = None
    """Says to the partition what becomes of the event if the run ends without it."""
    is_first: bool = False
    """With a fallback: the run was started for it."""


class Interest(Fact, frozen=True):
    """Stored by whoever listens, who listens again after a restore."""

    topic: str
    event_type: str | None
    """None for any."""
    since: int


class Verdict(Enum):
    PASS = auto()
    TAKE = auto()
    """Take the event and stop listening."""
    LEAVE = auto()
    """Stop listening without it."""
    DISCARD = auto()
    """Nobody is to have the event. Go on listening."""


PASS, TAKE, LEAVE, DISCARD = Verdict

Listener = Callable[[Letter], Verdict]
EventKind = tuple[str, str | None]
"""A topic, and an event type or None for any."""

_FEW = 4
"""So many listeners or letters are gone through as quickly as they are looked up."""

_READERS_SHARE = 100
"""How many events a state machine that is busy may have waiting in a mailbox that is full of others."""


class Reader(Protocol):
    """A state machine: it looks at each event of its topic once."""

    @property
    def seen(self) -> int: ...


class _Lane:
    """The numbers of kept letters, ascending, from `head` on. Taking one near either end costs next to nothing."""

    __slots__ = ("head", "numbers")

    def __init__(self) -> None:
        self.numbers = array("q")
        self.head = 0

    def add(self, number: int) -> None:
        insort(self.numbers, number, self.head)

    def remove(self, number: int) -> None:
        numbers, head = self.numbers, self.head
        index = bisect_left(numbers, number, head)
        if index - head < len(numbers) - index:
            numbers[head + 1 : index + 1] = numbers[head:index]
            self.head += 1
        else:
            del numbers[index]
        if 2 * self.head > len(numbers):
            del numbers[: self.head]
            self.head = 0


def size_of(event: Event) -> int:
    return len(event.data) + len(event.metadata)


def kinds_of(event: Event) -> tuple[EventKind, ...]:
    if event.event_type is None:
        return ((event.topic, None),)
    return (event.topic, None), (event.topic, event.event_type)


class Mailbox:
    __slots__ = (
        "_drop",
        "_lanes",
        "_letter_indexes",
        "_letters",
        "_listener_indexes",
        "_listeners",
        "_readers",
        "_selective",
        "first_taker",
        "last_number",
        "size",
        "taken",
    )

    def __init__(self, drop: Callable[[Event], None], letters: Iterable[Letter] = (), last_number: int = 0) -> None:
        self._drop = drop
        self._letters: dict[int, Letter] = {}
        self._lanes: dict[EventKind, _Lane] = {}
        self._listeners: dict[EventKind, OrderedDict[int, Listener]] = {}
        self._readers: dict[str, dict[Reader, None]] = {}
        # These three are made on first use: most runs need none, and an idle run is to be small.
        self._selective: dict[int, Selective] | None = None
        self._listener_indexes: dict[EventKind, ListenerIndex] | None = None
        self._letter_indexes: dict[EventKind, dict[tuple[str, ...], LetterIndex]] | None = None
        self.first_taker: Callable[[Letter], bool] | None = None
        """It sees each new event of any topic before the listeners do, and says whether it takes it."""
        self.last_number = last_number
        self.size = 0
        self.taken: list[int] = []
        """The numbers of the letters that were kept and have been taken, since this was last emptied."""
        for letter in letters:
            self._keep(letter)

    def __len__(self) -> int:
        return len(self._letters)

    def letters(self) -> list[Letter]:
        return [self._letters[number] for number in sorted(self._letters)] if self._letters else []

    def post(self, event: Event, fallback: bytes | None = None, is_first: bool = False) -> None:
        self.last_number += 1
        letter = Letter(self.last_number, event, fallback, is_first)
        if self.first_taker is None or not self.first_taker(letter):
            self.offer(letter)

    def offer(self, letter: Letter) -> None:
        """Also gives back, in its old place, a letter whose taker was cancelled before it could act on it."""
        leaving: list[tuple[int, EventKind]] = []
        is_gone = False
        for since, key, listener in self._audience(letter.event):
            verdict = listener(letter)
            if verdict is TAKE or verdict is LEAVE:
                leaving.append((since, key))
            if is_gone := verdict is TAKE or verdict is DISCARD:
                break
        for since, key in leaving:
            self._remove_listener(key, since)
        if is_gone:
            return
        if self._all_readers_passed(letter):
            self._drop(letter.event)
        else:
            self._keep(letter)

    def kept(self, topic: str, event_type: str | None = None, after: int = 0) -> Iterator[Letter]:
        """Oldest first. Stop iterating after taking one."""
        lane = self._lanes.get((topic, event_type))
        if lane is not None:
            for index in range(bisect_right(lane.numbers, after, lane.head), len(lane.numbers)):
                yield self._letters[lane.numbers[index]]

    def selected(self, kind: EventKind, selective: Selective) -> Iterator[Letter]:
        """As `kept`, but it may leave out those that the selection rules out."""
        lane = self._lanes.get(kind)
        if lane is None:
            return
        oldest = lane.numbers[lane.head]
        yield self._letters[oldest]  # Events that are taken in the order of their arrival need no index.
        is_long = len(lane.numbers) - lane.head > _FEW
        selection = selective.selection(is_for_now=True) if is_long else EVERYTHING
        if selection is EVERYTHING:
            yield from self.kept(*kind, after=oldest)
            return
        passed = lane.head + 1
        for number in self._candidates(kind, selection):
            if number != oldest:
                position = bisect_left(lane.numbers, number, passed)
                selective.skipped(position - passed)
                passed = position + 1
                yield self._letters[number]
        selective.skipped(len(lane.numbers) - passed)

    def holds(self, letter: Letter) -> bool:
        return letter.number in self._letters

    def get(self, number: int) -> Letter | None:
        return self._letters.get(number)

    def is_listened_for(self, kinds: Collection[EventKind]) -> bool:
        fewer, more = sorted((kinds, self._listeners), key=len)
        return any(kind in more for kind in fewer)

    def reader_has_room(self, topic: str) -> bool:
        """Whether a state machine reads that topic, and is not far behind."""
        lane = self._lanes.get((topic, None))
        share = min(_READERS_SHARE, len(self._letters) // 2)
        return topic in self._readers and (lane is None or len(lane.numbers) - lane.head <= share)

    def take(self, letter: Letter) -> None:
        del self._letters[letter.number]
        self.size -= size_of(letter.event)
        self.taken.append(letter.number)
        for key in kinds_of(letter.event):
            lane = self._lanes[key]
            lane.remove(letter.number)
            if not lane.numbers:
                del self._lanes[key]
            if self._letter_indexes and key in self._letter_indexes:
                for index in self._letter_indexes[key].values():
                    index.discard(letter.number)
                if not lane.numbers:
                    del self._letter_indexes[key]

    def pass_over(self, letter: Letter) -> None:
        """A reader has looked at a kept letter and has no use for it."""
        if self._all_readers_passed(letter):
            self.take(letter)
            self._drop(letter.event)

    def listen(self, interest: Interest, listener: Listener, selective: Selective | None = None) -> None:
        key = interest.topic, interest.event_type
        listeners = self._listeners.get(key)
        if listeners is None:
            listeners = self._listeners[key] = OrderedDict()
        if selective is not None:
            self._selective = self._selective or {}
            self._selective[interest.since] = selective
        if self._listener_indexes and key in self._listener_indexes and interest.since not in listeners:
            self._listener_indexes[key].add(interest.since, selective)
        listeners[interest.since] = listener

    def sort_listeners(self) -> None:
        """After a restore, in which they come back in another order."""
        for key, listeners in self._listeners.items():
            if len(listeners) > 1:
                self._listeners[key] = OrderedDict(sorted(listeners.items()))

    def stop_listening(self, interest: Interest | None) -> None:
        if interest is not None:
            self._remove_listener((interest.topic, interest.event_type), interest.since)

    def add_reader(self, topic: str, reader: Reader) -> None:
        self._readers.setdefault(topic, {})[reader] = None

    def remove_reader(self, topic: str, reader: Reader) -> None:
        del self._readers[topic][reader]
        if not self._readers[topic]:
            del self._readers[topic]

    def _audience(self, event: Event) -> Iterable[tuple[int, EventKind, Listener]]:
        if len(self._listeners) == 1:  # As for a lone machine or wait, and quicker than any generator.
            ((key, listeners),) = self._listeners.items()
            if len(listeners) == 1:
                ((since, listener),) = listeners.items()
                is_wanted = key[0] == event.topic and key[1] in (None, event.event_type)
                return ((since, key, listener),) if is_wanted else ()
        kinds = [key for key in kinds_of(event) if key in self._listeners]
        if self._selective and sum(len(self._listeners[key]) for key in kinds) > _FEW:
            return self._selected_audience(event, kinds, self._selective)
        groups = [self._listening_to(key) for key in kinds]
        return groups[0] if len(groups) == 1 else merge(*groups)

    def _selected_audience(
        self, event: Event, kinds: list[EventKind], selective: dict[int, Selective]
    ) -> Iterator[tuple[int, EventKind, Listener]]:
        # Events that come in the order of their waits need no index.
        first, key = min([(next(iter(self._listeners[key])), key) for key in kinds])
        yield first, key, self._listeners[key][first]
        indexes = [self._listener_index(key, selective) for key in kinds]
        seen = event.as_mapping() if any(index.conditions.rules_out_any for index in indexes) else {}
        groups = [
            zip(index.conditions.candidates(seen), repeat(key)) for key, index in zip(kinds, indexes, strict=True)
        ]
        waits = [selective[index.selective[0]] for index in indexes if index.selective]
        passed = int(first in selective)
        for since, key in groups[0] if len(groups) == 1 else merge(*groups):
            if since == first:
                continue
            position = 0
            for index in indexes:
                position += bisect_left(index.selective, since)
            if position > passed:
                waits[0].skipped(position - passed)
            passed = position + (since in selective)
            yield since, key, self._listeners[key][since]
        if waits:
            waits[0].skipped(sum(len(index.selective) for index in indexes) - passed)

    def _listener_index(self, kind: EventKind, selective: dict[int, Selective]) -> ListenerIndex:
        indexes = self._listener_indexes = self._listener_indexes or {}
        if kind not in indexes:
            index = indexes[kind] = ListenerIndex()
            for since in self._listeners[kind]:
                index.add(since, selective.get(since))
        return indexes[kind]

    def _candidates(self, kind: EventKind, selection: Selection) -> Iterator[int]:
        self._letter_indexes = self._letter_indexes or {}
        indexes = self._letter_indexes.setdefault(kind, {})
        if selection.sources not in indexes:
            indexes[selection.sources] = LetterIndex(selection)
        index = indexes[selection.sources]
        yield from index.candidates(selection)
        for letter in self.kept(*kind, after=index.through):
            index.add(letter.number, letter.event.as_mapping())
            index.through = letter.number
            if index.is_candidate(letter.number, selection):
                yield letter.number

    def _listening_to(self, key: EventKind) -> Iterator[tuple[int, EventKind, Listener]]:
        for since, listener in self._listeners[key].items():
            yield since, key, listener

    def _remove_listener(self, key: EventKind, since: int) -> None:
        listeners = self._listeners[key]
        del listeners[since]
        if not listeners:
            del self._listeners[key]
        selective = self._selective.pop(since, None) if self._selective else None
        if self._listener_indexes and key in self._listener_indexes:
            self._listener_indexes[key].remove(since, selective)
            if not listeners:
                del self._listener_indexes[key]

    def _all_readers_passed(self, letter: Letter) -> bool:
        readers = self._readers.get(letter.event.topic)
        return readers is not None and all(reader.seen >= letter.number for reader in readers)

    def _keep(self, letter: Letter) -> None:
        self._letters[letter.number] = letter
        self.size += size_of(letter.event)
        for key in kinds_of(letter.event):
            lane = self._lanes.get(key)
            if lane is None:
                lane = self._lanes[key] = _Lane()
            lane.add(letter.number)
            if self._letter_indexes and key in self._letter_indexes:
                for index in self._letter_indexes[key].values():
                    if letter.number <= index.through:  # It has been given back.
                        index.add(letter.number, letter.event.as_mapping())
