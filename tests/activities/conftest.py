import asyncio
import os
from contextlib import AsyncExitStack

import pytest


class FakeContext(AsyncExitStack):
    """One node's resources, and one attempt on it."""

    key = "call-1"
    attempt = 2
    workflow_id = "run-1"
    cancelled = False

    def __init__(self):
        super().__init__()
        self.resources = {}

    async def shared(self, opener):
        if opener not in self.resources:
            self.resources[opener] = asyncio.ensure_future(self.enter_async_context(opener()))
        return await self.resources[opener]

    def in_thread(self, function):
        return asyncio.to_thread(function)


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def context(runner):
    context = FakeContext()
    yield context
    runner.run(context.aclose())


@pytest.fixture(autouse=True)
def plain_network(monkeypatch):
    """Keeps every call on loopback, whatever proxy the machine is set to use."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "CALLBOARD_ALLOW_LINK_LOCAL":
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "")
