"""The shape of a wfspec document's header: its triggers, schedules, limits and tool."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from callboard.spec.program.brokers import KAFKA_TOPIC, Mechanism
from callboard.spec.program.schedules import Overlap
from callboard.spec.program.tools import SideEffects
from callboard.spec.wfspec.field_types import (
    Condition,
    Description,
    LiteralPositiveSeconds,
    LiteralSeconds,
    Mapping,
    PositiveCount,
    RetryPolicy,
    Topic,
    about,
    expected,
)
from callboard.spec.wfspec.shape import Model

Version = Annotated[str, expected("a version of the form 2.x.y, such as 2.0.0", pattern=r"^2\.[0-9]+\.[0-9]+$")]
WorkflowName = Annotated[
    str,
    expected(
        "a name of a-z, 0-9, '.', '_' and '-' that starts with a letter or digit", pattern="^[a-z0-9][a-z0-9._-]*$"
    ),
]


class StartLimit(Model):
    some_of = ("running", "per_sec")

    key: Annotated[Any, about("Starts with the same key share the limit. Without it, all do.")] = None
    running: Annotated[PositiveCount | None, about("How many runs of one key may be running.")] = None
    per_sec: Annotated[
        Annotated[float, expected("a number above 0", gt=0)] | None, about("How many of one key may start a second.")
    ] = None
    max_queued: Annotated[PositiveCount | None, about("How many of one key may wait. More are turned away.")] = None


class Batching(Model):
    some_of = ("quiet_sec", "max_wait_sec")

    key: Annotated[Any, about("Events with the same key go together. Without it, all of the trigger's do.")] = None
    quiet_sec: Annotated[
        LiteralPositiveSeconds | None, about("Start the run when no event has come for this long.")
    ] = None
    max_wait_sec: Annotated[
        LiteralPositiveSeconds | None, about("Start it at the latest this long after the first event.")
    ] = None
    max_events: Annotated[PositiveCount | None, about("Start it at once with this many; 1,000 if left out.")] = None


class Renaming(Model):
    topic: Topic = None
    event_type: Annotated[str | None, about("A CloudEvent's type, or else the subject, if left out.")] = None


_HeaderName = Annotated[str, expected("the name of an HTTP header", pattern=r"^[A-Za-z0-9_-]+$")]


class Webhook(Model):
    example = "{name: payments, verify: stripe, secret_key: STRIPE_HOOK}"

    name: Annotated[
        Annotated[str, expected("a name of letters, digits, '_' and '-'", pattern=r"^[A-Za-z0-9_-]{1,100}$")],
        about("The provider calls POST /hooks/<name>."),
    ]
    verify: Annotated[Literal["stripe", "github", "slack", "standard", "hmac"], about("How deliveries are signed.")]
    secret_key: Annotated[Annotated[str, Meta(min_length=1)], about("The name of the secret that signs them.")]
    header: Annotated[_HeaderName | None, about("For hmac: holds the signature; X-Signature if left out.")] = None
    id_header: Annotated[_HeaderName | None, about("For hmac: holds the id; Idempotency-Key if left out.")] = None


_Named = Annotated[str, Meta(min_length=1)]


class KafkaSource(Model):
    example = "{servers: 'broker:9092', topic: orders}"

    servers: Annotated[str, about("The host:port of one broker, or of several with commas between them.")]
    topic: Annotated[
        Annotated[str, expected("a name of letters, digits, '.', '_' and '-'", pattern=KAFKA_TOPIC)],
        about("All of its partitions are read."),
    ]
    tls: Annotated[bool | None, about("On by default if there is a password or a certificate.")] = None
    username: Annotated[_Named | None, about("For SASL.")] = None
    password_secret_key: Annotated[_Named | None, about("The name of the secret that holds the password.")] = None
    mechanism: Annotated[Mechanism | None, about("For SASL; PLAIN if left out.")] = None
    ca_secret_key: Annotated[_Named | None, about("A secret with the authority to trust, as PEM.")] = None
    certificate_secret_key: Annotated[_Named | None, about("A secret with a client certificate and its key.")] = None


class RabbitSource(Model):
    example = "{url_secret_key: MQ, queue: jobs}"

    url_secret_key: Annotated[_Named, about("The name of the secret that holds the amqp:// or amqps:// URL.")]
    queue: Annotated[_Named, about("It must exist, and have no other consumer.")]


class EventTrigger(Model):
    one_of = ("topic", "stream", "webhook", "kafka", "rabbit")

    topic: Annotated[str | None, about("Take the events published on callboard.events.<topic>.")] = None
    event_type: Annotated[str | None, about("Only those of this type.")] = None
    stream: Annotated[str | None, about("Take the messages of a JetStream stream of your own.")] = None
    webhook: Annotated[Webhook | None, about("Take the signed calls of another service.")] = None
    kafka: Annotated[KafkaSource | None, about("Take the records of a Kafka topic.")] = None
    rabbit: Annotated[RabbitSource | None, about("Take the messages of a RabbitMQ queue.")] = None
    subject: Annotated[str | None, about("Only those on this subject, which may have wildcards and {named} parts.")] = (
        None
    )
    start_from: Annotated[Any, about("new (the default), all, a sequence number or a time.")] = None
    as_: Annotated[Renaming | None, about("The topic and type that the stream's messages get.")] = None
    match_expression: Annotated[Condition, about("Only events for which this holds.")] = None
    action: Annotated[Literal["start", "deliver", "start_or_deliver"], about("What to do with the event.")] = "start"
    workflow_id: Annotated[str | None, about("The run to start or deliver to.")] = None
    input: Annotated[Mapping | None, about("By default, the keys of the data that are declared as input.")] = None
    hold_sec: Annotated[
        LiteralSeconds | None,
        about("How long an event waits for its run to exist; 60 if left out."),
    ] = None
    limit: Annotated[StartLimit | None, about("Queue starts for each key.")] = None
    priority: Annotated[int | str | None, about("A whole number. The higher goes first in its queue.")] = None
    batch: Annotated[Batching | None, about("Start one run for a burst, with the input `{events: [...]}`.")] = None
    labels: Annotated[
        dict[str, Any] | None, about("For the run that it starts: texts, or expressions over `event`.")
    ] = None


ScheduleKey = Annotated[str, expected("a name of a-z, 0-9, '_' and '-'", pattern="^[a-z0-9_-]+$")]


class Schedule(Model):
    one_of = ("cron", "every_sec")

    cron: Annotated[
        Annotated[list[str], Meta(min_length=1)] | None, about("Fire when any of these five-field expressions matches.")
    ] = None
    every_sec: Annotated[PositiveCount | None, about("Fire at the multiples of this since the Unix epoch.")] = None
    timezone: Annotated[str | None, about("An IANA name, for `cron`; UTC if left out.")] = None
    jitter_sec: Annotated[LiteralSeconds | None, about("Each fire is late by a random time up to this.")] = None
    overlap: Annotated[Overlap, about("What a fire does while the last run is still going.")] = "skip"
    catchup_window_sec: Annotated[
        LiteralSeconds | None, about("How late a missed fire may still run; 300 if left out.")
    ] = None
    paused: Annotated[bool, about("Start paused.")] = False
    input: Annotated[dict[str, Any], about("The input of each run, which is not evaluated.")] = {}
    description: Description = None


class Tool(Model):
    is_open = True
    example = "{description: Gives the price of a stay., side_effects: none}"

    name: str | None = None
    title: str | None = None
    description: str | None = None
    side_effects: SideEffects | None = None
    mode: Literal["sync", "async"] = "sync"
    timeout_sec: LiteralPositiveSeconds = 60
    input_schema: dict[str, Any] | None = None


class Metadata(Model):
    is_open = True

    triggers: Annotated[list[EventTrigger], about("Events that start this workflow, or go to its runs.")] = []
    schedules: Annotated[dict[ScheduleKey, Schedule], about("Templates that a schedule can be created from.")] = {}
    labels: Annotated[Any, about("By name, for each run: texts, or expressions over `input`.")] = None
    limit: Annotated[Any, about("As a trigger's, for every start. Its `key` reads `input`.")] = None
    constants: Annotated[Any, about("A mapping of read-only names, which `upgrade` changes.")] = None
    tool: Annotated[Any, about("Offers it to MCP clients: true, or {description, side_effects, ...}.")] = None
    on_cancel: Annotated[str | None, about("A function to run, on the context, when the run is cancelled.")] = None
    on_event_error: Annotated[
        Literal["fail", "dead_letter"], about("What an error in a state machine's handling of an event does.")
    ] = "fail"
    default_activity_retry_policy: Annotated[RetryPolicy | None, about("For each activity in the document.")] = None


class Header(Model):
    example = "{schema_version: 2.0.0, workflow_name: hello}"

    schema_version: Annotated[Version, about("The version of the language.")]
    workflow_name: Annotated[WorkflowName, about("The name that it is started and referred to by.")]
    tags: Annotated[list[str], about("For readers; they have no effect.")] = []
    metadata: Annotated[Metadata | None, about("Triggers, schedules, defaults, and keys of your own.")] = None
