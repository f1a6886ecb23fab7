"""Kafka topics and RabbitMQ queues, as triggers and activities name them."""

import re
from typing import Literal

from msgspec import Struct

Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]

KAFKA_TOPIC = r"^(?!\.\.?$)[A-Za-z0-9._-]{1,249}$"
LONGEST_AMQP_NAME = 255
"""In bytes."""

_KAFKA_PORT = 9092
_SERVER = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+))(?::([0-9]{1,5}))?")


class KafkaCluster(Struct, frozen=True, kw_only=True):
    servers: str
    tls: bool | None = None
    username: str | None = None
    password_secret_key: str | None = None
    mechanism: Mechanism | None = None
    ca_secret_key: str | None = None
    certificate_secret_key: str | None = None

    def __post_init__(self) -> None:
        self.addresses()
        if (self.username is None) != (self.password_secret_key is None):
            raise ValueError("'username' and 'password_secret_key' go together")
        if self.mechanism is not None and self.username is None:
            raise ValueError("'mechanism' needs a 'username' and a 'password_secret_key'")
        if self.tls is False and (self.ca_secret_key or self.certificate_secret_key):
            raise ValueError("a certificate has no use with 'tls: false'")

    @property
    def uses_tls(self) -> bool:
        """Unless it is turned off, credentials never travel in the clear."""
        if self.tls is None:
            return bool(self.password_secret_key or self.ca_secret_key or self.certificate_secret_key)
        return self.tls

    def addresses(self) -> list[tuple[str, int]]:
        """Raises ValueError, which does not quote them: a password may have been put there."""
        found = [_SERVER.fullmatch(server.strip()) for server in self.servers.split(",")]
        addresses = [(parts[1] or parts[2], int(parts[3] or _KAFKA_PORT)) for parts in found if parts]
        if len(addresses) < len(found) or not all(0 < port < 2**16 for _, port in addresses):
            raise ValueError("'servers' must be host:port, or several of those with commas between them")
        return addresses


class KafkaTopic(KafkaCluster, frozen=True, kw_only=True):
    topic: str

    @property
    def name(self) -> str:
        """Without the servers, which may change while the offsets hold. No JetStream stream has a `/` in its name."""
        return f"kafka/{self.topic}"


class RabbitQueue(Struct, frozen=True, kw_only=True):
    url_secret_key: str
    queue: str

    @property
    def name(self) -> str:
        return f"rabbit/{self.url_secret_key}/{self.queue}"


BrokerSource = KafkaTopic | RabbitQueue
