"""What a NATS account may store and what it uses, as `$JS.API.INFO` reports them."""

from msgspec import Struct, field

from callboard.bus.nats.jetstream_api import JetStreamApi, Reply
from callboard.spec.errors import Refused

ACCOUNT_STATISTICS = "$SYS.REQ.ACCOUNT.PING.STATZ", b'{"include_unused":true}'
"""A subject and a request that any account may send. Every server answers, with its name, version and time."""

_STREAM_LIMIT_IS_PER_STREAM = (2, 12, 5)
"""Earlier servers hold all of an account's streams together to `storage_max_stream_bytes`."""


class Limits(Struct):
    """Negative for no limit. For all but `max_storage`, so is 0."""

    max_storage: int = -1
    max_streams: int = -1
    storage_max_stream_bytes: int = -1
    max_bytes_required: bool = False


class Usage(Reply):
    """Of a whole account, or of one of its tiers. An account with tiers has no limits of its own."""

    storage: int = 0
    """Of all copies together."""
    streams: int = 0
    limits: Limits = field(default_factory=Limits)
    tiers: "dict[str, Usage]" = {}


class Allowance(Struct, frozen=True):
    """An account as streams with some number of replicas find it. Bytes are those of one copy, as `max_bytes` is."""

    limits: Limits
    replicas: int
    is_tier: bool
    """A tier's limit is on one copy of each stream. Any other is on all copies together."""
    streams: int
    used_bytes: int
    max_bytes: int | None
    """None if the account has no total. A server's own limit still holds then, and is not shown to clients."""


def allowance_in(usage: Usage, replicas: int, version: tuple[int, int, int]) -> Allowance:
    """Raises `Refused` if the account has tiers, and none for that many replicas."""
    figures = usage.tiers.get(f"R{replicas}") if usage.tiers else usage
    if figures is None:
        tiers = ", ".join(sorted(usage.tiers))
        raise Refused(f"the NATS account has no tier for --replicas {replicas}; its tiers are {tiers}")
    is_tier, total, each = figures is not usage, figures.limits.max_storage, figures.limits.storage_max_stream_bytes
    if each > 0 and version < _STREAM_LIMIT_IS_PER_STREAM:
        total = each if total < 0 else min(total, each)
    max_bytes = None if total < 0 else total if is_tier else total // replicas
    return Allowance(figures.limits, replicas, is_tier, figures.streams, figures.storage // replicas, max_bytes)


async def read_allowance(api: JetStreamApi, replicas: int) -> Allowance:
    """Raises `NoAnswer` like any other request."""
    return allowance_in(await api.call("INFO", {}, Usage), replicas, api.connection.client.server_version)
