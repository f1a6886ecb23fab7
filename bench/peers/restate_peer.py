"""A single Restate node, its Python service in a second process, and an HTTP client."""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any

import aiohttp
import harness
import restate
from harness import HOST

ASGI_SERVERS = {
    "granian": "--interface asginl --http 2 --no-ws --backpressure 10000",
    "uvicorn": "--http zttp --http2 --lifespan off",
}

steps = restate.Workflow("Steps")
fanout = restate.Workflow("Fanout")
counter = restate.VirtualObject("Counter")
# Suspend at once: by default a waiting run stays in the service's memory for a minute.
waiter = restate.Workflow("Waiter", inactivity_timeout=timedelta(0))
activities = restate.Service("Activities")


async def increment(x: int) -> int:
    return x + 1


@activities.handler()
async def increment_call(ctx: restate.Context, x: int) -> int:
    return x + 1


@steps.main("run")
async def run_steps(ctx: restate.WorkflowContext, x: int) -> int:
    for _ in range(3):
        x = await ctx.run_typed("increment", increment, x=x)
    return x


@fanout.main("run")
async def run_fanout(ctx: restate.WorkflowContext, n: int) -> int:
    futures = [ctx.service_call(increment_call, x) for x in range(n)]  # all start here
    return sum([await future for future in futures])


@counter.handler()
async def add(ctx: restate.ObjectContext, amount: int) -> int:
    total = (await ctx.get("total", type_hint=int) or 0) + amount
    ctx.set("total", total)
    return total


@waiter.main("run")
async def run_waiter(ctx: restate.WorkflowContext) -> int:
    return await ctx.promise("event", type_hint=int).value() + 1


@waiter.handler()
async def event(ctx: restate.WorkflowSharedContext, x: int) -> None:
    await ctx.promise("event", type_hint=int).resolve(x)


app = restate.app([steps, fanout, counter, waiter, activities])


class Restate:
    def __init__(self, http: aiohttp.ClientSession, variant: str, server_version: str) -> None:
        self.name = f"restate-{variant}"
        self.version = f"server {server_version}, sdk {version('restate-sdk')}, {variant} {version(variant)}"
        self.http = http

    async def call(self, path: str, body: object = None, method: str = "POST") -> Any:
        skip = ["Content-Type"] if body is None else []
        async with self.http.request(method, path, json=body, skip_auto_headers=skip) as response:
            if not response.ok:
                raise RuntimeError(f"{path}: {response.status} {await response.text()}")
            return await response.json(content_type=None)

    async def steps(self, run: str, x: int) -> int:
        return int(await self.call(f"/Steps/{run}/run", x))

    async def fanout(self, run: str, n: int) -> int:
        return int(await self.call(f"/Fanout/{run}/run", n))

    async def create(self, entity: str) -> None:
        """A virtual object exists from its first call."""

    async def send(self, entity: str, amount: int) -> None:
        await self.call(f"/Counter/{entity}/add/send", amount)

    async def request(self, entity: str, amount: int) -> int:
        return int(await self.call(f"/Counter/{entity}/add", amount))

    async def park(self, run: str) -> None:
        await self.call(f"/Waiter/{run}/run/send")

    async def wake(self, run: str, x: int) -> int:
        await self.call(f"/Waiter/{run}/event", x)
        return int(await self.call(f"/restate/workflow/Waiter/{run}/attach", method="GET"))


def config(fabric: int, admin: int, ingress: int) -> str:
    return f"""
disable-telemetry = true
disable-prometheus = true
log-filter = "warn"
listen-mode = "tcp"
bind-ip = "{HOST}"
bind-port = {fabric}
advertised-host = "{HOST}"
advertised-address = "http://{HOST}:{fabric}/"
default-num-partitions = 1
[admin]
bind-address = "{HOST}:{admin}"
advertised-address = "http://{HOST}:{admin}/"
disable-web-ui = true
[ingress]
bind-address = "{HOST}:{ingress}"
advertised-address = "http://{HOST}:{ingress}/"
"""


@asynccontextmanager
async def start(folder: Path, variant: str, workload: str) -> AsyncIterator[Restate]:
    (binary,) = harness.TOOLS.glob("node/node_modules/@restatedev/restate-server-*/bin/restate-server")
    fabric, admin, ingress, port = harness.free_ports(4)
    (folder / "restate.toml").write_text(config(fabric, admin, ingress))
    service: list[object] = [sys.executable, "-B", "-m", variant, "restate_peer:app", *ASGI_SERVERS[variant].split()]
    service += ["--host", HOST, "--port", port, "--loop", "uvloop", "--log-level", "warning"]
    server_version = subprocess.check_output([binary, "--version"], text=True).split()[1]

    with (
        harness.server(service, folder, port, {"PYTHONPATH": str(Path(__file__).resolve().parent)}),
        # The variable keeps Restate's AWS client from looking for a cloud metadata service.
        harness.server([binary, "-c", "restate.toml"], folder, ingress, {"AWS_EC2_METADATA_DISABLED": "true"}),
    ):
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(f"http://{HOST}:{ingress}", connector=connector) as http:
            deployment = {"uri": f"http://{HOST}:{port}"}
            while not (await http.post(f"http://{HOST}:{admin}/deployments", json=deployment)).ok:
                await asyncio.sleep(0.2)
            while not (await http.post("/Counter/ready/add", json=0)).ok:
                await asyncio.sleep(0.2)
            yield Restate(http, variant, server_version)


if __name__ == "__main__":
    # The server asks GitHub for its latest release whatever `disable-telemetry` says,
    # so everything runs in a network namespace that has nothing but loopback.
    unshare = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() else [])
    loopback_only = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    harness.main(start, list(ASGI_SERVERS), loopback_only)
