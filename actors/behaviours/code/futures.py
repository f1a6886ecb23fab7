"""What workflow code awaits.

Most futures are settled from outside, by a result or a timer. A receive is different: it takes its event only at the
moment when the code is given it, so one that loses a race leaves the event in the mailbox.
"""

from collections.abc import Callable, Collection, Generator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from callboard.actors.behaviours.calls import Call
from callboard.actors.behaviours.mailbox import EventKind, Letter
from callboard.actors.behaviours.messages import Failure
from callboard.actors.behaviours.requests import service_error
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Task
from callboard.spec.values.python_values import inward

if TYPE_CHECKING:
    from callboard.actors.behaviours.code.script import Script

T_co = TypeVar("T_co", covariant=True)

Stamp = tuple[int, int]
"""A place in the run's history: the last letter by then, and a count. A letter's own is its number and 0."""


class Event(Struct, Generic[T_co], frozen=True):
    topic: str
    event_type: str | None
    data: T_co
    metadata: Any
    event_id: str
    source: str | None
    timestamp: str


def converted(script: "Script", value: Any, annotation: Any, what: str) -> Any:
    try:
        return inward(value, annotation, lenient=script.commands.last_is_of_format_1)
    except msgspec.ValidationError as error:
        raise WorkflowError(f"{what} does not fit: {error}", "ValidationError") from None


class Future(Generic[T_co]):
    """It can be awaited many times, with the same result."""

    __slots__ = ("_call", "_error", "_give_up", "_script", "_since_us", "_stamp", "_task", "_value", "_watchers")

    def __init__(self, script: "Script", task: Task) -> None:
        self._script = script
        self._task = task
        self._since_us = script.core.now_us
        self._stamp: Stamp | None = None
        self._value: Any = None
        self._error: BaseException | None = None
        self._watchers: list[Callable[[Future[Any]], None]] = []
        self._give_up: Callable[[], None] | None = None
        """Lets go of the call, timer or request behind it."""
        self._call: Call | None = None

    def __await__(self) -> Generator[Any, None, T_co]:
        self._script.check_active()
        yield self
        if self._error is not None:
            raise self._error.with_traceback(None)
        value: T_co = self._value
        return value

    @property
    def done(self) -> bool:
        return self._stamp is not None

    def cancel(self) -> None:
        """Unless it is done, it fails at once with the type `Cancelled`."""
        if not self.done:
            self._script.command(self._script.caller(), "cancel", self._task.label)
            self._settle(WorkflowError(f"{self._task.label} was cancelled", "Cancelled"))

    def outcome(self) -> "Future[T_co | WorkflowError]":
        """The same, but an error is a value."""
        return _Outcome(self)

    def _poll(self) -> bool:
        """Whether the code that awaits it can go on. Ask only if it then will: a receive takes its event here."""
        return self._stamp is not None

    def _settle(self, outcome: Any, stamp: Stamp | None = None) -> None:
        if self._stamp is not None:
            return
        script = self._script
        self._stamp = stamp or script.stamp()
        self._error, self._value = (outcome, None) if isinstance(outcome, BaseException) else (None, outcome)
        script.settled(self)
        for watcher in self._watchers:
            watcher(self)
        self._watchers.clear()

    def _awaits(self, kinds: Collection[EventKind]) -> bool:
        return False

    def _waits_for(self) -> str:
        return self._task.kind


class Child(Future[T_co]):
    __slots__ = ("_ask_to_stop", "id")

    id: str
    _ask_to_stop: Callable[[], None]

    def cancel(self) -> None:
        """Cancels the child's run. Awaiting it then gives whatever that ends with."""
        if not self.done:
            self._script.command(self._script.caller(), "cancel", self._task.label)
            self._ask_to_stop()


class _Outcome(Future[Any]):
    __slots__ = ("inner",)

    def __init__(self, inner: Future[Any]) -> None:
        super().__init__(inner._script, inner._task)
        self.inner: Future[Any] = inner.inner if isinstance(inner, _Outcome) else inner

    def __await__(self) -> Generator[Any, None, Any]:
        try:
            return (yield from self.inner.__await__())
        except WorkflowError as error:
            if error is not self.inner._error:
                raise
            return error

    @property
    def done(self) -> bool:
        return self.inner.done

    def cancel(self) -> None:
        self.inner.cancel()


class Receive(Future[Any]):
    __slots__ = ("_cutoff", "_event_type", "_returns", "_topic")

    def __init__(self, script: "Script", task: Task, topic: str, event_type: str | None, returns: Any) -> None:
        super().__init__(script, task)
        self._topic, self._event_type, self._returns = topic, event_type, returns
        self._cutoff: Stamp | None = None

    def time_out(self) -> None:
        """It may still take an event that came before now."""
        self._cutoff = self._script.stamp()
        self.find(set())

    def find(self, claimed: set[int]) -> tuple[Letter, Event[Any]] | None:
        """The event that it would take. One whose data does not fit it takes at once, and fails with.

        Left in the mailbox, that event would stand before all later ones.
        """
        mailbox = self._script.core.mailbox
        for letter in mailbox.kept(self._topic, self._event_type):
            if self._cutoff is not None and letter.number > self._cutoff[0]:
                break
            if letter.number not in claimed:
                fields = letter.event.as_mapping(self._script.core.decode)
                try:
                    what = f"the data of {fields['event_type']!r}"
                    fields["data"] = converted(self._script, fields["data"], self._returns, what)
                except WorkflowError as error:
                    self._script.core.requests.refuse(letter.event, service_error(400, Failure.of(error)))
                    self.take(letter, error)
                    return None
                return letter, Event(**fields)
        if self._cutoff is not None:
            self._settle(None, self._cutoff)
        return None

    def take(self, letter: Letter, outcome: Any) -> None:
        self._script.core.mailbox.take(letter)
        self._settle(outcome, (letter.number, 0))

    def _poll(self) -> bool:
        if self._stamp is None and (found := self.find(set())) is not None:
            self.take(*found)
        return self._stamp is not None

    def _awaits(self, kinds: Collection[EventKind]) -> bool:
        return not self.done and (self._topic, self._event_type) in kinds

    def _waits_for(self) -> str:
        what = "any event" if self._event_type is None else f"the event {self._event_type!r}"
        return f"{what} on topic {self._topic!r}"


class Wait(Future[list[Any]]):
    __slots__ = ("_count", "_failed", "_lazy", "_members", "_positions", "_succeeded")

    def __init__(self, script: "Script", task: Task, members: Sequence[Future[Any]], count: int) -> None:
        super().__init__(script, task)
        self._members, self._count = members, count
        self._succeeded: list[tuple[Stamp, int, Any]] = []
        self._failed: list[tuple[Stamp, int, BaseException]] = []
        self._positions: dict[Future[Any], list[int]] = {}
        for position, member in enumerate(members):
            self._positions.setdefault(member.inner if isinstance(member, _Outcome) else member, []).append(position)
        self._lazy = [future for future in self._positions if isinstance(future, Receive | Wait)]
        for future in self._positions:
            if future.done:
                self._member_settled(future)
            else:
                future._watchers.append(self._member_settled)

    @property
    def is_for_calls(self) -> bool:
        """Whether none of its members waits for an event."""
        return not self._lazy

    def time_out(self) -> None:
        if not self._poll():
            self._settle(TimeoutError(f"only {len(self._succeeded)} of the {self._count} needed finished in time"))

    def _settle(self, outcome: Any, stamp: Stamp | None = None) -> None:
        if self._stamp is None:
            for future in self._positions:
                if not future.done:  # One that loses race after race would otherwise keep them all.
                    future._watchers.remove(self._member_settled)
        super()._settle(outcome, stamp)

    def _member_settled(self, future: Future[Any]) -> None:
        assert future._stamp is not None
        for position in self._positions[future]:
            if future._error is None:
                self._succeeded.append((future._stamp, position, future._value))
            elif isinstance(self._members[position], _Outcome) and isinstance(future._error, WorkflowError):
                self._succeeded.append((future._stamp, position, future._error))
            else:
                self._failed.append((future._stamp, position, future._error))

    def _poll(self) -> bool:
        if self._stamp is not None:
            return True
        offers = self._offers() if self._lazy else {}
        spare = len(self._members) - self._count
        if len(self._failed) > spare:
            self._settle(sorted(self._failed, key=lambda failure: failure[:2])[spare][2])
        elif len(self._succeeded) + sum(len(self._positions[receive]) for receive in offers) >= self._count:
            self._finish(offers)
        return self._stamp is not None

    def _offers(self) -> dict[Receive, tuple[Letter, Event[Any]]]:
        offers, claimed = {}, set[int]()
        for future in self._lazy:
            if isinstance(future, Wait):
                future._poll()
        for future in self._lazy:
            if isinstance(future, Receive) and not future.done and (found := future.find(claimed)) is not None:
                offers[future] = found
                claimed.add(found[0].number)
        return offers

    def _finish(self, offers: dict[Receive, tuple[Letter, Event[Any]]]) -> None:
        offered = [
            ((letter.number, 0), at, event) for it, (letter, event) in offers.items() for at in self._positions[it]
        ]
        winners = sorted([*self._succeeded, *offered], key=lambda success: success[:2])[: self._count]
        results: list[Any] = [None] * len(self._members)
        for _, position, value in winners:
            results[position] = value
        for receive, (letter, event) in offers.items():
            if any(results[position] is event for position in self._positions[receive]):
                receive.take(letter, event)
        self._settle(results)

    def _awaits(self, kinds: Collection[EventKind]) -> bool:
        return not self.done and any(future._awaits(kinds) for future in self._lazy)

    def _waits_for(self) -> str:
        pending = [future._waits_for() for future in self._positions if not future.done]
        listed = "; ".join(pending[:5]) + ("; ..." if len(pending) > 5 else "")
        return f"{self._count - len(self._succeeded)} more of: {listed}"
