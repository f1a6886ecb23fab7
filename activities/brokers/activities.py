"""`kafka.publish` and `rabbit.publish`."""

from functools import partial
from typing import Any

from callboard.activities.brokers.access import kafka_settings
from callboard.activities.brokers.inputs import KAFKA_PUBLISH, RABBIT_PUBLISH, KafkaRecord, RabbitMessage
from callboard.activities.common.declaring import REPEATABLE, checking_input, declare, needing_extra
from callboard.activities.secrets.access import reveal
from callboard.spec.program.activities import ActivityContext


async def _to_kafka(record: KafkaRecord, context: ActivityContext) -> dict[str, Any]:
    await needing_extra("kafka", "callboard.activities.brokers.kafka")
    from callboard.activities.brokers.kafka import open_producers

    settings = await kafka_settings(record, partial(reveal, context))
    with checking_input(KAFKA_PUBLISH):
        return await (await context.shared(open_producers)).publish(settings, record, context.key)


async def _to_rabbit(message: RabbitMessage, context: ActivityContext) -> dict[str, Any]:
    await needing_extra("rabbit", "callboard.activities.brokers.rabbit")
    from callboard.activities.brokers.rabbit import open_publishers

    url = (await reveal(context, message.url_secret_key)).strip()
    with checking_input(RABBIT_PUBLISH):
        return await (await context.shared(open_publishers)).publish(url, message, context.key)


ACTIVITIES = (
    declare(KAFKA_PUBLISH, KafkaRecord, lambda _: REPEATABLE, _to_kafka),
    declare(RABBIT_PUBLISH, RabbitMessage, lambda _: REPEATABLE, _to_rabbit),
)
