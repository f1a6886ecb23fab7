"""Offers a price service and asks the workflows, with nothing but a NATS client. Give it the server's URL."""

import asyncio
import json
import sys

import nats


async def tell_price(request):
    await request.respond(b"3900")


async def ask(client, subject, data, request_id):
    headers = {"Nats-Msg-Id": request_id}
    response = await client.request(f"callboard.request.{subject}", json.dumps(data).encode(), 30, headers=headers)
    if code := (response.headers or {}).get("Nats-Service-Error-Code"):
        print(code, response.headers["Nats-Service-Error"])
    else:
        print(response.data.decode())


async def main(url):
    client = await nats.connect(url)
    await client.subscribe("prices.get", cb=tell_price)
    await ask(client, "shop.checkout", {"sku": "kettle", "count": 2}, "order-1")
    await ask(client, "shop.checkout", {"sku": "kettle", "count": 2}, "order-1")  # A repeat reserves nothing more.
    await ask(client, "stock.reserve", {"sku": "kettle", "count": 4}, "order-2")
    await ask(client, "stock.polish", {"sku": "kettle"}, "order-3")
    await client.close()


if len(sys.argv) != 2:
    sys.exit(f'usage: python {sys.argv[0]} "$(callboard url)"')
asyncio.run(main(sys.argv[1]))
