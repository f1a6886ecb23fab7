"""Where in its stream a trigger begins. That is looked up once, when the trigger is deployed."""

import re
import time
from datetime import datetime

from callboard.bus.broker import Keyspace, NoAnswer
from callboard.bus.outside import Outside
from callboard.spec.errors import InvalidDocument, Problem, Unavailable
from callboard.spec.program.brokers import KafkaTopic
from callboard.spec.program.triggers import Trigger


async def start_of(trigger: Trigger, outside: Outside | None) -> int:
    """The sequence after which a trigger that is deployed now begins. Refuses a stream that it could not follow."""
    if outside is None:
        return 0
    if trigger.broker is not None:
        return _start_on_a_broker(trigger)
    stream, start_from = trigger.stream or outside.events_stream, trigger.start_from
    try:
        facts = await outside.describe(stream)
        if facts is None:
            raise InvalidDocument([Problem(trigger.position, f"there is no stream {stream!r}", "create it first")])
        if facts.removes_when_read:
            message = f"the stream {stream!r} is a work queue or keeps messages only while there is interest"
            hint = "source it into a stream with limits retention, and read that"
            raise InvalidDocument([Problem(trigger.position, message, hint)])
        if trigger.stream is not None and _is_our_own(stream, outside):
            raise InvalidDocument([Problem(trigger.position, f"the stream {stream!r} is Callboard's own")])
        if isinstance(start_from, datetime):
            return await outside.sequence_before(stream, max(0, round(start_from.timestamp() * 1e6)))
    except NoAnswer as cause:
        raise Unavailable(f"cannot look at the stream {stream!r}: {cause}") from None
    return start_from - 1 if isinstance(start_from, int) else 0 if start_from == "all" else facts.last_sequence


def _start_on_a_broker(trigger: Trigger) -> int:
    """Whoever deploys may have neither the broker's credentials nor a way to it, so the node looks the offsets up."""
    if not isinstance(trigger.broker, KafkaTopic) or trigger.start_from == "all":
        return 0
    start_sec = trigger.start_from.timestamp() if isinstance(trigger.start_from, datetime) else time.time()
    return max(0, round(start_sec * 1e6))


def _is_our_own(stream: str, outside: Outside) -> bool:
    keyspaces = (rf"{keyspace.value}_\d+" if keyspace.is_split else keyspace.value for keyspace in Keyspace)
    return bool(re.fullmatch(f"(KV_|OBJ_)?{re.escape(outside.prefix)}_(events|objects|{'|'.join(keyspaces)})", stream))
