"""Debian's Firefox, driven over WebDriver BiDi. Playwright needs commands that this release lacks."""

import asyncio
import json
import os
import re
import signal
import subprocess
from contextlib import asynccontextmanager

import aiohttp
from support.browsing import program
from support.waiting import eventually

_OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0}


class Firefox:
    """Its one tab."""

    def __init__(self, socket):
        self._socket, self._count, self._context = socket, 0, None

    async def begin(self):
        await self._call("session.new", capabilities={})
        self._context = (await self._call("browsingContext.getTree"))["contexts"][0]["context"]

    async def goto(self, url):
        await self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    async def value_of(self, expression):
        """As JSON. None if it throws, or if the tab is between two pages."""
        script = {"expression": f"JSON.stringify({expression})", "target": {"context": self._context}}
        reply = await self._ask("script.evaluate", script | {"awaitPromise": False})
        return json.loads(reply.get("result", {}).get("result", {}).get("value", "null"))

    async def until(self, expression):
        return await eventually(lambda: self.value_of(expression))

    async def click(self, selector, *pauses_ms):
        """Once, and again in the same place after each pause."""
        box = await self.until(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect()")
        click = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        actions = [{"type": "pointerMove", "x": int(box["x"]) + 9, "y": int(box["y"]) + 9}, *click]
        for pause_ms in pauses_ms:
            actions += [{"type": "pause", "duration": pause_ms}, *click]
        mouse = {"type": "pointer", "id": "mouse", "actions": actions}
        await self._call("input.performActions", context=self._context, actions=[mouse])

    async def _call(self, method, **parameters):
        reply = await self._ask(method, parameters)
        assert reply["type"] == "success", reply
        return reply["result"]

    async def _ask(self, method, parameters):
        self._count += 1
        await self._socket.send_json({"id": self._count, "method": method, "params": parameters})
        return await self._socket.receive_json()  # It is subscribed to no events.


@asynccontextmanager
async def firefox(profile):
    (profile / "user.js").write_text("".join(f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in _OFFLINE.items()))
    command = [program("firefox-esr", "firefox"), "--headless", "--remote-debugging-port=0", "--profile", profile]
    with (log := profile / "log").open("wb") as printed:
        options = {"stdout": printed, "stderr": subprocess.STDOUT, "env": os.environ | {"HOME": str(profile)}}
        process = await asyncio.create_subprocess_exec(*command, start_new_session=True, **options)
    try:
        found = await eventually(lambda: re.search(r"BiDi listening on (\S+)\n", log.read_text()))
        async with aiohttp.ClientSession() as session, session.ws_connect(f"{found[1]}/session") as socket:
            await (browser := Firefox(socket)).begin()
            yield browser
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
