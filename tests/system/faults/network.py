"""Links on loopback that can lose one direction or both.

To the two ends of a TCP connection, lost packets are bytes that do not arrive until the network heals, and so is the
news that the other end has closed. A link therefore holds both back. The links run in a process of their own, so that a
busy test does not slow them.
"""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from contextlib import suppress

DIRECTIONS = ("up", "down")
"""From the end that connected, and to it."""


class Network:
    """A link is named by the port that it listens on. The methods block, briefly."""

    def __init__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self._turn = threading.Lock()
        self._deaf = socket.socket()
        self._deaf.bind(("127.0.0.1", 0))

    def link_to(self, port):
        return self._call("link_to", port)

    @property
    def dead_port(self):
        """It refuses every connection."""
        return self._deaf.getsockname()[1]

    def drop(self, link, directions=DIRECTIONS):
        self._call("drop", link, directions)

    def heal(self):
        self._call("heal")

    def connections(self, link):
        return self._call("connections", link)

    def close(self):
        self._deaf.close()
        self._process.kill()
        self._process.communicate()

    def _call(self, *call):
        with self._turn:
            print(json.dumps(call), file=self._process.stdin)
            return json.loads(self._process.stdout.readline())


class _Link:
    def __init__(self, port):
        self.port = port
        self.carrying = set()
        self.is_open = {direction: asyncio.Event() for direction in DIRECTIONS}
        self.heal()

    def heal(self):
        for is_open in self.is_open.values():
            is_open.set()

    async def serve(self, from_caller, to_caller):
        self.carrying.add(asyncio.current_task())
        with suppress(OSError):
            await self.is_open["up"].wait()
            from_callee, to_callee = await asyncio.open_connection("127.0.0.1", self.port)
            await asyncio.gather(self._carry("up", from_caller, to_callee), self._carry("down", from_callee, to_caller))
        to_caller.close()
        self.carrying.remove(asyncio.current_task())

    async def _carry(self, direction, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 18):
                await self.is_open[direction].wait()
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
        await self.is_open[direction].wait()
        writer.close()


class _Links:
    def __init__(self):
        self._links = {}
        self._listeners = []

    async def link_to(self, port):
        link = _Link(port)
        self._listeners.append(await asyncio.start_server(link.serve, "127.0.0.1", 0))
        name = self._listeners[-1].sockets[0].getsockname()[1]
        self._links[name] = link
        return name

    async def drop(self, link, directions):
        for direction in directions:
            self._links[link].is_open[direction].clear()

    async def heal(self):
        for link in self._links.values():
            link.heal()

    async def connections(self, link):
        return len(self._links[link].carrying)

    async def obey(self):
        while line := await asyncio.to_thread(sys.stdin.readline):
            method, *arguments = json.loads(line)
            print(json.dumps(await getattr(self, method)(*arguments)), flush=True)


if __name__ == "__main__":
    import uvloop

    uvloop.run(_Links().obey())
