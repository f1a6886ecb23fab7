"""Requests from outside any run that still wait for their reply. None of them may be left hanging."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from callboard.actors.behaviours.messages import Asker, Event, Failure, Outcome
from callboard.spec.values.codec import NULL, Payload

_PATIENCE_US = 3600 * 10**6
"""A run may hand a request on for another to answer, and then never hears of it again."""

Respond = Callable[[Asker, Payload, Failure | None], None]


class OpenRequests:
    __slots__ = ("_askers", "_respond")

    def __init__(self, respond: Respond, askers: Iterable[tuple[Asker, int]] = ()) -> None:
        self._respond = respond
        self._askers: OrderedDict[str, tuple[Asker, int]] = OrderedDict()
        for asker, since_us in askers:
            self._askers[asker.correlation_id] = asker, since_us

    def stored(self) -> list[tuple[Asker, int]]:
        return list(self._askers.values())

    def arrived(self, asker: Asker, now_us: int) -> None:
        askers = self._askers
        while askers and next(iter(askers.values()))[1] < now_us - _PATIENCE_US:
            askers.popitem(last=False)
        askers[asker.correlation_id] = asker, now_us

    def answered(self, correlation_id: str) -> None:
        self._askers.pop(correlation_id, None)

    def refuse(self, event: Event, failure: Failure) -> None:
        if event.asker is not None and event.asker.correlation_id in self._askers:
            del self._askers[event.asker.correlation_id]
            self._respond(event.asker, NULL, failure)

    def run_ended(self, outcome: Outcome) -> None:
        for asker, _ in self._askers.values():
            if outcome.failure is not None:
                self._respond(asker, NULL, service_error(500, outcome.failure))
            elif asker.started_the_run:
                self._respond(asker, outcome.output, None)
            else:
                self._respond(asker, NULL, Failure("ServiceError", "the run ended without replying", code=409))
        self._askers.clear()


def service_error(code: int, cause: Failure) -> Failure:
    return Failure("ServiceError", str(cause), code=code)
