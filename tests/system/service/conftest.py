"""Real `callboard serve` processes, on their own local server or on one that outlives them."""

import itertools
from contextlib import AsyncExitStack

import pytest
from support.nodes import Node
from support.own_server import NatsServer


@pytest.fixture
def nats_server(tmp_path_factory):
    """`nats_server()` starts one, with more lines for its configuration if given."""
    servers = []

    def nats_server(settings="", jetstream=""):
        servers.append(NatsServer(tmp_path_factory.mktemp("nats"), settings, jetstream))
        return servers[-1].start()

    yield nats_server
    for server in servers:
        server.kill()


@pytest.fixture
def serve(cli, runner, nats_server):
    """`serve(*arguments)` gives a ready node: on a local server, or with `on=` a NatsServer or a URL.

    It depends on `nats_server` so that clients are closed while their server is still there.
    """
    cleanup = AsyncExitStack()
    numbers = itertools.count()

    def serve(*arguments, on=None):
        url = on.url if isinstance(on, NatsServer) else on
        return Node(cli, cleanup, arguments, url, cli.folder / f".data-{next(numbers)}").start()

    serve.cleanup = cleanup
    yield serve
    runner.run(cleanup.aclose())
