"""What workflow code awaits.

Most futures are settled from outside, by a result or a timer. A receive is different: it takes its event only at the
moment when the code is given it, so one that loses a race leaves the event in the mailbox.
"""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import msgspec

from callboard.actors.behaviours.code.actions import StopChild, Void
from callboard.actors.behaviours.code.transcript import Result, Taken
from callboard.actors.behaviours.effects import Note
from callboard.actors.behaviours.mailbox import EventKind, Letter
from callboard.actors.behaviours.messages import Failure, printable
from callboard.actors.behaviours.requests import service_error
from callboard.spec.errors import WorkflowError
from callboard.spec.program.code import Event
from callboard.spec.program.tree import Task
from callboard.spec.values import codec
from callboard.spec.values.python_values import inward

if TYPE_CHECKING:
    from callboard.actors.behaviours.code.runner import Runner

T_co = TypeVar("T_co", covariant=True)

Stamp = tuple[int, int]
"""A place in the run's history: the last letter by then, and a count. A letter's own is its number and 0."""

_SOURCES = "_callboard_sources"
"""The attribute under which an error lists the commands that it came from, and the errors that it stands for."""


def converted(runner: "Runner", value: Any, annotation: Any, what: str) -> Any:
    try:
        return inward(value, annotation, lenient=runner.is_lenient)
    except msgspec.ValidationError as error:
        raise WorkflowError(f"{what} does not fit: {error}", "ValidationError") from None


def event_in(runner: "Runner", letter: Letter, annotation: Any) -> Event[Any]:
    fields = letter.event.as_mapping(codec.decode_to_pass_on)
    fields["data"] = converted(runner, fields["data"], annotation, f"the data of {fields['event_type']!r}")
    return Event(**fields)


def commands_behind(error: BaseException) -> set[int]:
    """Those whose failures it is, or was raised for."""
    commands, seen, pending = set(), set(), list[object]([error])
    while pending:
        if isinstance(source := pending.pop(), int):
            commands.add(source)
        elif isinstance(source, BaseException) and id(source) not in seen:
            seen.add(id(source))
            pending += [source.__cause__, source.__context__, *vars(source).get(_SOURCES, ())]
            pending += source.exceptions if isinstance(source, BaseExceptionGroup) else ()
    return commands


class Future(Generic[T_co]):
    """It can be awaited many times, with the same result."""

    __slots__ = ("_command", "_error", "_read", "_runner", "_since_us", "_stamp", "_task", "_value", "_watchers")

    def __init__(self, runner: "Runner", task: Task, read: Callable[[Any], Any] | None = None) -> None:
        """`read` makes its value or its error of what arrives for it."""
        self._runner = runner
        self._task = task
        self._read = read
        self._since_us = runner.core.now_us
        self._command: int | None = None
        self._stamp: Stamp | None = None
        self._value: Any = None
        self._error: BaseException | None = None
        self._watchers: list[Callable[[Future[Any]], None]] = []

    def __await__(self) -> Generator[Any, None, T_co]:
        self._runner.check_active()
        yield self
        if self._error is not None:
            self._note_seen()
            raise self._error.with_traceback(None)
        value: T_co = self._value
        return value

    @property
    def done(self) -> bool:
        return self._stamp is not None

    def cancel(self) -> None:
        """Unless it is done, it fails at once with the type `Cancelled`."""
        if not self.done:
            self._runner.command(self._runner.caller(), "cancel", self._task.label)
            self._settle(WorkflowError(f"{self._task.label} was cancelled", "Cancelled"))

    def outcome(self) -> "Future[T_co | WorkflowError]":
        """The same, but an error is a value."""
        return _Outcome(self)

    @property
    def _limit_kind(self) -> Literal["silence", "deadline"]:
        return "deadline"

    def _poll(self) -> bool:
        """Whether the code that awaits it can go on. Ask only if it then will: a receive takes its event here."""
        return self._stamp is not None

    def _arrive(self, result: Result) -> None:
        self._settle(None if self._read is None else self._read(result))

    def _settle(self, outcome: Any, stamp: Stamp | None = None) -> None:
        if self._stamp is not None:
            return
        if isinstance(outcome, BaseException):
            self._error, outcome = outcome, None
            vars(self._error).setdefault(_SOURCES, []).append(self._command)
        self._succeed(outcome, stamp)

    def _succeed(self, value: Any, stamp: Stamp | None = None) -> None:
        self._value, self._stamp, self._read = value, stamp or self._runner.stamp(), None
        self._runner.settled(self)
        for watcher in self._watchers:
            watcher(self)
        self._watchers.clear()

    def _note_seen(self) -> None:
        if self._command is not None:
            self._runner.unseen.pop(self._command, None)

    def _error_as_value(self) -> WorkflowError | None:
        return self._error if isinstance(self._error, WorkflowError) else None

    def _pending(self) -> "Iterator[Future[Any]]":
        """It and all that it is made of, unless they are done."""
        if self._stamp is None:
            yield self

    def _awaits(self, kinds: Collection[EventKind]) -> bool:
        return False

    def _waits_for(self) -> str:
        return self._task.kind


class Child(Future[T_co]):
    """A run that `ctx.child` has started. Awaiting it gives its output."""

    __slots__ = ("id",)

    id: str

    def cancel(self) -> None:
        """Cancels the child's run. Awaiting it then gives whatever that ends with."""
        if not self.done and (command := self._command) is not None:
            self._runner.command(self._runner.caller(), "cancel", self._task.label, order=lambda: StopChild(command))


class Branch(Future[T_co]):
    """A coroutine that `ctx.spawn` runs beside the workflow's function."""

    __slots__ = ("_interrupt",)

    _interrupt: Callable[[], None]

    def cancel(self) -> None:
        """Raises `Cancelled` at its `await`. Awaiting it then gives whatever it ends with."""
        self._runner.check_active()
        if not self.done:
            self._interrupt()

    def _note_seen(self) -> None:
        self._runner.unseen.pop(self, None)

    def _error_as_value(self) -> WorkflowError | None:
        if self._error is None or isinstance(self._error, WorkflowError):
            return self._error
        error = WorkflowError.of(self._error)
        error.__cause__ = self._error
        return error


class _Outcome(Future[Any]):
    __slots__ = ("inner",)

    def __init__(self, inner: Future[Any]) -> None:
        super().__init__(inner._runner, inner._task)
        self.inner: Future[Any] = inner.inner if isinstance(inner, _Outcome) else inner

    def __await__(self) -> Generator[Any, None, Any]:
        try:
            return (yield from self.inner.__await__())
        except Exception as error:
            if error is not self.inner._error or (value := self.inner._error_as_value()) is None:
                raise
            return value

    @property
    def done(self) -> bool:
        return self.inner.done

    def cancel(self) -> None:
        self.inner.cancel()


class Receive(Future[Any]):
    __slots__ = ("_cutoff", "_returns", "_sets_aside", "kind")

    def __init__(self, runner: "Runner", task: Task, kind: EventKind, returns: Any, sets_aside: bool) -> None:
        super().__init__(runner, task)
        self.kind, self._returns, self._sets_aside = kind, returns, sets_aside
        self._cutoff: Stamp | None = None

    @property
    def _limit_kind(self) -> Literal["silence"]:
        return "silence"

    def find(self, claimed: set[int]) -> tuple[Letter, Event[Any]] | None:
        """The event that it would take. One whose data does not fit it takes at once, to fail with or to set aside.

        Left in the mailbox, that event would stand before all later ones.
        """
        core, after = self._runner.core, 0
        while not self._runner.is_held(self) and (letter := self._next_letter(claimed, after)) is not None:
            try:
                return letter, event_in(self._runner, letter, self._returns)
            except WorkflowError as error:
                core.requests.refuse(letter.event, service_error(400, Failure.of(error)))
                if not self._sets_aside:
                    self.take(letter, error)
                    return None
                core.mailbox.take(letter)
                self._set_aside(letter, error)
                after = letter.number
        if self._cutoff is not None:
            self._settle(None, self._cutoff)
        return None

    def take(self, letter: Letter, outcome: Any) -> None:
        self._runner.take(self, letter)
        self._settle(outcome, (letter.number, 0))

    def _arrive(self, result: Result) -> None:
        """Its timeout, or from a transcript the event that it took."""
        if not isinstance(result, Taken):
            self._cutoff = self._runner.stamp()  # It may still take an event that came before now.
            self.find(set())
            return
        letter = result.letter
        try:
            self._settle(event_in(self._runner, letter, self._returns), (letter.number, 0))
        except WorkflowError as error:
            if self._command is not None and (self._sets_aside or self._runner.may_set_aside(self)):
                self._set_aside(letter, error)
                self._runner.act(Void(self._command))
            else:
                self._settle(error, (letter.number, 0))

    def _next_letter(self, claimed: set[int], after: int) -> Letter | None:
        for letter in self._runner.core.mailbox.kept(*self.kind, after):
            if self._cutoff is not None and letter.number > self._cutoff[0]:
                break
            if letter.number not in claimed:
                return letter
        return None

    def _set_aside(self, letter: Letter, error: WorkflowError) -> None:
        note = Note("dead_letter", printable(error.error_message), letter.event, fallback=letter.fallback)
        self._runner.core.effects.append(note)
        self._runner.core.requests.set_aside(letter.event)

    def _poll(self) -> bool:
        if self._stamp is None and (found := self.find(set())) is not None:
            self.take(*found)
        return self._stamp is not None

    def _awaits(self, kinds: Collection[EventKind]) -> bool:
        return not self.done and self.kind in kinds

    def _waits_for(self) -> str:
        topic, event_type = self.kind
        return f"{'any event' if event_type is None else f'the event {event_type!r}'} on topic {topic!r}"


class Wait(Future[list[Any]]):
    __slots__ = ("_count", "_failed", "_lazy", "_members", "_positions", "_succeeded")

    def __init__(self, runner: "Runner", task: Task, members: Sequence[Future[Any]], count: int) -> None:
        super().__init__(runner, task)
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
    def _limit_kind(self) -> Literal["silence", "deadline"]:
        return "silence" if self._lazy else "deadline"

    def _arrive(self, result: Result) -> None:
        """Its timeout."""
        if not self._poll():
            self._settle(TimeoutError(f"only {len(self._succeeded)} of the {self._count} needed finished in time"))

    def _settle(self, outcome: Any, stamp: Stamp | None = None) -> None:
        if self._stamp is None:
            for future in self._positions:
                if not future.done:  # One that loses race after race would otherwise keep them all.
                    future._watchers.remove(self._member_settled)
                elif future._error is not None:
                    future._note_seen()
            if isinstance(outcome, BaseException):
                vars(outcome).setdefault(_SOURCES, []).extend(error for _, _, error in self._failed)
        super()._settle(outcome, stamp)

    def _member_settled(self, future: Future[Any]) -> None:
        assert future._stamp is not None
        for position in self._positions[future]:
            if future._error is None:
                self._succeeded.append((future._stamp, position, future._value))
            elif isinstance(self._members[position], _Outcome) and (value := future._error_as_value()) is not None:
                self._succeeded.append((future._stamp, position, value))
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

    def _pending(self) -> Iterator[Future[Any]]:
        if self._stamp is None:
            yield self
            for future in self._positions:
                yield from future._pending()

    def _awaits(self, kinds: Collection[EventKind]) -> bool:
        return not self.done and any(future._awaits(kinds) for future in self._lazy)

    def _waits_for(self) -> str:
        pending = [future._waits_for() for future in self._positions if not future.done]
        listed = "; ".join(pending[:5]) + ("; ..." if len(pending) > 5 else "")
        return f"{self._count - len(self._succeeded)} more of: {listed}"
