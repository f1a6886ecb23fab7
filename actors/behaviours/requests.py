"""Requests that still wait for their reply. None from outside any run may be left hanging."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from callboard.actors.behaviours.messages import Asker, Event, Fact, Failure, Outcome
from callboard.spec.values import codec
from callboard.spec.values.codec import NULL, Payload

_PATIENCE_US = 3600 * 10**6
"""A run may hand a request on for another to answer, and then never hears of it again."""
_RUNS_REMEMBERED = 10_000

Respond = Callable[[Asker, Payload, Failure | None], None]


class ReturnAddress(Fact, frozen=True):
    run: str
    """The run that asked, or for somebody outside, the run whose partition knows where they are."""
    correlation_id: str


def return_address_of(event: Event) -> ReturnAddress | None:
    """None if it is no request, or is one that a run has only handed on."""
    if event.asker is not None:
        return ReturnAddress(event.asker.reply_to, event.asker.correlation_id)
    metadata = None if event.source is None else codec.decode(event.metadata)
    if isinstance(metadata, dict) and metadata.get("reply_to") == event.source is not None:
        correlation_id = metadata.get("correlation_id")
        return ReturnAddress(event.source, correlation_id) if isinstance(correlation_id, str) else None
    return None


class OpenRequests:
    __slots__ = ("_askers", "_respond", "of_runs")

    def __init__(self, respond: Respond, askers: Iterable[tuple[Asker, int]] = ()) -> None:
        self._respond = respond
        self._askers: OrderedDict[str, tuple[Asker, int]] = OrderedDict()
        self.of_runs: dict[str, str] = {}
        """The runs that have asked, by correlation id. They are told only if this one is parked."""
        for asker, since_us in askers:
            self._askers[asker.correlation_id] = asker, since_us

    def stored(self) -> list[tuple[Asker, int]]:
        return list(self._askers.values())

    def arrived(self, asker: Asker, now_us: int) -> None:
        askers = self._askers
        while askers and next(iter(askers.values()))[1] < now_us - _PATIENCE_US:
            askers.popitem(last=False)
        askers[asker.correlation_id] = asker, now_us

    def arrived_from_a_run(self, event: Event) -> None:
        if (address := return_address_of(event)) is not None:
            self.of_runs[address.correlation_id] = address.run
            if len(self.of_runs) > _RUNS_REMEMBERED:
                del self.of_runs[next(iter(self.of_runs))]

    def addresses(self) -> list[ReturnAddress]:
        outside = (ReturnAddress(asker.reply_to, asker.correlation_id) for asker, _ in self._askers.values())
        return [*outside, *(ReturnAddress(run, correlation_id) for correlation_id, run in self.of_runs.items())]

    def answered(self, correlation_id: str) -> None:
        if self._askers.pop(correlation_id, None) is None:
            self.of_runs.pop(correlation_id, None)

    def refuse(self, event: Event, failure: Failure) -> None:
        if event.asker is not None and event.asker.correlation_id in self._askers:
            del self._askers[event.asker.correlation_id]
            self._respond(event.asker, NULL, failure)

    def set_aside(self, event: Event) -> None:
        """The partition tells a run that has asked when its request becomes a dead letter."""
        if self.of_runs and (address := return_address_of(event)) is not None:
            self.of_runs.pop(address.correlation_id, None)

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
