"""What each activity family costs over calling its library directly, and how many connections it opens.

    python bench/activities.py [FAMILY...] [--calls N]

The servers run on loopback in another process, so the figures are this process's own processor time. `activity` is the
type's whole attempt: checking input, reading and masking the secret, the guard and the pool. The engine's cost for a
step, which bench/scale.py shows, comes on top. For `websocket` a call is one frame, stored as an event of a run.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from email.message import EmailMessage
from pathlib import Path

import aiohttp
import aiosmtplib
import httpx2
import mcp
import openai
import uvloop
from aiohttp import web
from mcp.client.streamable_http import streamable_http_client
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

import callboard
from callboard.activities.catalog import builtin_activities
from callboard.activities.secrets.access import masking
from callboard.activities.secrets.store import SecretStore

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support import counterparts

MESSAGES = [{"role": "user", "content": "Hello"}]
FRAMES = 10_000
FEED = """
header: {schema_version: 2.0.0, workflow_name: feed}
input: {url: null}
main: {activity: {type: websocket.subscribe, input: {url: '{{ url }}'}}}
"""


class Node(AsyncExitStack):
    """An attempt's context, with no run around it."""

    key, workflow_id, cancelled, occasion = "bench", "bench", False, None

    def __init__(self, board, servers):
        super().__init__()
        self.board, self.servers, self.resources = board, servers, {}
        self.secrets = SecretStore(board.store)

    def given(self, kind):
        return {SecretStore: self.secrets}[kind]

    async def shared(self, opener):
        if opener not in self.resources:
            self.resources[opener] = await self.enter_async_context(opener())
        return self.resources[opener]

    def activity(self, name, **given):
        execute = builtin_activities()[name].execute
        return lambda: masking(execute(given, self), self)


async def serve(pipe):
    peers, post, workshop = set(), counterparts.Postmaster(), counterparts.workshop().streamable_http_app()

    async def answer(request):
        peers.add(request.transport.get_extra_info("peername"))
        await request.read()
        if request.path != "/feed":
            return counterparts.completion(content="Hello")
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        for number in range(FRAMES):
            await socket.send_json({"number": number})
        await socket.close()
        return socket

    async def counted(scope, receive, send):
        peers.add(scope.get("client"))
        await workshop(scope, receive, send)

    async with counterparts.web_server(answer) as site, counterparts.asgi_server(counted) as tools, post.serving():
        pipe.send({"web": f"http://{site}", "mcp": f"http://{tools}/mcp", "smtp": post.port})
        while await asyncio.to_thread(pipe.recv):
            pipe.send(len(peers) + len(post.connections))


def run_servers(pipe):
    uvloop.run(serve(pipe))


async def http_pair(node):
    session, url = await node.enter_async_context(aiohttp.ClientSession()), node.servers["web"]

    async def direct():
        async with session.get(url) as response:
            await response.json()

    return direct, node.activity("http.request", method="GET", url=url, output_json=True)


async def shell_pair(node):
    async def direct():
        process = await asyncio.create_subprocess_exec("true", stdout=-1, stderr=-1)
        await process.communicate()

    return direct, node.activity("shell.run", command=["true"])


async def on_database(node, url, driver):
    engine = create_async_engine(url.replace(":", f"+{driver}:", 1), pool_pre_ping=True)
    node.push_async_callback(engine.dispose)
    await node.secrets.put("DB", url)

    async def direct():
        async with engine.begin() as connection:
            (await connection.execute(text("SELECT :n + 1 AS n"), {"n": 1})).mappings().all()

    given = {"connection_string_secret_key": "DB", "query": "SELECT :n + 1 AS n", "parameters": {"n": 1}}
    return direct, node.activity("sql.query", **given)


async def postgresql_pair(node):
    return await on_database(node, node.enter_context(counterparts.postgres("bench-password")), "psycopg")


async def sqlite_pair(node):
    return await on_database(node, f"sqlite:///{node.enter_context(tempfile.TemporaryDirectory())}/db", "aiosqlite")


async def openai_pair(node):
    url = node.servers["web"]
    client = await node.enter_async_context(openai.AsyncOpenAI(api_key="bench-key", base_url=url))
    await node.secrets.put("KEY", "bench-key")
    given = {"apikey_secret_key": "KEY", "base_url": url, "model_name": "m", "messages": MESSAGES}
    return (
        lambda: client.chat.completions.create(model="m", messages=MESSAGES),
        node.activity("openai.chat.completions", **given),
    )


async def email_pair(node):
    port = node.servers["smtp"]
    client = await node.enter_async_context(aiosmtplib.SMTP(hostname="127.0.0.1", port=port))

    async def direct():
        message = EmailMessage()
        message["From"], message["To"], message["Subject"] = "a@x.test", "b@x.test", "Hello"
        message.set_content("Hello")
        await client.send_message(message)

    letter = {"from_address": "a@x.test", "to_addresses": ["b@x.test"], "subject": "Hello", "body_text": "Hello"}
    return direct, node.activity("email.send", smtp_host="127.0.0.1", smtp_port=port, use_tls=False, **letter)


async def mcp_pair(node):
    http, url = await node.enter_async_context(httpx2.AsyncClient()), node.servers["mcp"]

    async def direct():
        async with mcp.Client(streamable_http_client(url, http_client=http), validate_tool_results=False) as client:
            await client.call_tool("saw", {"planks": 0})

    return direct, node.activity("mcp.call_tool", endpoint=url, tool_name="saw", arguments={"planks": 0})


async def websocket_pair(node):
    session, url = await node.enter_async_context(aiohttp.ClientSession()), f"ws{node.servers['web'][4:]}/feed"
    flow = Path(node.enter_context(tempfile.TemporaryDirectory()), "feed.yaml")
    flow.write_text(FEED)
    await node.board.deploy(flow)

    async def direct():
        async with session.ws_connect(url) as socket:
            async for frame in socket:
                json.loads(frame.data)

    return direct, lambda: node.board.execute("feed", {"url": url})


FAMILIES = {name.removesuffix("_pair"): pair for name, pair in globals().items() if name.endswith("_pair")}


async def microseconds(call, times):
    began = time.process_time()
    for _ in range(times):
        await call()
    return (time.process_time() - began) / times * 1e6


async def measure(families, calls, pipe):
    def connections():
        pipe.send(True)
        return pipe.recv()

    servers = pipe.recv()
    print(f"{'family':12}{'library, µs':>12}{'activity, µs':>14}{'more, µs':>10}{'calls':>8}{'connections':>13}")
    for family in families:
        times, each = (1, FRAMES) if family == "websocket" else (calls, 1)
        async with callboard.memory() as board, Node(board, servers) as node:
            direct, activity = await FAMILIES[family](node)
            await direct()
            library = await microseconds(direct, times) / each
            before = connections()
            await activity()
            ours = await microseconds(activity, times) / each
            opened = connections() - before
            if family == "postgresql":
                pid = node.activity(
                    "sql.query", connection_string_secret_key="DB", query="SELECT pg_backend_pid() AS p"
                )
                opened = len({(await pid())["rows"][0]["p"] for _ in range(times)})
        print(f"{family:12}{library:12,.0f}{ours:14,.0f}{ours - library:10,.0f}{times * each:8,}{opened or '-':>13}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--calls", type=int, default=300)
    options = parser.parse_args()
    os.environ |= {"CALLBOARD_ALLOW_SHELL": "1", "no_proxy": "127.0.0.1"}
    ours, theirs = multiprocessing.Pipe()
    servers = multiprocessing.Process(target=run_servers, args=(theirs,), daemon=True)
    servers.start()
    uvloop.run(measure(options.families or FAMILIES, options.calls, ours))
    ours.send(False)
    servers.join()


if __name__ == "__main__":
    main()
