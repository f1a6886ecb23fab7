"""The clients that wait for a run: for its end, or for its response to a request with a chosen id.

None of this is stored. They ask again after a takeover.
"""

from callboard.actors.behaviours.messages import Failure
from callboard.actors.behaviours.requests import ReturnAddress
from callboard.actors.runtime.partition.batch import Batch
from callboard.actors.runtime.protocol.mail import ONCE_CORRELATION, Answer
from callboard.actors.runtime.protocol.partition_records import ClientCall
from callboard.actors.runtime.run.slot import Slot
from callboard.actors.runtime.run.slot_states import Ended, Held
from callboard.spec.values.codec import NULL, Payload

_WATCH_SEC = 300
_REQUESTS_WAITING = 100_000


class Waiters:
    def __init__(self) -> None:
        self._watchers: dict[str, dict[ClientCall, float]] = {}
        self._requesters: dict[tuple[str, str], dict[ClientCall, None]] = {}

    def watch(self, batch: Batch, slot: Slot, call: ClientCall) -> None:
        self._watchers.setdefault(slot.id, {})[call] = batch.monotonic_sec
        if not slot.is_running and type(slot.state) is not Held:
            self.tell_watchers(batch, slot)

    def tell_watchers(self, batch: Batch, slot: Slot) -> None:
        """It has ended, or is parked."""
        for call in self._watchers.pop(slot.id, ()):
            if type(state := slot.state) is Ended:
                batch.tell(call.client, Answer(call.number, state.outcome.output, state.outcome.failure))
            elif (parking := slot.parking) is not None:
                error_type = "NondeterminismError" if parking.kind == "changed_code" else "Parked"
                batch.tell(call.client, Answer(call.number, failure=Failure(error_type, parking.reason)))

    def forget_silent_watchers(self, monotonic_sec: float) -> None:
        """A client that still waits keeps asking."""
        since = monotonic_sec - _WATCH_SEC
        for run_id, watchers in list(self._watchers.items()):
            self._watchers[run_id] = {call: asked_at for call, asked_at in watchers.items() if asked_at > since}
            if not self._watchers[run_id]:
                del self._watchers[run_id]

    def await_response(self, run_id: str, dedupe_key: str, call: ClientCall) -> None:
        self._requesters.setdefault((run_id, dedupe_key), {})[call] = None
        if len(self._requesters) > _REQUESTS_WAITING:
            del self._requesters[next(iter(self._requesters))]

    def respond(self, batch: Batch, run_id: str, dedupe_key: str, value: Payload, failure: Failure | None) -> None:
        for call in self._requesters.pop((run_id, dedupe_key), ()):
            batch.tell(call.client, Answer(call.number, value, failure))

    def say_it_is_parked(self, batch: Batch, slot: Slot, asker: ReturnAddress) -> None:
        assert slot.parking is not None
        reason = f"the run {slot.id!r} is parked, and will get the request if it is retried: {slot.parking.reason}"
        failure = Failure("EventDeliveryError", reason, code=500)
        if asker.run == slot.id and asker.correlation_id.startswith(ONCE_CORRELATION):
            # Not as a reply, which would be remembered in place of the one that may yet come.
            self.respond(batch, slot.id, asker.correlation_id.removeprefix(ONCE_CORRELATION), NULL, failure)
        else:
            batch.refuse_request(asker, failure)
