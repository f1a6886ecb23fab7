"""Gives this folder's tests a loop, stores that share their data, and a way to make a step's attempt."""

import asyncio
from contextlib import AsyncExitStack
from itertools import count
from types import SimpleNamespace

import pytest
from bus.conftest import cleanup, new_broker, open_broker, pytest_pyfunc_call, runner, server  # noqa: F401

from callboard.activities.catalog import builtin_activities
from callboard.bus.memory import MemoryBroker
from callboard.bus.store import Store


class Attempts(AsyncExitStack):
    """Calls activities as one node would."""

    def __init__(self, store):
        super().__init__()
        self.facilities = {Store: store}
        self._keys = count()
        self._resources = {}

    async def _shared(self, opener):
        if opener not in self._resources:
            self._resources[opener] = await self.enter_async_context(opener())
        return self._resources[opener]

    def __call__(self, name, /, key=None, **given):
        context = SimpleNamespace(
            key=key or f"{id(self)}-{next(self._keys)}",
            workflow_id="run-1",
            cancelled=False,
            given=self.facilities.__getitem__,
            in_thread=asyncio.to_thread,
            shared=self._shared,
        )
        return builtin_activities()[name].execute(given, context)


@pytest.fixture
def store():
    return Store(MemoryBroker())


@pytest.fixture
def attempt(store):
    return Attempts(store)


@pytest.fixture
def new_node(new_broker):  # noqa: F811
    async def new_node():
        return Attempts(Store(await new_broker()))

    return new_node
