"""What a run can be told. These are stored: tags never change, and a new field goes last and has a default.

A new field of one that is sent changes the digests of effects, so `runtime/run/digests.py` has to know of it.

Times are microseconds since the Unix epoch.
"""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, Literal, final

from msgspec import Struct

from callboard.spec.errors import Origin, PermanentError, WorkflowError
from callboard.spec.program.labels import Labels
from callboard.spec.program.refs import Ref
from callboard.spec.values import codec
from callboard.spec.values.codec import EMPTY_MAPPING, NULL, Payload
from callboard.spec.values.moments import as_datetime

DEFAULT_TOPIC = "default"
REPLY_TOPIC = "moco.reply"
CLIENT_CORRELATION = "client:"
"""Starts the correlation id of a request made from outside any run."""
RESENT_KEY = "dead-letter:"
"""Starts the dedupe key of a dead letter that is sent again."""

_SUMMARY_LENGTH = 300


@lru_cache(maxsize=16)
def _second(seconds: int) -> str:
    return as_datetime(seconds * 10**6).isoformat(timespec="seconds").removesuffix("+00:00")


def _timestamp(time_us: int) -> str:
    """As `isoformat` gives it, in a fifth of the time: events that come together share their second."""
    seconds, fraction = divmod(time_us, 10**6)
    return f"{_second(seconds)}.{fraction:06}+00:00" if fraction else f"{_second(seconds)}+00:00"


class Fact(Struct, frozen=True, array_like=True, gc=False):
    """The settings of everything immutable that is stored. Values inside are encoded, so there are no cycles."""


class Address(Fact, frozen=True, cache_hash=True):
    """One attempt of one operation of one incarnation of a run: where an answer goes."""

    run: str
    incarnation: bytes
    operation: int
    attempt: int


class ProgramRef(Fact, frozen=True, tag="program", cache_hash=True):
    digest: str
    """Of a published definition. With `texts`, of the one whose package they count as part of."""
    place: str = ""
    texts: tuple[str, ...] = ()


class Failure(Fact, frozen=True, tag="failure"):
    error_type: str
    message: str
    detail: Payload = NULL
    origin: Origin | None = None
    permanent: bool = False
    code: int = 0
    """For a requester outside: 404, 429 and the like."""

    @classmethod
    def of(cls, error: WorkflowError) -> "Failure":
        try:
            detail = codec.to_payload(error.error_detail)
        except WorkflowError:
            detail = NULL
        permanent = isinstance(error, PermanentError)
        return cls(printable(error.error_type), printable(error.error_message), detail, error.origin, permanent)

    def __str__(self) -> str:
        return f"{self.error_type}: {self.message}" if self.message else self.error_type

    @property
    def summary(self) -> str:
        """Short enough for a line of a log or of a status."""
        text = str(self)
        return text if len(text) <= _SUMMARY_LENGTH else f"{text[:_SUMMARY_LENGTH]}..."

    def error(self) -> WorkflowError:
        error = WorkflowError(self.message, self.error_type, error_detail=codec.decode(self.detail))
        error.origin = self.origin
        return error


def printable(text: object) -> str:
    """Text that can be encoded: Python allows lone surrogates in a string, and MessagePack does not."""
    if type(text) is str and text.isascii():
        return text
    return str(text).encode(errors="backslashreplace").decode()


class Asker(Fact, frozen=True):
    """Somebody outside any run who waits for the reply to an event."""

    reply_to: str
    """The run that it asked, whose partition knows where it is."""
    correlation_id: str
    is_input: bool = False
    """The event is what a trigger started the run for, so nothing is amiss if no task takes it."""
    started_the_run: bool = False
    """If the run never replies, its output is the response."""


class Event(Fact, frozen=True):
    topic: str
    event_type: str | None
    data: Payload
    metadata: Payload
    event_id: str
    source: str | None
    sent_at_us: int
    dedupe_key: str | None = None
    """Present if the sender chose the id. A run takes one event for each key."""
    asker: Asker | None = None
    params: dict[str, str] | None = None
    """The parts of its subject that its trigger names."""

    @property
    def is_resent(self) -> bool:
        """If so, wherever another event would just be passed over, this one becomes a dead letter again."""
        return self.dedupe_key is not None and self.dedupe_key.startswith(RESENT_KEY)

    def as_mapping(self, decode: Callable[[Payload], Any] = codec.decode) -> dict[str, Any]:
        """A fresh copy, as workflows see it."""
        mapping = {
            "topic": self.topic,
            "event_type": self.event_type,
            "data": decode(self.data),
            "metadata": codec.decode(self.metadata),
            "event_id": self.event_id,
            "source": self.source,
            "timestamp": _timestamp(self.sent_at_us),
        }
        if self.params is not None:
            mapping["params"] = self.params.copy()
        return mapping


class Lineage(Fact, frozen=True):
    """What a run inherits from the runs above it."""

    trace_id: str
    callers: tuple[str, ...] = ()
    info: Payload = EMPTY_MAPPING
    """Entries of `__sys_info__`, such as `debug_mode`."""
    labels: Labels = {}
    """Those that it starts with."""


QueryAnswer = Payload | Failure


def no_such_query(name: str, known: Collection[str]) -> Failure:
    others = f"it answers {', '.join(map(repr, known))}" if known else "a Python workflow offers one with ctx.on_query"
    return Failure("NoSuchQuery", printable(f"the run has no query {name!r}; {others}"), code=404)


class Outcome(Fact, frozen=True):
    state: Literal["completed", "failed", "cancelled", "terminated"]
    output: Payload = NULL
    failure: Failure | None = None
    answers: dict[str, QueryAnswer] | None = None
    """What its queries gave at its end."""

    def answer(self, query: str) -> QueryAnswer:
        answers = self.answers or {}
        return answers[query] if query in answers else no_such_query(query, answers)

    @property
    def reason(self) -> str | None:
        return None if self.failure is None else str(self.failure)


CANCELLED = Outcome("cancelled", failure=Failure("Cancelled", "the run was cancelled"))


class Start(Fact, frozen=True, tag="start"):
    program: ProgramRef
    input: Payload
    lineage: Lineage
    events: tuple[Event, ...] = ()
    parent: Address | None = None
    """Told when the run ends, and entitled to cancel it."""
    parent_waits: bool = False
    incarnation: bytes = b""
    """Random, and given by the partition. It tells runs of one id apart, and seeds the run's own ids."""


@final
class Deliver(Fact, frozen=True, tag="deliver"):
    event: Event
    is_request: bool = False
    """Its sender hears back only if it is refused: the reply is the answer."""


class Reply(Fact, frozen=True, tag="reply"):
    correlation_id: str
    event: Event
    failure: Failure | None = None
    """For a requester outside, if the reply is an error. For any requester, if it is a refusal."""

    @property
    def is_refusal(self) -> bool:
        """It is the engine's word that no reply is coming for now. If nobody waits for it, nothing is lost."""
        return self.failure is not None and self.failure.error_type == "EventDeliveryError"


@final
class Settled(Fact, frozen=True, tag="settled"):
    """An attempt of an activity or child has ended, or mail was accepted or refused."""

    incarnation: bytes
    operation: int
    attempt: int
    value: Payload = NULL
    failure: Failure | None = None


class Wake(Fact, frozen=True, tag="wake"):
    until_us: int


class Continue(Fact, frozen=True, tag="continue"):
    """Another turn for a run that used up its last one."""


class Recovered(Fact, frozen=True, tag="recovered"):
    """The partition has a new owner, or the run was parked: attempts in flight that are not listed are lost."""

    alive: tuple[Address, ...] = ()


class Cancel(Fact, frozen=True, tag="cancel"):
    by: Address | None = None
    """Applies only if this is the run's parent. None for an operator."""
    may_resume: bool = False
    """The parent may yet be retried, and would then want the run to go on from where it is."""
    still_waits: bool = False
    """Whether the parent wants to hear how it ends."""


class Terminate(Fact, frozen=True, tag="terminate"):
    reason: str
    even_if_failed: bool = False

    @property
    def outcome(self) -> Outcome:
        return Outcome("terminated", failure=Failure("Terminated", self.reason))


class Retry(Fact, frozen=True, tag="retry"):
    """Go on from the task that failed."""

    by: Address | None = None
    """As for Cancel."""


class Pause(Fact, frozen=True, tag="pause"):
    """A run's partition sees to this and the next. The run itself is not told."""


class Resume(Fact, frozen=True, tag="resume"):
    pass


class Upgrade(Fact, frozen=True, tag="upgrade"):
    program: ProgramRef
    states: dict[str, str] = {}
    """Old names of a machine's states, and their new ones."""


class Quota(Fact, frozen=True):
    """One limit, for one of its keys."""

    gate: str
    """The id of the run that keeps its queue."""
    kind: Literal["trigger", "workflow", "rate", "concurrency"]
    name: str
    """Of the workflow or the activity."""
    key: str | None
    """Shortened, for people."""
    running: int | None = None
    per_sec: float | None = None
    max_queued: int | None = None


class Ticket(Fact, frozen=True):
    """The place of a start, a retry or an attempt in a gate's queue."""

    token: bytes
    run: str
    running: int | None
    per_sec: float | None
    priority: int
    since_us: int
    attempt: Address | None = None


class Join(Fact, frozen=True, tag="join"):
    """To a gate. It is harmless to repeat."""

    ticket: Ticket
    quota: Quota
    room: int | None
    """It is turned away if that many wait."""
    client_call: tuple[str, int] | None = None
    """One that waits to hear whether the queue had room."""


class Begun(Fact, frozen=True, tag="begun"):
    """To a gate with a rate: what it let through has really started."""

    token: bytes


class Leave(Fact, frozen=True, tag="leave"):
    """To a gate: the ticket is given up, whether it waits or has had its turn."""

    token: bytes


class Verdict(Fact, frozen=True, tag="verdict"):
    """From a gate, to the partition of the ticket's run."""

    token: bytes
    gate: str
    answer: Literal["go", "wait", "full"]
    attempt: Address | None = None
    client_call: tuple[str, int] | None = None


class Booking(Fact, frozen=True):
    """The limits of a run or an attempt. It passes their gates in order, so no two can wait for each other."""

    quotas: tuple[Quota, ...]
    token: bytes
    """New each time that it queues, which tells a stale verdict."""
    priority: int
    since_us: int
    passed: int = 0
    ref: Ref | None = None
    """Of a start: what to look up again when its turn comes."""

    @property
    def next_quota(self) -> Quota | None:
        return self.quotas[self.passed] if self.passed < len(self.quotas) else None

    def awaits(self, verdict: Verdict) -> bool:
        return verdict.token == self.token and (quota := self.next_quota) is not None and quota.gate == verdict.gate


TicketNews = Join | Begun | Leave
Message = (
    Start | Deliver | Reply | Settled | Wake | Continue | Recovered | Cancel | Terminate | Retry | Upgrade | TicketNews
)
