"""One three-step workflow in each language, started by each way in: many at once, and one at a time."""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import nats
import uvloop
from extremes import median_ms
from scale import closed_loop, served, slow_fsync

from callboard.bus.nats.local_server import running_url
from callboard.web.address import url_file
from callboard.web.credentials import token_of

PYTHON = """
from callboard import Context, activity, workflow

@activity
async def increment(x: int, pad: str) -> int:
    return x + 1

@workflow(triggers=[{"topic": "python"}])
async def python(ctx: Context, given: dict) -> int:
    x = given["x"]
    for _ in range(3):
        x = await ctx.call(increment, x, given["pad"])
    return x
"""
WFSPEC_CALL = {"activity": {"type": "increment", "input": {"x": "{{ x }}", "pad": "{{ pad }}"}}, "output": {"as": "x"}}
INPUT_SCHEMA = {
    "type": "object",
    "properties": {"x": {"type": "integer"}, "pad": {"type": "string"}},
    "required": ["x", "pad"],
}


def routes_task(number: int) -> dict:
    given = {"x": f"$: outputs.t{number - 1}" if number else "$: input.x", "pad": "$: input.pad"}
    action = {"type": "activity", "name": "increment", "input": given, "result_schema": {"type": "integer"}}
    return {"id": f"t{number}", "action": action, "output": "$: self.result", "switch": "next" if number < 2 else "end"}


DOCUMENTS = {
    "wfspec.yaml": {
        "header": {
            "schema_version": "2.0.0",
            "workflow_name": "wfspec",
            "metadata": {"triggers": [{"topic": "wfspec"}]},
        },
        "input": {"x": 0, "pad": ""},
        "output": "{{ x }}",
        "main": {"tasks": [WFSPEC_CALL] * 3},
    },
    "steps.json": {
        "name": "steps",
        "definition": {
            "actions": [
                {"type": "increment", "properties": {"x": x, "pad": "@input.pad", "outputKey": "x"}}
                for x in ("@input.x", "@x", "@x")
            ]
        },
    },
    "routes.yaml": {
        "name": "routes",
        "input_schema": INPUT_SCHEMA,
        "tasks": [*map(routes_task, range(3))],
        "output": "$: outputs.t2",
    },
}


async def measure(flows: Path, pad: str, count: int) -> None:
    async with served(flows=flows) as (node, board):
        client = await nats.connect(running_url(node.folder))
        headers = {"Authorization": f"Bearer {token_of(node.folder)}"}
        http = aiohttp.ClientSession(
            url_file(node.folder).read_text(), connector=aiohttp.TCPConnector(limit=0), headers=headers
        )

        async def by_http(language: str, given: dict) -> object:
            async with http.post(f"/workflows/{language}/run", json={"input": given}) as response:
                return (await response.json())["output"]

        async def by_trigger(language: str, given: dict) -> object:
            return json.loads(
                (await client.request(f"callboard.request.{language}.go", json.dumps(given).encode(), 60)).data
            )

        async def by_command(language: str, given: dict) -> object:
            command = [
                sys.executable,
                "-m",
                "callboard",
                "start",
                language,
                "--data",
                node.folder,
                "-i",
                json.dumps(given),
            ]
            return await asyncio.to_thread(subprocess.run, command, capture_output=True, check=True)

        print(f"| {len(pad):,} bytes of input | Client | HTTP | NATS request to a trigger | `start` |\n|{'---|' * 5}")
        for language in ("wfspec", "python", "steps", "routes"):
            cells = []
            for way in (
                (board.execute, by_http, by_trigger) if language in ("wfspec", "python") else (board.execute, by_http)
            ):

                async def call(number: int, way=way, language=language) -> None:
                    assert await way(language, {"x": number, "pad": pad}) in (number + 3, {"x": number + 3})

                cells.append(f"{await closed_loop(call, count):,.0f}/s, {await median_ms(call, 100):.1f} ms")
            began = time.perf_counter()
            await by_command(language, {"x": 1, "pad": pad})
            print(f"| {language} | {' | '.join([*cells, 'no triggers'][:3])} | {time.perf_counter() - began:.2f} s |")
        await asyncio.gather(http.close(), client.close())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fsync-ms", type=float, default=0, help="added to each fsync of the server")
    with slow_fsync(parser.parse_args().fsync_ms), tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "chores.py").write_text(PYTHON)
        for name, document in DOCUMENTS.items():
            (Path(folder) / name).write_text(json.dumps(document))
        uvloop.run(measure(Path(folder), "", 4000))
        uvloop.run(measure(Path(folder), "x" * 50_000, 600))
