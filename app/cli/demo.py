"""`callboard demo`: a node, the wind farm that feeds it, and what the user is told of them."""

import asyncio
import shlex
from pathlib import Path
from typing import Any

import click

from callboard.cli.display import how_to_sign_in
from callboard.cli.progress import harmless
from callboard.serving import serving
from callboard.sources.files import Sources
from callboard.spec.program.refs import DEFAULT_NAMESPACE
from callboard.starting.wind_farm import FLOWS, WindFarm


async def run_demo(data: Path, http: str, duration_sec: float | None) -> None:
    sources = Sources.of([FLOWS], DEFAULT_NAMESPACE)
    async with serving(sources, None, data, {"http": http, "keep_finished": "1h"}, {}) as served:
        if (site := served.site) is not None:
            _tell("dashboard", f"{site.url}; {how_to_sign_in(site.link, data)}")
        _tell("source", f"the two workflows are in {FLOWS}")
        _tell("commands", f"in another terminal, try `callboard list --data {shlex.quote(str(data))}`")
        ending = "until Ctrl-C" if duration_sec is None else f"for {duration_sec:g} seconds"
        _tell("ready", f"it runs {ending}; even after `kill -9`, `callboard demo` goes on where it was")
        farm = asyncio.create_task(WindFarm(served.hosted.board, _tell).run())
        failed = served.hosted.node.failed
        endings: list[asyncio.Future[Any]] = [farm, failed]
        try:
            await asyncio.wait(endings, timeout=duration_sec, return_when=asyncio.FIRST_COMPLETED)
            if failed.done():
                raise failed.result()
            if farm.done():
                farm.result()
        finally:
            farm.cancel()
            await asyncio.gather(farm, return_exceptions=True)


def _tell(kind: str, text: str) -> None:
    click.echo(f"{click.style(kind.ljust(10), bold=True)}{harmless(text)}")
