"""A pykka runtime whose actors run on the thread that tells them something, and cost no thread while they wait."""

import sys
from typing import Any, Self

import pykka


class _Inbox(list[Any]):
    """Whoever puts a message in lends the actor its thread. An empty deque would take ten times the memory."""

    __slots__ = ("actor", "is_at_work")
    is_at_work: bool
    actor: "CooperativeActor | None"
    """Nothing else keeps the actor alive."""

    def put(self, envelope: Any) -> None:
        """As in pykka, an error in a question goes to the asker, and any other stops the actor."""
        if self.is_at_work:  # The actor has told itself something, and comes to it next.
            self.append(envelope)
            return
        self.is_at_work = True
        try:
            while (actor := self.actor) is not None:
                try:
                    answer = actor.on_receive(envelope.message)
                except Exception as error:
                    actor.handle_error(error, envelope.reply_to)
                else:
                    if envelope.reply_to is not None:
                        envelope.reply_to.set(answer)
                if not self:
                    return
                envelope = self.get()
        finally:
            self.is_at_work = False

    def get(self) -> Any:
        return self.pop(0)

    def empty(self) -> bool:
        return not self


class _Answer(pykka.Future[Any]):
    """It is there by the time that `ask` has put the question in."""

    def __init__(self) -> None:
        self._value: Any = None
        self._error: BaseException | None = None

    def get(self, *, timeout: float | None = None) -> Any:
        if self._error is not None:
            raise self._error
        return self._value

    def set(self, value: Any = None) -> None:
        self._value = value

    def set_exception(self, exc_info: Any = None) -> None:
        self._error = (exc_info or sys.exc_info())[1]


class _Flag(list[bool]):
    """All that pykka uses of a `threading.Event`, which would outweigh a small run. It is read at every message."""

    __slots__ = ()
    is_set = list.__len__

    def set(self) -> None:
        self.append(True)


class CooperativeActor(pykka.Actor):
    def __init__(self, name: str) -> None:
        """In place of pykka's own, whose random name and lock take longer to make than a step takes."""
        self.actor_urn = name
        self.actor_inbox = self._inbox = self._create_actor_inbox()
        self.actor_stopped = _Flag()  # type: ignore[assignment]
        self._actor_ref = pykka.ActorRef(self)

    @classmethod
    def start(cls, *arguments: Any, **keywords: Any) -> "pykka.ActorRef[Self]":
        """Outside pykka's global registry, which takes time in proportion to its size to leave."""
        actor = cls(*arguments, **keywords)
        actor._start_actor_loop()
        return actor._actor_ref

    @staticmethod
    def _create_actor_inbox() -> _Inbox:
        return _Inbox()

    @staticmethod
    def _create_future() -> _Answer:
        return _Answer()

    def _start_actor_loop(self) -> None:
        self._inbox.actor, self._inbox.is_at_work = self, False
        try:
            self.on_start()
        except Exception as error:
            self._fail(error)

    def handle_error(self, error: Exception, reply_to: _Answer | None) -> None:
        if reply_to is None:
            self._fail(error)
        else:
            reply_to.set_exception()

    def _stop(self) -> None:
        self.actor_stopped.set()
        self._inbox.actor = None
        self.on_stop()

    def _fail(self, error: Exception) -> None:
        self.on_failure(type(error), error, error.__traceback__)
        self._stop()
