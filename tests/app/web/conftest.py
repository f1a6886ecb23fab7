"""Serves the API of a node in memory, or of real `serve` processes, and receives what they send out."""

import json
import re
import textwrap

import aiohttp
import pytest
from aiohttp import web
from support.waiting import eventually

from callboard.actors.runtime.protocol.clock import Clock
from callboard.host.hosting import IN_MEMORY, hosting
from callboard.sources.files import Sources
from callboard.web.address import HttpAddress
from callboard.web.credentials import Credentials, token_of
from callboard.web.server import serving_http


class Api:
    """`await api("POST /path", body, 201)` checks the status, and gives the JSON of the response."""

    def __init__(self, session, url, token, link, namespace=None):
        self.namespace = namespace
        self.session, self.url, self.token, self.link = session, url, token, link

    async def __call__(self, line, body=None, status=200, **options):
        response = await self.raw(line, body, **options)
        assert response.status == status, await response.text()
        return await response.json()

    async def raw(self, line, body=None, *, headers=(), **options):
        method, path = line.split()
        if body is not None:
            options["json" if isinstance(body, dict | list | int) else "data"] = body
        headers = {"Authorization": f"Bearer {self.token}", "X-Org-Id": self.namespace} | dict(headers)
        stated = {name: value for name, value in headers.items() if value is not None}
        response = await self.session.request(method, self.url + path, headers=stated, **options)
        await response.read()
        return response

    def using(self, token, namespace=None):
        return Api(self.session, self.url, token, None, namespace)

    async def person(self, name, role, **more):
        """The same API, with a new named token."""
        return self.using((await self("POST /tokens", {"name": name, "role": role, **more}, 201))["token"])

    async def wfspec(self, name, body, metadata="{}"):
        header = f"header: {{schema_version: 2.0.0, workflow_name: {name}, metadata: {metadata}}}\n"
        return await self("POST /workflows", header + textwrap.dedent(body), 201)

    async def steps(self, name, *actions, **definition):
        return await self("POST /workflows", {"name": name, "definition": {"actions": actions, **definition}}, 201)

    async def start(self, workflow, values=None, **more):
        return (await self(f"POST /workflows/{workflow}/execute", {"input": values, **more}, 202))["run_id"]

    async def reaches(self, run_id, status):
        async def look():
            found = await self(f"GET /runs/{run_id}/status")
            return found["status"] == status and found

        return await eventually(look)


class Receiver:
    """Answers with the statuses or JSON values in `script`, and then with 200."""

    def __init__(self):
        self.received, self.script = [], []

    @property
    def bodies(self):
        return [json.loads(body) for _, body in self.received]

    async def handle(self, request):
        self.received.append((request.headers, await request.read()))
        answer = self.script.pop(0) if self.script else 200
        if isinstance(answer, web.Response):
            return answer
        return web.Response(status=answer) if isinstance(answer, int) else web.json_response(answer)

    async def count_reaches(self, count):
        await eventually(lambda: len(self.received) >= count)


@pytest.fixture
def stack(monkeypatch, cleanup):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("CALLBOARD_HTTP_TOKEN", raising=False)
    return cleanup


async def new_session(stack):
    return await stack.enter_async_context(aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)))


@pytest.fixture
def api(runner, stack, tmp_path):
    async def start():
        hosted = await stack.enter_async_context(hosting(Sources(), Clock(), IN_MEMORY))
        site = await stack.enter_async_context(serving_http(hosted, tmp_path, HttpAddress(port=0)))
        api = Api(await new_session(stack), site.url, token_of(tmp_path), site.link)
        api.board = hosted.board
        return api

    return runner.run(start())


@pytest.fixture
def receiver(runner, stack):
    async def start():
        receiver = Receiver()
        server = web.ServerRunner(web.Server(receiver.handle))
        await server.setup()
        stack.push_async_callback(server.cleanup)
        await web.TCPSite(server, "127.0.0.1", 0).start()
        receiver.url = f"http://127.0.0.1:{server.addresses[0][1]}"
        return receiver

    return runner.run(start())


@pytest.fixture
def served(cli, stack):
    """`await served(*arguments)` gives the API of a new `callboard serve` process on the data folder `data`."""

    async def served(*arguments, **environment):
        command = cli.start("serve", "--data", "data", "--nats-port", 0, "--http", "0", *arguments, **environment)
        await eventually(lambda: "ready" in command.out or command.process.poll() is not None)
        found = re.search(r"API on (http://[^;]+);", command.out)
        assert found, command.err
        token = environment.get("CALLBOARD_HTTP_TOKEN") or token_of(cli.folder / "data")
        api = Api(await new_session(stack), found[1], token, Credentials(token).link_to(found[1]))
        api.command = command
        return api

    return served
