"""The `kafka` and `rabbit` sources of triggers."""

from collections.abc import Sequence

from callboard.spec.program.brokers import LONGEST_AMQP_NAME, BrokerSource, KafkaTopic, RabbitQueue
from callboard.spec.program.triggers import Trigger
from callboard.spec.wfspec import header_models
from callboard.spec.wfspec.reader import Reader


def compile_broker(reader: Reader, trigger: header_models.EventTrigger) -> BrokerSource | None:
    written = trigger.kafka or trigger.rabbit
    if written is None:
        return None
    for key, value in written.raw.items():
        if "{{" in str(value):
            reader.report((*written.at, key), f"a trigger's {key!r} is literal")
            return None
    if isinstance(written, header_models.RabbitSource):
        if len(written.queue.encode(errors="replace")) > LONGEST_AMQP_NAME:
            reader.report((*written.at, "queue"), f"a queue's name has at most {LONGEST_AMQP_NAME} bytes")
        return RabbitQueue(url_secret_key=written.url_secret_key, queue=written.queue)
    if type(trigger.start_from) is int:
        hint = "each partition has its own; write new, all, or a time"
        reader.report((*trigger.at, "start_from"), "a Kafka topic cannot start from an offset", hint)
    try:
        return KafkaTopic(**{field: getattr(written, field) for field in KafkaTopic.__struct_fields__})
    except ValueError as error:
        reader.report(written.at, str(error))
        return None


def check_shared_topics(
    reader: Reader, triggers: Sequence[Trigger], written: Sequence[header_models.EventTrigger]
) -> None:
    """A workflow reads a topic once, for all of its triggers."""
    first: dict[str, Trigger] = {}
    for trigger, source in zip(triggers, written, strict=True):
        if isinstance(trigger.broker, KafkaTopic):
            earlier = first.setdefault(trigger.broker.topic, trigger)
            if (earlier.broker, earlier.start_from) != (trigger.broker, trigger.start_from):
                message = f"an earlier trigger reads {trigger.broker.topic!r} with other settings or another start"
                reader.report((*source.at, "kafka"), message, "make them the same, or move one to another workflow")
