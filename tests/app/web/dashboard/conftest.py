from contextlib import asynccontextmanager

import pytest

from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.settings import Pace, Settings
from callboard.host.hosting import hosting
from callboard.sources.files import Sources
from callboard.web.address import HttpAddress
from callboard.web.server import serving_http


@pytest.fixture
def site(cli):
    """`async with site(*files) as (board, site)`: a node in memory, with its HTTP server."""

    @asynccontextmanager
    async def site(*files, checkpoint_sec=0.1):
        sources = Sources.of([cli.folder / name for name in files])
        sources.check()
        settings = Settings(stop_grace_sec=None, pace=Pace(interval_sec=checkpoint_sec))
        async with (
            hosting(sources, Clock(), settings) as hosted,
            serving_http(hosted, cli.folder, HttpAddress(port=0)) as served,
        ):
            yield hosted.board, served

    return site
