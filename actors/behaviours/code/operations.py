"""Carries out what Python code asks for, and takes the results in. It needs none of that code, and can be stored."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, assert_never

from msgspec import structs

from callboard.actors.behaviours.calls import Call, Calls, Relabel, RunChild, child_id, relabel
from callboard.actors.behaviours.code.actions import (
    Action,
    GiveUp,
    Issue,
    Order,
    QueueCall,
    RefuseChild,
    SendEvent,
    SendReply,
    SendRequest,
    StartCall,
    StopChild,
    TimeLimit,
)
from callboard.actors.behaviours.code.transcript import (
    Arrived,
    CutOff,
    Issued,
    Named,
    Operation,
    Result,
    Transcript,
)
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.description import Wait
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import REPLY_TOPIC, Fact, Failure
from callboard.actors.behaviours.post import Post
from callboard.spec.errors import WorkflowError
from callboard.spec.program.tree import Task
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING, NULL

_CALLS = ("call", "child", "ask")


class StoredOperations(Fact, frozen=True):
    transcript: bytes
    length: int
    count: int
    tick: int
    began_us: int
    open: dict[int, Operation]


class Operations:
    """Of one execution of a function or a handler."""

    __slots__ = (
        "_calls",
        "_core",
        "_post",
        "began_us",
        "count",
        "last_child_id",
        "listener",
        "open",
        "tick",
        "transcript",
    )

    def __init__(
        self, core: Core, calls: Calls, post: Post, most_bytes: float, listener: Callable[[Arrived], None]
    ) -> None:
        self._core, self._calls, self._post = core, calls, post
        self.listener = listener
        self.transcript = Transcript(most_bytes)
        self.open: dict[int, Operation] = {}
        self.count = self.tick = self.began_us = 0
        self.last_child_id = ""

    def begin(self) -> None:
        """Another execution. Nothing is open."""
        if self.transcript.length:
            self.transcript = Transcript(self.transcript.most_bytes)
        self.count = self.tick = 0
        self.began_us = self._core.now_us

    def stored(self) -> StoredOperations:
        transcript = self.transcript
        assert transcript.data is not None
        return StoredOperations(
            bytes(transcript.data), transcript.length, self.count, self.tick, self.began_us, self.open
        )

    def restore(self, old: StoredOperations) -> None:
        self.transcript = Transcript(self.transcript.most_bytes, old.transcript, old.length)
        self.count, self.tick, self.began_us, self.open = old.count, old.tick, old.began_us, old.open
        for command, operation in self.open.items():
            if operation.key.kind in _CALLS:
                self._calls.rejoin(operation.number, self._receiver(command, self.call_of(command)))
            elif operation.number:
                self._post.expect(operation.number, self._receiver(command))
            self._core.timers.set(operation.timer, partial(self._expire, command))

    def call_of(self, command: int) -> Call | None:
        operation = self.open.get(command)
        return None if operation is None else self._calls.get(operation.number)

    def wait_of(self, command: int | None, task: Task, what: str, since_us: int) -> Wait:
        operation = None if command is None else self.open.get(command)
        call = None if operation is None else self._calls.get(operation.number)
        if call is None:
            return Wait.of(task, what, since_us, None if operation is None else operation.timer)
        wait = Wait.of(task, what, since_us, call.timer, call.deadline)
        wait.add_call(call)
        return wait

    def perform(self, action: Action) -> None:
        if type(action) is Issue:
            self._issue(action)
        elif type(action) is GiveUp:
            self._close(action.command)
        else:
            assert not isinstance(action, Issue | GiveUp)
            self.transcript.add(action)

    def note(self, command: int, result: Result) -> Arrived:
        core = self._core
        self.transcript.add(arrived := Arrived(command, result, self.tick, core.now_us, core.mailbox.last_number))
        return arrived

    def arrive(self, command: int, result: Result) -> None:
        self._close(command)
        self.listener(self.note(command, result))

    def close_all(self, *, may_resume: bool = False) -> None:
        for command, operation in list(self.open.items()):
            if may_resume:
                self.transcript.add(CutOff(command, operation, self.call_of(command)))
            self._close(command)

    def take_up(self, cut_off: CutOff) -> bool:
        """On a retry. False if the command has to be made afresh."""
        command, operation = cut_off.command, cut_off.operation
        if cut_off.call is not None:
            self.open[command], call = operation, copy(cut_off.call)
            self._calls.adopt(call, self._receiver(command, call))
        elif not operation.number:
            self.open[command] = operation
            self._core.timers.set(operation.timer, partial(self._expire, command))
        elif operation.key.kind == "emit" and self._calls.late.pop(operation.number, NULL) is not None:
            self.arrive(command, NULL)  # The event has left, and its receipt went to a run that had ended.
        else:
            return False
        return True

    def _issue(self, issue: Issue) -> None:
        core, command, limit = self._core, self.count, issue.limit
        self.count, self.tick = command + 1, issue.tick
        self.transcript.add(Issued(issue.key))
        number = 0 if issue.order is None else self._carry_out(command, issue.order)
        if number is None or not (number or limit):
            return
        timer = None
        if limit is not None and limit.seconds:
            set_timer = core.set_deadline if limit.kind == "deadline" else core.set_timer
            timer = set_timer(limit.seconds, partial(self._expire, command))
        self.open[command] = Operation(issue.key, core.now_us, number, limit, timer)
        if limit is not None and not limit.seconds:
            self.arrive(command, None)

    def _carry_out(self, command: int, order: Order) -> int | None:
        """Gives the number of the call or mail, or None if nothing is left to wait for."""
        core, post = self._core, self._post
        if isinstance(order, StartCall):
            return self._start_call(command, order)
        if isinstance(order, SendEvent | SendRequest):
            try:
                return self._send(command, order)
            except WorkflowError as error:
                self.arrive(command, Failure.of(error))
        elif isinstance(order, SendReply):
            post.reply(order.address, None, order.data, codec.decode(order.metadata))
        elif isinstance(order, QueueCall):
            post.open(child_id(core, "queued", core.next_number(), 0), Open(order.start, "generated"), detached=True)
        elif isinstance(order, Relabel):
            relabel(core, order)
        elif isinstance(order, StopChild):
            if (call := self.call_of(order.command)) is not None:
                self._calls.ask_child_to_stop(call)
        elif isinstance(order, RefuseChild):
            self._name(command, order.chosen_id or child_id(core, order.name, core.next_number(), 1))
            self.arrive(command, order.failure)
        else:
            assert_never(order)
        return None

    def _start_call(self, command: int, order: StartCall) -> int | None:
        call = self._calls.start(order.work, order.policy, self._receiver(command))
        if type(order.work) is RunChild:
            self._name(command, self._calls.child_id_of(call))
            self._calls.rejoin(call.operation, self._receiver(command, call))
        return None if self._calls.get(call.operation) is None else call.operation

    def _send(self, command: int, order: SendEvent | SendRequest) -> int | None:
        core, post, receiver = self._core, self._post, self._receiver(command)
        if isinstance(order, SendRequest):
            return post.request(order.to, order.topic, order.event_type, order.data, {}, REPLY_TOPIC, receiver)
        event = core.new_event(order.topic, order.event_type, order.data, EMPTY_MAPPING)
        if order.to == core.id:
            post.post_to_self(event)
            self.arrive(command, NULL)
            return None
        if order.start is None:
            return post.send(order.to, event, receiver)
        return post.start_entity(order.to, structs.replace(order.start, events=(event,)), receiver, detached=True)

    def _name(self, command: int, run_id: str) -> None:
        self.last_child_id = run_id
        self.transcript.add(Named(command, run_id))

    def _receiver(self, command: int, call: Call | None = None) -> Callable[[Any], None]:
        return partial(self._receive, command, call)

    def _receive(self, command: int, call: Call | None, outcome: Any) -> None:
        """Values come encoded: a call's as it is, a reply's in its event. A receipt has none."""
        if not isinstance(outcome, WorkflowError):
            self.arrive(command, outcome["data"] if type(outcome) is dict else outcome or NULL)
            return
        if call is not None and type(call.work) is RunChild:
            self.transcript.add(CutOff(command, self.open[command], call))
        self.arrive(command, Failure.of(outcome))

    def _expire(self, command: int) -> None:
        limit: TimeLimit | None = self.open[command].limit
        if limit is not None and limit.kind != "deadline":
            self._core.rounds.ended(limit.place, awaited_an_event=limit.kind == "silence")
        self.arrive(command, None)

    def _close(self, command: int) -> None:
        if (operation := self.open.pop(command, None)) is None:
            return
        self._core.timers.cancel(operation.timer)
        if operation.key.kind in _CALLS:
            self._calls.cancel(operation.number)
        else:
            self._post.abandon(operation.number)
