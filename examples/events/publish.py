"""Publishes a customer's events with nothing but a NATS client. Give it the server's URL."""

import asyncio
import json
import sys

import nats

EVENTS = [
    ("customers.confirmed", {"name": "ada"}),  # Too early, so it is held until her run exists.
    ("customers.signed_up", {"name": "ada"}),
    ("visits.viewed", {"name": "ada", "page": "kettles"}),
    ("visits.viewed", {"name": "ada", "page": "teapots"}),
    ("visits.left", {"name": "ada"}),
    ("visits.viewed", {"page": "cups"}),  # It names nobody, so it becomes a dead letter.
]


async def main(url):
    client = await nats.connect(url)
    for subject, data in EVENTS:
        await client.jetstream().publish(f"callboard.events.{subject}", json.dumps(data).encode())
    await client.close()
    print(f"published {len(EVENTS)} events")


if len(sys.argv) != 2:
    sys.exit(f'usage: python {sys.argv[0]} "$(callboard url)"')
asyncio.run(main(sys.argv[1]))
