"""Makes sure that a store fits its account before any of it is made, and reserves its bytes where that is required."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct, field

from callboard.bus.broker import Keyspace
from callboard.bus.nats.account import Allowance, Usage, allowance_in
from callboard.bus.nats.jetstream_api import Declined, JetStreamApi, Reply, StreamInfo
from callboard.bus.nats.quotas import MIB, Existing, Need, Quota, needs_of
from callboard.bus.nats.streams import config_of, keyspace_stream, patiently, set_up
from callboard.spec.errors import Refused

_TOTALS_TO_TRY = (128 * MIB, 512 * MIB, 2048 * MIB, 8192 * MIB)


class _Size(Struct):
    bytes: int = 0


class _Listed(Struct):
    config: dict[str, Any]
    state: _Size = field(default_factory=_Size)


class _Listing(Reply):
    total: int = 0
    streams: list[_Listed] | None = None
    missing: list[str] | None = None


async def reserve(api: JetStreamApi, partitions: int, replicas: int) -> None:
    """Raises `Refused`. If the account requires `max_bytes`, it makes the missing streams, and changes no other."""
    quota = await patiently(api, "read the account's limits", partial(read_quota, api, partitions, replicas))
    if quota is None:
        return
    if misfit := quota.misfit(partitions):
        raise Refused(f"{misfit.detail}; {misfit.advice}")
    if not quota.allowance.limits.max_bytes_required:
        return
    missing = quota.missing(partitions)
    sizes = quota.sizes(missing, quota.bytes_to_share or 0)
    for need in missing:  # One by one: a cluster checks each against the reservations that it has finished.
        await set_up(api, need.stream, quota.allowance.replicas, max_bytes=sizes[need.stream.name])
    if quota.free_bytes is None:
        await patiently(api, "reserve the store's bytes", partial(_grow, api, quota, missing))


async def read_quota(api: JetStreamApi, partitions: int, replicas: int) -> Quota | None:
    """For the replicas that the store has, if that is more. None if no limit bears on the making of streams."""
    # Before the streams, so that those which another node makes meanwhile are not taken for somebody else's.
    usage = await api.call("INFO", {}, Usage)
    if not (usage.tiers or usage.limits.max_streams > 0 or usage.limits.max_bytes_required):
        return None
    prefix = api.connection.address.prefix
    names = [need.stream.name for need in needs_of(prefix, partitions, replicas)]
    configs = await asyncio.gather(*(config_of(api, name) for name in names))
    existing = {config["name"]: Existing(config["num_replicas"], config["max_bytes"]) for config in configs if config}
    if meta := existing.get(keyspace_stream(prefix, Keyspace.META).name):
        replicas = max(replicas, meta.replicas)
    allowance, free_bytes = allowance_in(usage, replicas, api.connection.client.server_version), None
    is_complete = len(existing) == len(names) and all(own.replicas >= replicas for own in existing.values())
    if allowance.limits.max_bytes_required and allowance.max_bytes is not None and not is_complete:
        others = [stream for stream in await _all_streams(api) if stream.config["name"] not in names]
        free_bytes = _left_by(others, allowance, allowance.max_bytes)
    return Quota(prefix, allowance, existing, free_bytes)


async def _all_streams(api: JetStreamApi) -> list[_Listed]:
    streams: list[_Listed] = []
    offset = 0
    while True:
        page = await api.call("STREAM.LIST", {"offset": offset}, _Listing)
        streams += page.streams or ()
        count = len(page.streams or ()) + len(page.missing or ())
        offset += count
        if not count or offset >= page.total:
            return streams


def _left_by(others: Iterable[_Listed], allowance: Allowance, max_bytes: int) -> int:
    """The account's own figure for what is reserved leaves replicas out, though its check counts them."""
    reserved = used = 0
    for stream in others:
        replicas = stream.config["num_replicas"]
        if stream.config["storage"] == "file" and (not allowance.is_tier or replicas == allowance.replicas):
            reserved += max(stream.config["max_bytes"], stream.state.bytes) * replicas
            used += stream.state.bytes * replicas
    copies, total = allowance.replicas, allowance.limits.max_storage
    left = max_bytes - used // copies
    return left if total < 0 else min(left, ((total * copies if allowance.is_tier else total) - reserved) // copies)


async def _grow(api: JetStreamApi, quota: Quota, new: list[Need]) -> None:
    """With no total in the account, the server's own limit decides, and only its refusal tells where that lies."""
    with suppress(Declined):
        for total_bytes in _TOTALS_TO_TRY:
            for name, size in quota.sizes(new, total_bytes).items():
                config = (await api.call(f"STREAM.INFO.{name}", {}, StreamInfo)).config
                if 0 < config["max_bytes"] < size:
                    await api.call(f"STREAM.UPDATE.{name}", config | {"max_bytes": size}, Reply)
