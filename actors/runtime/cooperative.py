"""A pykka runtime whose actors run on the thread that tells them something, and cost no thread while they wait."""

from typing import Any, NoReturn, Self

import pykka


class _Inbox(list[Any]):
    """It seldom holds two messages, and an empty deque takes ten times the memory."""

    __slots__ = ()
    put = list.append

    def get(self) -> Any:
        return self.pop(0)

    def empty(self) -> bool:
        return not self


class CooperativeActor(pykka.Actor):
    """Its owner tells it messages through `actor_ref`, and then gives it the thread with `work`."""

    @classmethod
    def spawn(cls, *arguments: Any) -> Self:
        """Like `start`, but outside pykka's global registry, which takes time in proportion to its size to leave."""
        actor = cls(*arguments)
        actor._start_actor_loop()
        return actor

    @staticmethod
    def _create_actor_inbox() -> _Inbox:
        return _Inbox()

    @staticmethod
    def _create_future() -> NoReturn:
        raise TypeError("a cooperative actor cannot be asked: the asker would block the thread that has to answer")

    def _start_actor_loop(self) -> None:
        try:
            self.on_start()
        except Exception as error:
            self._fail(error)

    def work(self) -> None:
        inbox = self.actor_inbox
        while inbox:
            try:
                self.on_receive(inbox.get().message)
            except Exception as error:
                self._fail(error)
                return

    def _fail(self, error: Exception) -> None:
        self.actor_stopped.set()
        self.on_failure(type(error), error, error.__traceback__)
