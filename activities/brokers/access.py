"""From what a task or a trigger says of a broker to the settings of a connection: secrets read, and hosts checked."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from callboard.activities.common import addresses
from callboard.activities.common.declaring import needing_extra
from callboard.activities.secrets.store import SecretStore
from callboard.bus.brokers.feed import BrokerFeed
from callboard.spec.program.brokers import BrokerSource, KafkaCluster, KafkaTopic

ReadSecret = Callable[[str], Awaitable[str]]

_AMQP_PORTS = {"amqp": 5672, "amqps": 5671}


async def kafka_settings(cluster: KafkaCluster, read_secret: ReadSecret) -> dict[str, Any]:
    """In librdkafka's words."""
    protocol = "ssl" if cluster.uses_tls else "plaintext"
    settings: dict[str, Any] = {"bootstrap.servers": cluster.servers.replace(" ", ""), "security.protocol": protocol}
    if cluster.password_secret_key is not None:
        settings |= {
            "security.protocol": f"sasl_{protocol}",
            "sasl.mechanism": cluster.mechanism or "PLAIN",
            "sasl.username": cluster.username,
            "sasl.password": (await read_secret(cluster.password_secret_key)).rstrip("\r\n"),
        }
    if cluster.ca_secret_key is not None:
        settings["ssl.ca.pem"] = await read_secret(cluster.ca_secret_key)
    if cluster.certificate_secret_key is not None:
        settings["ssl.certificate.pem"] = settings["ssl.key.pem"] = await read_secret(cluster.certificate_secret_key)
    return settings


async def check_servers(cluster: KafkaCluster) -> None:
    """Raises the refusal of one. A name that is unknown is left to the library, since the others may do."""
    for host, port in cluster.addresses():
        try:
            await addresses.reachable(host, port)
        except OSError:
            continue


async def check_url(url: str) -> None:
    """Raises ValueError, which does not quote it, or the refusal of its host."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or _AMQP_PORTS[parts.scheme]
    except (ValueError, KeyError):
        host = None
    if not host or parts.scheme not in _AMQP_PORTS:
        raise ValueError("the secret must be a URL, such as amqps://user:password@host/vhost")
    await addresses.reachable(host, port)


async def read_broker(secrets: SecretStore, source: BrokerSource, feed: BrokerFeed) -> None:
    """For a trigger. Each connection reads the secrets anew, so one that is replaced needs no deployment."""

    async def read_secret(name: str) -> str:
        from callboard.activities.secrets.masks import log_masks

        log_masks().add(secret := await secrets.read(name))
        return secret

    if isinstance(source, KafkaTopic):
        await needing_extra("kafka", "callboard.bus.brokers.kafka")
        from callboard.bus.brokers.kafka import read_topic

        await check_servers(source)
        await read_topic(feed, await kafka_settings(source, read_secret), source.topic)
    else:
        await needing_extra("rabbit", "callboard.bus.brokers.rabbit")
        from callboard.bus.brokers.rabbit import read_queue

        await check_url(url := (await read_secret(source.url_secret_key)).strip())
        await read_queue(feed, url, source.queue)
