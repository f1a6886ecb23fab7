"""Records from Kafka and RabbitMQ to state machines: how many a second, and that kills lose and repeat none.

    python bench/brokers.py [kafka] [rabbit] [--records N] [--kills N]

The node is `callboard serve` with default settings, so with fsync. RabbitMQ is a real server. Kafka is librdkafka's
mock cluster, which runs in this process. The records are written first, and the time counts from the deployment until
the last has been applied. With kills it includes the restarts.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aio_pika
import uvloop
from scale import FLOWS, KEYS, served, slow_fsync

import callboard

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support.brokers import MockKafka, rabbit_server

WORKFLOW = """
header:
  schema_version: 2.0.0
  workflow_name: tally
  metadata:
    triggers:
      - as: {topic: tally, event_type: add}
        action: start_or_deliver
        workflow_id: 'tally:{{ event["data"]["key"] }}'
        SOURCE
context: {count: 0, misplaced: 0}
main:
  state_machine:
    initial_state: open
    event_source_topic: tally
    states: [{name: open}]
    transitions:
      - trigger:
          event_type: add
          action:
            set: [{misplaced: '{{ misplaced + (event["data"]["place"] != count) }}'}, {count: '{{ count + 1 }}'}]
      - trigger:
          event_type: read
          action: {emit_event: {reply_to: '{{ event }}', data: '{{ [count, misplaced] }}'}}
"""
_CONFIRMS_IN_FLIGHT = 500

Source = tuple[str, dict[str, str]]
"""A trigger's lines, and the secrets that they name."""


def _record(number: int) -> dict[str, int]:
    return {"key": number % KEYS, "place": number // KEYS}


@asynccontextmanager
async def kafka(count: int) -> AsyncIterator[Source]:
    cluster = MockKafka()
    cluster.write("sales", ({"key": str(number % KEYS), "value": _record(number)} for number in range(count)))
    yield f"kafka: {{servers: '{cluster.servers}', topic: sales}}\n        start_from: all", {}


@asynccontextmanager
async def rabbit(count: int) -> AsyncIterator[Source]:
    with rabbit_server("bench") as url:
        async with await aio_pika.connect(url) as connection:
            channel = await connection.channel()
            await channel.declare_queue("sales", durable=True)
            for first in range(0, count, _CONFIRMS_IN_FLIGHT):
                numbers = range(first, min(first + _CONFIRMS_IN_FLIGHT, count))
                messages = (aio_pika.Message(json.dumps(_record(n)).encode(), message_id=str(n)) for n in numbers)
                await asyncio.gather(*(channel.default_exchange.publish(message, "sales") for message in messages))
        yield "rabbit: {url_secret_key: MQ, queue: sales}", {"MQ": url}


async def _until_applied(board: callboard.Board, key: int, wanted: int) -> int:
    """Gives how many that key has had, each of which came in its place."""
    while True:
        try:
            count, misplaced = await board.run(f"tally:{key}").request("read", topic="tally", timeout=120)
        except callboard.NotFound:
            count = misplaced = 0
        assert not misplaced, f"key {key} had {misplaced} of its {count} records out of place"
        if count >= wanted:
            return count
        await asyncio.sleep(0.02)


async def _until_lag(board: callboard.Board, most: int) -> int:
    while (lag := (await board.triggers())[0].lag) is None or lag > most:
        await asyncio.sleep(0.01)
    return lag


async def measure(name: str, count: int, kills: int) -> None:
    each, killed_at = count // KEYS, []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        async with BROKERS[name](each * KEYS) as (lines, secrets):
            (flow := Path(folder, "tally.yaml")).write_text(WORKFLOW.replace("SOURCE", lines))
            for life in range(kills + 1):
                async with served(f"{folder}/data", FLOWS / "waiter.yaml") as (_, board):
                    if not life:
                        for secret in secrets.items():
                            await board.secrets.put(*secret)
                        began = time.perf_counter()
                        await board.deploy(flow)
                    if life < kills:
                        killed_at.append(count - await _until_lag(board, count * (kills - life) // (kills + 1)))
                        continue
                    counts = [await _until_applied(board, key, each) for key in range(KEYS)]
                    seconds = time.perf_counter() - began
                    await _until_lag(board, 0)
                    counts += [await _until_applied(board, key, each) for key in range(KEYS)]
                    assert set(counts) == {each}, counts
                    assert [letter async for letter in board.dead_letters] == []
    through = f", through kills near {', '.join(f'{at:,}' for at in killed_at)}" if kills else ""
    print(
        f"{name}: {each * KEYS:,} records once and in order for {KEYS} keys{through}; {count / seconds:,.0f} a second"
    )


BROKERS = {broker.__name__: broker for broker in (kafka, rabbit)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("brokers", nargs="*", help=f"of {', '.join(BROKERS)}; by default both")
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=0, help="how often the node and its nats-server are killed")
    parser.add_argument("--fsync-ms", type=float, default=0, help="added to each fsync of the server")
    options = parser.parse_args()
    with slow_fsync(options.fsync_ms):
        for name in options.brokers or BROKERS:
            uvloop.run(measure(name, options.records, options.kills))
