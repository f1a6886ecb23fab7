"""Drives Python code's coroutines, without asyncio. It is the base of workflow functions and of entities.

Each call of `ctx` that starts, sends or waits is a command. The runner has `Operations` carry it out, and settles its
future with what arrives. While it is *catching up*, both come from a transcript instead, as far as that goes.
"""

import asyncio
import sys
from abc import abstractmethod
from collections.abc import Callable, Collection, Coroutine, Mapping
from functools import partial
from types import FrameType
from typing import Any, ClassVar, NoReturn, TypeVar

from msgspec import structs
from zlib_ng.zlib_ng import crc32

from callboard.actors.behaviours.behaviour import Behaviour
from callboard.actors.behaviours.calls import Calls
from callboard.actors.behaviours.code.actions import Action, CommandKey, GiveUp, Issue, Order, Patch, TimeLimit, Void
from callboard.actors.behaviours.code.branches import Branches, Fiber
from callboard.actors.behaviours.code.catch_up import CatchUp, Recorded
from callboard.actors.behaviours.code.coroutines import ENDINGS, ContinueAsNew, close_coroutine
from callboard.actors.behaviours.code.futures import Branch, Child, Future, Receive, Stamp
from callboard.actors.behaviours.code.operations import Operations
from callboard.actors.behaviours.code.positions import NOWHERE, is_users, task_at
from callboard.actors.behaviours.code.quiet_logs import quiet_loop
from callboard.actors.behaviours.code.transcript import CANCELLED, WOKEN, Arrived, Taken
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.mailbox import EventKind, Letter
from callboard.actors.behaviours.messages import Failure, Lineage, ProgramRef
from callboard.actors.behaviours.post import Post
from callboard.actors.behaviours.world import Fault
from callboard.spec.errors import Cancelled, Position, WorkflowError
from callboard.spec.program.code import NO_LOOP, not_durable
from callboard.spec.program.tree import Task
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload
from callboard.spec.values.python_values import outward

_T = TypeVar("_T")


class Runner(Behaviour):
    is_workflow = True
    has_work = False
    transcript_bytes: ClassVar[float]
    catches_up_with_news: ClassVar[bool] = False
    """Whether the last arrival in a transcript is one that no code has seen."""

    program: ProgramRef
    _lineage: Lineage

    # Most executions change none of these, and an entity is restored very often.
    issued = 0
    """How many commands the code has asked for since it began."""
    _main: Fiber | None = None
    _branches: Branches | None = None
    _past: CatchUp | None = None
    """It stays after the catching up, for what the code has yet to claim."""
    _unfinished: dict[Future[Any], tuple[Recorded, Callable[[], None] | None]] | None = None
    """Present while catching up: the claimed commands, each with the way to make it afresh."""
    _cleaning_up: set[Fiber] | None = None
    """The branches that a cancel has interrupted. The main coroutine hears of it after they have ended."""
    _stamps = _last_tick = 0
    _is_active = False
    _fault: Fault | None = None

    def __init__(self, core: Core, calls: Calls, post: Post) -> None:
        super().__init__(core, calls, post)
        core.decode = bytes  # Results stay encoded, for the transcript.
        self.operations = Operations(core, calls, post, self.transcript_bytes, self._arrived)
        self.unseen: dict[int | Branch[Any], None] = {}
        """The commands and branches that have failed without the code's hearing of it."""
        self._futures: dict[int, Future[Any]] = {}
        self._patches: dict[str, bool] = {}

    @property
    def lineage(self) -> Lineage:
        return self._lineage

    def awaits(self, kinds: Collection[EventKind]) -> bool:
        if self._branches is not None and any(map(self._branches.listens_for, kinds)):
            return True
        awaited = None if self._main is None else self._main.awaited
        return awaited is not None and awaited._awaits(kinds)

    def release(self) -> bool:
        self._drop_code(is_quiet=True)
        del self.operations.listener
        return True

    # What a subclass decides

    @property
    @abstractmethod
    def home(self) -> Mapping[str, Any]:
        """The globals of the code's module."""

    @abstractmethod
    def _end(self, ending: BaseException) -> None:
        """The main coroutine has returned or raised."""

    def act(self, action: Action) -> None:
        self.operations.perform(action)

    def _announce(self, at: Position, kind: str, target: str, data: Payload, seconds: float | None) -> float | None:
        """Before a command is carried out. Gives the seconds that hold for it."""
        return seconds

    def _is_patched(self, name: str) -> bool:
        return True

    def _check_caught_up(self, past: CatchUp) -> None:
        """Raises Fault if the code may not leave those commands unclaimed."""

    @property
    def is_lenient(self) -> bool:
        """Whether values are read by the rules of format 1."""
        return False

    def payload_of(self, what: str, value: Any) -> Payload:
        """The data of the command that is about to be issued."""
        try:
            return codec.to_payload(self._outward(value))
        except ValueError as error:
            raise WorkflowError(f"{what} {error}", "ValidationError") from None

    def _outward(self, value: Any) -> Any:
        return outward(value)

    def check_is_function(self, method: str) -> None:
        self.check_active()

    def on_query(self, name: str, view: Callable[[], Any]) -> None:
        self.check_is_function("on_query")

    def set_timer(self, name: str, seconds: float | None) -> None:
        _only_for_entities("set_timer and ctx.cancel_timer are", "use ctx.sleep")

    def finish(self, output: Any) -> None:
        _only_for_entities("finish is", "return")

    def replied(self, correlation_id: str) -> None:
        pass

    # For the context and its futures

    @property
    def is_catching_up(self) -> bool:
        return self._unfinished is not None

    @property
    def _is_followed(self) -> bool:
        """An observer that omits tasks is told of all, and picks the ends that it wants."""
        return self.core.observer.follows_tasks or self.core.observer.omits_tasks

    @property
    def is_replaying(self) -> bool:
        return self.core.world.recorded is not None or (self._past is not None and bool(self._past.arrivals))

    @property
    def now_us(self) -> int:
        return self._past.now_us if self._past and self.is_catching_up else self.core.now_us

    def check_active(self) -> None:
        """A dropped coroutine's `finally` blocks still run. Nothing that they do may count."""
        if not self._is_active:
            raise GeneratorExit

    def caller(self) -> Position:
        self.check_active()
        frame: FrameType = sys._getframe(2)
        while not is_users(frame) and frame.f_back is not None:
            frame = frame.f_back
        return Position(frame.f_code.co_filename, frame.f_lineno, 1)

    def guarded(self, ask: Callable[..., _T], *arguments: Any) -> _T:
        """What parks the run must get past any `except` in its code."""
        try:
            return ask(*arguments)
        except Fault as fault:
            if not self._is_active:
                raise
            self._fault, self._is_active = fault, False
            raise GeneratorExit from None

    def patched(self, name: str) -> bool:
        if (applies := self._patches.get(name)) is None:
            is_passed = self.is_catching_up and self._past is not None and bool(self._past.binding)
            applies = self._patches[name] = not is_passed and self._is_patched(name)
            self.act(Patch(name, applies))
        return applies

    def command(
        self,
        at: Position,
        kind: str,
        target: str = "",
        data: Payload = b"",
        future: Future[Any] | None = None,
        order: Callable[[], Order] | None = None,
        limit: TimeLimit | None = None,
        scope: str = "",
    ) -> None:
        """`order` is called only if the command is carried out. `scope` tells commands with the same data apart."""
        self.budget -= 1
        self.issued += 1
        key = CommandKey(kind, target + scope, crc32(data))
        if self._past is None or (recorded := self._past.claim(key)) is None:
            self._carry_out(at, key, target, data, future, order, limit)
        elif future is not None:
            afresh = partial(self._carry_out, at, key, target, data, future, order, limit)
            self._rejoin(future, recorded, afresh if order or limit or recorded.arrival else None)

    def spawn(self, coroutine: Coroutine[Any, Any, _T], task: Task) -> Branch[_T]:
        self.budget -= 1
        branches = self._branches = self._branches or Branches(self.core.mailbox)
        branch: Branch[_T] = Branch(self, task)
        branch._interrupt = partial(self._interrupt, branches.add(coroutine, branch), "the branch was cancelled")
        if self._is_followed and not self.is_replaying:
            self.core.observer.task_started(task)
        return branch

    def stamp(self) -> Stamp:
        self._stamps += 1
        last_letter = self._past.last_letter if self._past and self.is_catching_up else self.core.mailbox.last_number
        return last_letter, self._stamps

    def is_held(self, receive: Receive) -> bool:
        """Until the code has caught up, what a claimed receive gets is in the transcript, and not in the mailbox."""
        return self._unfinished is not None and receive in self._unfinished

    def take(self, receive: Receive, letter: Letter) -> None:
        assert receive._command is not None
        self.core.mailbox.take(letter)
        self.operations.note(receive._command, Taken(letter))

    def may_set_aside(self, receive: Receive) -> bool:
        """Of an event in the transcript that does not fit: whether that is what ended the run."""
        return self._past is not None and receive._command is not None and self._past.ended_the_run(receive._command)

    def settled(self, future: Future[Any]) -> None:
        if (command := future._command) is not None:
            self._futures.pop(command, None)
            if command in self.operations.open:
                self.act(GiveUp(command))
        if self._branches is not None:
            self._branches.settled(future)
        is_old = self.is_replaying or (self.is_catching_up and not self.catches_up_with_news)
        if self._is_followed and not is_old:
            error = None if future._error is None else WorkflowError.of(future._error)
            self.core.observer.task_ended(future._task, error)

    # Commands

    def _carry_out(
        self,
        at: Position,
        key: CommandKey,
        target: str,
        data: Payload,
        future: Future[Any] | None,
        order: Callable[[], Order] | None,
        limit: TimeLimit | None,
    ) -> None:
        seconds = self.guarded(self._announce, at, key.kind, target, data, None if limit is None else limit.seconds)
        if seconds is None:
            limit = None
        elif limit is None or seconds != limit.seconds:
            limit = structs.replace(limit or _limit_of(future), seconds=seconds)
        issue = Issue(key, self.operations.tick, None if order is None else self.guarded(order), limit)
        if future is not None:
            future._command = self.operations.count
            if order is not None or limit is not None:
                self._futures[future._command] = future
            if self._is_followed:
                self.core.observer.task_started(future._task)
        self.act(issue)
        if type(future) is Child:
            future.id = self.operations.last_child_id

    def _rejoin(self, future: Future[Any], recorded: Recorded, afresh: Callable[[], None] | None) -> None:
        future._command, self._futures[recorded.command] = recorded.command, future
        if type(future) is Child:
            future.id = recorded.child_id
        if recorded.is_overdue:
            assert recorded.arrival is not None
            self._arrived(recorded.arrival)
        if self._unfinished is None:
            self._take_up(future, recorded, afresh)
        else:
            self._unfinished[future] = recorded, afresh
            self._feed(self.operations.tick)

    def _take_up(self, future: Future[Any], recorded: Recorded, afresh: Callable[[], None] | None) -> None:
        """A claimed command that has had no result."""
        command, operations = recorded.command, self.operations
        if future.done or command in operations.open:
            return
        if recorded.cut_off is not None and self.guarded(operations.take_up, recorded.cut_off):
            if self._is_followed and not future.done:
                self.core.observer.task_started(future._task)
            return
        del self._futures[command]
        if afresh is not None:
            self.act(Void(command))
            try:
                afresh()
            except WorkflowError as error:
                future._settle(error)

    def _arrived(self, arrival: Arrived) -> None:
        if arrival.command == CANCELLED:
            self._cancel_all()
        elif (future := self._futures.get(arrival.command)) is not None:
            if type(arrival.result) is Failure:
                self.unseen[arrival.command] = None
            future._arrive(arrival.result)
        elif self._past is not None:
            self._past.keep(arrival)

    # Catching up

    def _catch_up(self) -> None:
        """Before the code begins."""
        operations = self.operations
        self._past = CatchUp(operations.transcript.records(), operations.began_us)
        self._unfinished, self._patches = {}, self._past.patches
        self._last_tick, operations.tick = operations.tick, 0

    def _feed(self, tick: int) -> None:
        assert self._past is not None
        while (arrival := self._past.next_arrival(tick)) is not None:
            self._arrived(arrival)

    def _next_while_catching_up(self, past: CatchUp) -> Fiber | None:
        """It takes one step, whatever the budget: if the code turns out not to fit, nothing has then been done."""
        operations = self.operations
        while self.budget > 0 or past.arrivals or past.binding:
            self._feed(operations.tick)
            if (fiber := self._next()) is not None:
                return fiber
            if (arrival := past.next_arrival(None)) is None:
                break
            operations.tick = max(operations.tick, arrival.tick + arrival.tick % 2)
            self._arrived(arrival)
        self._check_caught_up(past)
        unfinished, self._unfinished = self._unfinished or {}, None
        operations.tick = max(operations.tick, self._last_tick)
        self._note_time()
        for future, (recorded, afresh) in unfinished.items():
            self._take_up(future, recorded, afresh)
        if self._branches is not None:
            for fiber in self._branches.live.values():
                self._branches.wake(fiber)  # Its receives may now look in the mailbox.
        return None

    def _note_time(self) -> None:
        """For code that goes on without anything having arrived."""
        self.operations.note(WOKEN, None)

    # The coroutines

    def _run(self) -> None:
        """Until the main coroutine has ended, none can go on, or the budget is spent."""
        main = self._main
        while main is not None and self._main is main:
            if self._past is not None and self._unfinished is not None:
                if (fiber := self._next_while_catching_up(self._past)) is None:
                    continue
            elif self.budget <= 0:
                self.has_work = True
                return
            elif (fiber := self._next()) is None:
                return
            self._resume(fiber)

    def _next(self) -> Fiber | None:
        main, branches = self._main, self._branches
        assert main is not None
        if not self._cleaning_up and main.can_go_on():
            return main
        if branches is None:
            return None
        # Looking at a branch may have settled something that the main coroutine waits for too.
        return branches.next() or (main if not self._cleaning_up and main.can_go_on() else None)

    def _resume(self, fiber: Fiber) -> None:
        interruption, coroutine = None, fiber.coroutine
        if fiber.awaited is not None:  # A function that has not begun has no `await` at which to be cancelled.
            interruption, fiber.interruption = fiber.interruption, None
        real_loop = asyncio._get_running_loop()
        asyncio._set_running_loop(quiet_loop() if self.is_replaying else NO_LOOP)
        self._is_active = True
        self.operations.tick += 1
        ending: BaseException | None = None
        try:
            awaited = coroutine.send(None) if interruption is None else coroutine.throw(interruption)
        except ENDINGS as raised:
            # A return's traceback holds this frame, which holds it, and so the whole run would wait for the collector.
            ending = raised.with_traceback(None) if type(raised) is StopIteration else raised
        finally:
            self._is_active = False
            asyncio._set_running_loop(real_loop)
        self.operations.tick += 1
        if (fault := self._fault) is not None:
            self._fault = None
            raise fault
        if ending is None:
            if isinstance(awaited, Future) and awaited._runner is self:
                fiber.awaited = awaited
            else:
                fiber.awaited, fiber.interruption = Future(self, task_at(NOWHERE, "", "")), not_durable()
            if self._branches is not None and fiber.branch is not None:
                self._branches.wake(fiber)
        elif fiber.branch is not None and not isinstance(ending, ContinueAsNew):
            self._end_branch(fiber, fiber.branch, ending)
        else:
            if self._past is not None and self.is_catching_up:
                self._check_caught_up(self._past)
            self._end(ending)

    def _end_branch(self, fiber: Fiber, branch: Branch[Any], ending: BaseException) -> None:
        assert self._branches is not None
        del self._branches.live[fiber.number], branch._interrupt
        if self._cleaning_up:
            self._cleaning_up.discard(fiber)
        if isinstance(ending, StopIteration):
            branch._succeed(ending.value)
        elif isinstance(ending, Cancelled):
            branch._settle(WorkflowError(f"{branch._task.label} was cancelled", "Cancelled"))
        else:
            self.unseen[branch] = None
            branch._settle(ending if isinstance(ending, Exception) else WorkflowError.of(ending))

    def _interrupt(self, fiber: Fiber, reason: str) -> None:
        fiber.interruption = Cancelled(reason)
        if self._branches is not None and fiber.branch is not None:
            self._branches.wake(fiber)

    def _cancel_all(self) -> None:
        if self._main is not None:
            self._cleaning_up = set(self._branches.live.values() if self._branches else ())
            for fiber in (self._main, *self._cleaning_up):
                self._interrupt(fiber, "the run was cancelled")

    def _warn_of_unseen_errors(self) -> None:
        for branch in self.unseen:
            if isinstance(branch, Branch) and branch._error is not None:
                failure = Failure.of(WorkflowError.of(branch._error))
                self.core.warn(f"the branch {branch._task.label} failed with {failure.summary}, and nothing awaited it")

    def _drop_code(self, *, is_quiet: bool = False) -> None:
        """Forget the execution, as far as it is not in `operations`."""
        if (main := self._main) is None:
            return
        fibers = (main, *self._branches.live.values()) if self._branches else (main,)
        self._main, self.issued = None, 0
        if self._branches or self._past or self._cleaning_up:
            self._branches = self._past = self._unfinished = self._cleaning_up = None
        self._futures.clear()
        self._patches.clear()
        self.unseen.clear()
        for fiber in fibers:
            if fiber.coroutine.cr_frame is not None:  # type: ignore[attr-defined]
                close_coroutine(fiber.coroutine, is_quiet or self.is_replaying)


def _limit_of(future: Future[Any] | None) -> TimeLimit:
    """For a command that had a timeout when it was recorded, and has none in the code as it is now."""
    return TimeLimit(0, "deadline" if future is None else future._limit_kind)


def _only_for_entities(what: str, instead: str) -> NoReturn:
    raise TypeError(f"ctx.{what} for the handlers of an @entity; in a workflow function, {instead}")
