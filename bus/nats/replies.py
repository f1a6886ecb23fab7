"""Matches replies to their requests."""

import asyncio

from callboard.bus.nats.wire import Message


class Replies:
    """Requests are numbered from 1. Each has its own reply subject below one inbox, so one subscription serves all."""

    def __init__(self, inbox: str) -> None:
        self.subjects = f"{inbox}.*"
        """Subscribe `take` to these."""
        self.requests_made = 0
        self._prefix = f"{inbox}."
        self._loop = asyncio.get_running_loop()
        self._awaited: dict[str, asyncio.Future[Message]] = {}

    def expect(self) -> tuple[str, asyncio.Future[Message]]:
        """The next request's reply subject, and its reply. `forget` the subject however the wait ends."""
        self.requests_made += 1
        reply_to = f"{self._prefix}{self.requests_made}"
        reply = self._awaited[reply_to] = self._loop.create_future()
        return reply_to, reply

    def forget(self, reply_to: str) -> None:
        del self._awaited[reply_to]

    def take(self, message: Message) -> bool:
        """Whether anybody still waited for it."""
        reply = self._awaited.get(message.subject)
        if reply is None or reply.done():
            return False
        reply.set_result(message)
        return True

    def number_of(self, reply_to: str) -> int:
        """Raises ValueError for a subject that no request had."""
        return int(reply_to.removeprefix(self._prefix))

    def awaits_any_up_to(self, request: int) -> bool:
        oldest = next(iter(self._awaited), None)
        return oldest is not None and self.number_of(oldest) <= request

    def give_up(self, last_request: int, error: type[Exception], cause: str) -> None:
        for reply_to, reply in self._awaited.items():
            if self.number_of(reply_to) > last_request:
                break
            if not reply.done():
                reply.set_exception(error(cause))


def had_no_responders(reply: Message) -> bool:
    """Whether it is the server's word that nothing listens on the request's subject."""
    return reply.status == "503"
