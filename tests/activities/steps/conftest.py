"""Gives this folder's tests stores that share their data, and a way to make a step's attempt."""

import asyncio
from contextlib import AsyncExitStack
from itertools import count

import pytest
from bus.conftest import new_broker, open_broker, server  # noqa: F401

from callboard.activities.catalog import builtin_activities
from callboard.activities.common.owners import Owners
from callboard.activities.secrets.access import masking
from callboard.activities.secrets.store import SecretStore
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store


class Context:
    workflow_id = "run-1"
    cancelled = False
    in_thread = staticmethod(asyncio.to_thread)

    def __init__(self, key, given, shared):
        self.key, self.given, self.shared = key, given, shared


class Attempts(AsyncExitStack):
    """Calls activities as one node would."""

    def __init__(self, store):
        super().__init__()
        self.dependencies = {Store: store, Owners: Owners(store), SecretStore: SecretStore(store)}
        self._keys = count()
        self._resources = {}

    async def _shared(self, opener):
        if opener not in self._resources:
            self._resources[opener] = await self.enter_async_context(opener())
        return self._resources[opener]

    def __call__(self, name, /, key=None, **given):
        context = Context(key or f"{id(self)}-{next(self._keys)}", self.dependencies.__getitem__, self._shared)
        return masking(builtin_activities()[name].execute(given, context), context)


@pytest.fixture
def store():
    return Store(MemoryBroker())


@pytest.fixture
def attempt(store, cleanup):
    return cleanup.push_async_exit(Attempts(store))


@pytest.fixture
def new_node(new_broker):  # noqa: F811
    async def new_node():
        return Attempts(Store(await new_broker()))

    return new_node
