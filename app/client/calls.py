"""What the client's calls share: checking what goes out, and reading what comes back."""

import asyncio
from collections.abc import Mapping
from typing import Any

from msgspec import ValidationError

from callboard.actors.behaviours.messages import printable
from callboard.actors.behaviours.quotas import is_priority
from callboard.actors.runtime.link.run_finder import catch_up
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.mail import Answer, Flush
from callboard.spec.errors import AlreadyStarted, NoSuchRun, QueueFull, Refused, WorkflowError
from callboard.spec.limits import RUN_ID_LENGTH
from callboard.spec.program.labels import Labels, with_labels
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload
from callboard.spec.values.python_values import inward, outward

_REFUSALS = {"AlreadyStarted": AlreadyStarted, "NoSuchRun": NoSuchRun, "QueueFull": QueueFull}


def payload_of(what: str, value: Any) -> Payload:
    try:
        return codec.to_payload(value)
    except WorkflowError as error:
        if error.error_type != "TypeError":
            raise Refused(f"{what}: {error}") from None
    try:
        return codec.to_payload(outward(value))  # Structs, models and the like cross as JSON.
    except ValueError as error:
        raise Refused(f"{what} {error}") from None
    except WorkflowError as error:
        raise Refused(f"{what}: {error}") from None


def read_as(returns: Any, what: str, payload: Payload, decode: codec.Decode = codec.decode) -> Any:
    """A value of that type or, for Any, what `decode` gives."""
    if returns is Any:
        return decode(payload)
    try:
        return inward(codec.decode_to_pass_on(payload), returns)
    except ValidationError as error:
        raise WorkflowError(f"{what} does not fit: {error}", "ValidationError") from None


def checked_text(what: str, text: object) -> str:
    if not isinstance(text, str) or not text or (not text.isascii() and printable(text) != text):
        raise Refused(f"{what} must be text and not empty, not {text!r}")
    return text


def checked_id(run_id: object) -> str:
    if len(text := checked_text("a run's id", run_id)) > RUN_ID_LENGTH.value:
        raise Refused(RUN_ID_LENGTH.exceeded_by("the run's id"))
    return text


def checked_labels(given: object) -> Labels:
    if not isinstance(given, Mapping):
        raise Refused(f"labels must be a mapping of names to texts, not {given!r}")
    try:
        return with_labels({}, given)
    except WorkflowError as error:
        raise Refused(error.error_message) from None


def checked_priority(priority: object) -> int:
    if not is_priority(priority):
        raise Refused(f"a priority must be a whole number of up to 18 digits, not {priority!r}")
    return priority


def value_of(answer: Answer) -> Payload:
    failure = answer.failure
    if failure is None:
        return answer.value
    if answer.refused and failure.error_type != "EventDeliveryError":
        raise _REFUSALS.get(failure.error_type, Refused)(failure.message)
    error = failure.error().typed()
    if failure.code:
        error.error_detail = {"code": failure.code}
    raise error


async def flush(session: Session) -> None:
    """Bring the stored index and dead letters up to date."""
    partitions = range(len(session.mail_senders))
    await catch_up(session)
    await asyncio.gather(*(session.call_partition(partition, Flush()) for partition in partitions))
