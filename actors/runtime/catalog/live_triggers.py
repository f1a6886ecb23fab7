"""The triggers of each workflow's newest version, and where in its stream each one began."""

import asyncio
import re
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct, structs

from callboard.actors.runtime.catalog.circuit_breaker import CircuitBreaker
from callboard.bus.broker import Keyspace, NoAnswer
from callboard.bus.outside import Outside
from callboard.spec.errors import InvalidDocument, Problem, Unavailable
from callboard.spec.program.refs import Ref
from callboard.spec.program.subjects import subject_matches, subjects_overlap
from callboard.spec.program.triggers import Trigger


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
    """The catalog's sequence when the first trigger with this key was published."""
    begins_after: int
    """In its stream."""
    breaker: CircuitBreaker

    @property
    def workflow(self) -> str:
        return self.key.rpartition("#")[0]

    @property
    def why_set_aside(self) -> str:
        return (
            f"the trigger at {self.trigger.position} is set aside, because {self.breaker.cause}. Its events are kept "
            f"as dead letters. Deploy a mended version, or use `callboard trigger resume {self.ref.name}`, and then "
            "resend them"
        )


async def start_of(trigger: Trigger, outside: Outside | None) -> int:
    """The sequence after which a trigger that is deployed now begins. Refuses a stream that it could not follow."""
    if outside is None:
        return 0
    stream, start_from = trigger.stream or outside.events_stream, trigger.start_from
    try:
        facts = await outside.describe(stream)
        if facts is None:
            raise InvalidDocument([Problem(trigger.position, f"there is no stream {stream!r}", "create it first")])
        if facts.removes_when_read:
            message = f"the stream {stream!r} is a work queue or keeps messages only while there is interest"
            hint = "source it into a stream with limits retention, and read that"
            raise InvalidDocument([Problem(trigger.position, message, hint)])
        if trigger.stream is not None and _is_our_own(stream, outside):
            raise InvalidDocument([Problem(trigger.position, f"the stream {stream!r} is Callboard's own")])
        if isinstance(start_from, datetime):
            return await outside.sequence_before(stream, max(0, round(start_from.timestamp() * 1e6)))
    except NoAnswer as cause:
        raise Unavailable(f"cannot look at the stream {stream!r}: {cause}") from None
    return start_from - 1 if isinstance(start_from, int) else 0 if start_from == "all" else facts.last_sequence


def _is_our_own(stream: str, outside: Outside) -> bool:
    keyspaces = (rf"{keyspace.value}_\d+" if keyspace.is_split else keyspace.value for keyspace in Keyspace)
    return bool(re.fullmatch(f"(KV_|OBJ_)?{re.escape(outside.prefix)}_(events|objects|{'|'.join(keyspaces)})", stream))


class LiveTriggers:
    def __init__(self) -> None:
        self.breaker_changed = asyncio.Event()
        self.fed_workflows: set[str] = set()
        """The names of those whose running runs get events from a trigger."""
        self._by_workflow: dict[Ref, list[LiveTrigger]] = {}
        self._by_topic: dict[str, list[LiveTrigger]] = {}
        self.by_stream: dict[str, list[LiveTrigger]] = {}
        self._for_event: dict[tuple[str | None, str, str | None], list[LiveTrigger]] = {}

    def all(self) -> list[LiveTrigger]:
        return [live for triggers in self._by_workflow.values() for live in triggers]

    def replace(
        self,
        ref: Ref,
        version: str | None,
        declared: tuple[str, ...] | None,
        triggers: Sequence[Trigger],
        release: int,
        starts: Sequence[int],
    ) -> None:
        older = self._by_workflow.pop(ref, [])
        keys = [f"{ref}#{release}.{index}" for index in range(len(triggers))]
        newer = [
            LiveTrigger(
                trigger, ref, version, declared, key, key, release, start, CircuitBreaker(self.breaker_changed.set)
            )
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
            self._by_workflow[ref] = newer
        if older or newer:
            self._index()

    def on_topic(self, topic: str, event_type: str | None) -> list[LiveTrigger]:
        key = None, topic, event_type
        if (found := self._for_event.get(key)) is None:
            found = [live for live in self._by_topic.get(topic, ()) if live.trigger.event_type in (None, event_type)]
            self._remember(key, found)
        return found

    def on_subject(self, stream: str, subject: str) -> list[LiveTrigger]:
        key = stream, subject, None
        if (found := self._for_event.get(key)) is None:
            found = [live for live in self.by_stream.get(stream, ()) if subject_matches(live.trigger.subject, subject)]
            self._remember(key, found)
        return found

    def _remember(self, key: tuple[str | None, str, str | None], found: list[LiveTrigger]) -> None:
        if len(self._for_event) > 10_000:
            self._for_event.clear()
        self._for_event[key] = found

    def _index(self) -> None:
        self._by_topic, self.by_stream, self._for_event = {}, {}, {}
        self.fed_workflows = {live.ref.name for live in self.all() if live.trigger.action != "start"}
        for live in self.all():
            if live.trigger.stream is None:
                self._by_topic.setdefault(live.trigger.topic, []).append(live)
            else:
                self.by_stream.setdefault(live.trigger.stream, []).append(live)


def _differences(new: Trigger, old: Trigger) -> tuple[bool, ...]:
    selects_others = (new.subject, new.event_type) != (old.subject, old.event_type)
    return selects_others, new.action != old.action, (new.limit is None) != (old.limit is None)


def _takes_over(new: Trigger, old: Trigger) -> bool:
    if new.stream != old.stream:
        return False
    if new.stream is not None:
        return subjects_overlap(new.subject, old.subject)
    return new.topic == old.topic and (None in (new.event_type, old.event_type) or new.event_type == old.event_type)
