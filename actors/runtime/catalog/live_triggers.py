"""The triggers of each workflow's newest version, and where in its stream each one began."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct, structs

from callboard.actors.behaviours.messages import Event
from callboard.actors.runtime.catalog.circuit_breaker import CircuitBreaker
from callboard.actors.runtime.catalog.reach import Reach
from callboard.spec.expressions.indexes import EVERYTHING, ConditionIndex, selection_of
from callboard.spec.program.brokers import KafkaTopic
from callboard.spec.program.refs import Ref
from callboard.spec.program.subjects import subject_matches, subjects_overlap
from callboard.spec.program.triggers import Trigger
from callboard.spec.values import codec

_FEW = 2
"""So many conditions are evaluated as quickly as they are looked up."""


class _NatsMetadata(Struct, frozen=True):
    subject: str = ""


class _Metadata(Struct):
    nats: _NatsMetadata = _NatsMetadata()


_decode_metadata = codec.decoder(_Metadata)


class LiveTrigger(Struct, frozen=True):
    trigger: Trigger
    ref: Ref
    version: str | None
    declared: tuple[str, ...] | None
    """The workflow's inputs. None if it takes an event's data whole."""
    key: str
    """Stays the same when a newer version's trigger takes over."""
    place: str
    """Names its position in its stream. Two that take over from one trigger have the same."""
    release: int
    """The number of the release in which the first trigger with this key was published."""
    begins_after: int
    """In its stream. For a Kafka topic it is a time, in microseconds."""
    breaker: CircuitBreaker
    is_paused: bool = False

    @property
    def workflow(self) -> str:
        return self.key.rpartition("#")[0]

    def named(self, event: Event) -> Event:
        """As this trigger's expressions and runs see it."""
        trigger = self.trigger
        if trigger.stream is None:
            return event
        event_type, params = trigger.event_type or event.event_type, None
        if trigger.params:
            tokens = _decode_metadata(event.metadata).nats.subject.split(".")
            params = {name: tokens[place] for name, place in trigger.params if place < len(tokens)}
        return structs.replace(event, topic=trigger.topic, event_type=event_type, params=params)

    @property
    def why_paused(self) -> str:
        name = self.ref.name
        return f"the triggers of {name!r} are paused, and their events are kept for `callboard trigger resume {name}`"

    @property
    def why_set_aside(self) -> str:
        return (
            f"the trigger at {self.trigger.position} is set aside, because {self.breaker.cause}. Its events are kept "
            f"as dead letters. Deploy a mended version, or use `callboard trigger resume {self.ref.name}`, and then "
            "resend them"
        )


def _read_for(ref: Ref, trigger: Trigger) -> Trigger:
    """Each workflow has its own offsets in a Kafka topic, as a consumer group would."""
    if isinstance(trigger.broker, KafkaTopic):
        return structs.replace(trigger, stream=f"{trigger.stream}/{ref}")
    return trigger


class TriggerGroup:
    """Triggers that listen for the same events and name them alike, each by its place in the order of all triggers."""

    def __init__(self) -> None:
        self.members: dict[int, LiveTrigger] = {}

    @cached_property
    def listed(self) -> list[LiveTrigger]:
        return list(self.members.values())

    @cached_property
    def index(self) -> ConditionIndex | None:
        if len(self.members) <= _FEW:
            return None
        index = ConditionIndex()
        for number, live in self.members.items():
            # One that is set aside makes a dead letter of every event, whatever its condition would give.
            index.add(number, selection_of(live.trigger.condition) if live.breaker.cause is None else EVERYTHING)
        return index if index.rules_out_any else None

    def candidates(self, event: Event) -> list[tuple[int, LiveTrigger]]:
        if self.index is None:
            return list(self.members.items())
        numbers = self.index.candidates(self.listed[0].named(event).as_mapping())
        return [(number, self.members[number]) for number in numbers]


class TriggerSet:
    """Good until the triggers, or their circuit breakers, change."""

    __slots__ = ("_all", "_groups", "_is_wanted")

    def __init__(
        self,
        members: list[LiveTrigger],
        groups: Sequence[TriggerGroup] = (),
        is_wanted: Callable[[LiveTrigger], bool] | None = None,
    ) -> None:
        self._all = members
        self._groups = groups
        """Empty if none of them has an index."""
        self._is_wanted = is_wanted

    @classmethod
    def of(cls, groups: Sequence[TriggerGroup]) -> "TriggerSet":
        if len(groups) == 1:
            members = groups[0].listed
        else:
            members = [live for _, live in sorted(pair for group in groups for pair in group.members.items())]
        return cls(members, groups if any(group.index is not None for group in groups) else ())

    def __bool__(self) -> bool:
        return bool(self._all) if self._is_wanted is None else any(map(self._is_wanted, self._all))

    def __iter__(self) -> Iterator[LiveTrigger]:
        return filter(self._is_wanted, self._all)

    def where(self, is_wanted: Callable[[LiveTrigger], bool]) -> "TriggerSet":
        if not self._groups:
            return TriggerSet([live for live in self._all if is_wanted(live)])
        before = self._is_wanted
        both = is_wanted if before is None else lambda live: before(live) and is_wanted(live)
        return TriggerSet(self._all, self._groups, both)

    def unpaused(self) -> "TriggerSet":
        return TriggerSet([structs.replace(live, is_paused=False) for live in self])

    def candidates(self, event: Event) -> list[LiveTrigger]:
        """In their order, without those whose condition is sure to give False."""
        if not self._groups:
            return self._all
        found = sorted(pair for group in self._groups for pair in group.candidates(event))
        return [live for _, live in found if self._is_wanted is None or self._is_wanted(live)]


class LiveTriggers:
    def __init__(self) -> None:
        self.breaker_changed = asyncio.Event()
        self.fed_workflows: set[str] = set()
        """The names of those whose running runs get events from a trigger."""
        self.topics: set[str] = set()
        """Those that any trigger listens on."""
        self.paused: set[Ref] = set()
        """Workflows."""
        self._by_workflow: dict[Ref, list[LiveTrigger]] = {}
        self._by_topic: dict[tuple[str, str | None], TriggerGroup] = {}
        self._by_subject: dict[str, dict[tuple[str, str, str | None, object], TriggerGroup]] = {}
        self.by_stream: dict[str, list[LiveTrigger]] = {}
        self.by_hook: dict[str, list[LiveTrigger]] = {}
        self._for_event: dict[tuple[str | None, str, str | None], TriggerSet] = {}

    @cached_property
    def reach(self) -> Reach:
        return Reach([live.trigger for live in sorted(self.all(), key=lambda live: live.release)])

    def all(self) -> list[LiveTrigger]:
        return [live for triggers in self._by_workflow.values() for live in triggers]

    def of(self, workflow: Ref) -> list[LiveTrigger]:
        return self._by_workflow.get(workflow, [])

    def set_paused(self, workflow: Ref, is_paused: bool) -> None:
        (self.paused.add if is_paused else self.paused.discard)(workflow)
        if triggers := self.of(workflow):
            triggers[:] = (structs.replace(live, is_paused=is_paused) for live in triggers)
            self._index()

    def replace(
        self,
        ref: Ref,
        version: str | None,
        declared: tuple[str, ...] | None,
        triggers: Sequence[Trigger],
        release: int,
        starts: Sequence[int],
    ) -> None:
        older, triggers = self._by_workflow.pop(ref, []), [_read_for(ref, trigger) for trigger in triggers]
        keys = [f"{ref}#{release}.{index}" for index in range(len(triggers))]
        newer = [
            LiveTrigger(trigger, ref, version, declared, key, key, release, start, CircuitBreaker(self._note_breaker))
            for trigger, key, start in zip(triggers, keys, starts, strict=True)
        ]
        # The closest pairs first, so that each keeps its own queues and memory of event ids.
        pairs = [(i, old) for i, trigger in enumerate(triggers) for old in older if _takes_over(trigger, old.trigger)]
        pairs.sort(key=lambda pair: _differences(triggers[pair[0]], pair[1].trigger))
        for index, old in pairs:
            is_free = all(live.key != old.key for live in newer)
            if newer[index].key == keys[index] and (is_free or newer[index].release == release):
                key = old.key if is_free else keys[index]
                newer[index] = structs.replace(
                    newer[index], key=key, place=old.place, release=old.release, begins_after=old.begins_after
                )
        if newer:
            self._by_workflow[ref] = [structs.replace(live, is_paused=ref in self.paused) for live in newer]
        if older or newer:
            self._index()

    def on_topic(self, topic: str, event_type: str | None) -> TriggerSet:
        key = None, topic, event_type
        if (found := self._for_event.get(key)) is None:
            self._group()
            kinds = {(topic, None), (topic, event_type)}
            found = TriggerSet.of([self._by_topic[kind] for kind in kinds if kind in self._by_topic])
            self._remember(key, found)
        return found

    def on_subject(self, stream: str, subject: str) -> TriggerSet:
        key = stream, subject, None
        if (found := self._for_event.get(key)) is None:
            self._group()
            groups = self._by_subject.get(stream, {}).items()
            found = TriggerSet.of([group for (pattern, *_), group in groups if subject_matches(pattern, subject)])
            self._remember(key, found)
        return found

    def _remember(self, key: tuple[str | None, str, str | None], found: TriggerSet) -> None:
        if len(self._for_event) > 10_000:
            self._for_event.clear()
        self._for_event[key] = found

    def _note_breaker(self) -> None:
        self._forget_groups()
        self.breaker_changed.set()

    def _index(self) -> None:
        vars(self).pop("reach", None)
        self.by_stream, self.by_hook = {}, {}
        self.fed_workflows = {live.ref.name for live in self.all() if live.trigger.action != "start"}
        self.topics = {live.trigger.topic for live in self.all()}
        for live in self.all():
            if live.trigger.stream is not None:
                self.by_stream.setdefault(live.trigger.stream, []).append(live)
            elif live.trigger.webhook is not None:
                self.by_hook.setdefault(live.trigger.webhook.name, []).append(live)
        self._forget_groups()

    def _forget_groups(self) -> None:
        self._by_topic, self._by_subject, self._for_event = {}, {}, {}

    def _group(self) -> None:
        """Only when an event needs it, since deployments and changes of breakers come many in a row."""
        if self._by_topic or self._by_subject:
            return
        for number, live in enumerate(self.all()):
            trigger = live.trigger
            if trigger.stream is None:
                group = self._by_topic.setdefault((trigger.topic, trigger.event_type), TriggerGroup())
            else:
                groups = self._by_subject.setdefault(trigger.stream, {})
                group = groups.setdefault(
                    (trigger.subject, trigger.topic, trigger.event_type, trigger.params), TriggerGroup()
                )
            group.members[number] = live


def _differences(new: Trigger, old: Trigger) -> tuple[bool, ...]:
    selects_others = (new.subject, new.event_type) != (old.subject, old.event_type)
    return selects_others, new.action != old.action, (new.limit is None) != (old.limit is None)


def _takes_over(new: Trigger, old: Trigger) -> bool:
    if new.stream != old.stream:
        return False
    if new.stream is not None:
        return subjects_overlap(new.subject, old.subject)
    return new.topic == old.topic and (None in (new.event_type, old.event_type) or new.event_type == old.event_type)
