import asyncio
import os
from contextlib import AsyncExitStack

import pytest
from support.counterparts import self_signed, web_server

from callboard.activities.catalog import builtin_activities
from callboard.activities.http.relay import EventSender
from callboard.activities.secrets.access import masking
from callboard.activities.secrets.store import SecretStore
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.spec.errors import PermanentError, WorkflowError


class FakeContext(AsyncExitStack):
    """One node's resources, and one attempt on it."""

    key = "call-1"
    attempt = 2
    workflow_id = "run-1"
    cancelled = False
    occasion = None

    def __init__(self):
        super().__init__()
        self.resources = {}
        self.relayed = []

    def given(self, kind):
        return {SecretStore: SecretStore(Store(MemoryBroker())), EventSender: self}[kind]

    def post(self, route, source, data, on_answer):
        self.relayed.append(data)
        asyncio.get_running_loop().call_soon(on_answer, None)

    async def shared(self, opener):
        if opener not in self.resources:
            self.resources[opener] = asyncio.ensure_future(self.enter_async_context(opener()))
        return await self.resources[opener]

    def in_thread(self, function):
        return asyncio.to_thread(function)


@pytest.fixture
def context(runner):
    context = FakeContext()
    yield context
    runner.run(context.aclose())


class Caller:
    """Makes single attempts of one activity type, with some fields given in advance."""

    def __init__(self, runner, context, name, fields):
        self._runner, self._context, self._fields = runner, context, fields
        self._execute = builtin_activities()[name].execute

    async def attempt(self, **fields):
        return await masking(self._execute(self._fields | fields, self._context), self._context)

    def __call__(self, **fields):
        return self._runner.run(self.attempt(**fields))

    def failure(self, **fields):
        """Its `kind` is the error's type, and whether a policy could repeat the call."""
        with pytest.raises(WorkflowError) as caught:
            self(**fields)
        caught.value.kind = (
            caught.value.error_type,
            "permanent" if isinstance(caught.value, PermanentError) else "retried",
        )
        return caught.value


@pytest.fixture
def caller(runner, context):
    return lambda name, **fields: Caller(runner, context, name, fields)


@pytest.fixture
def started(runner, context):
    """Enters an asynchronous context manager for the rest of the test."""
    return lambda manager: runner.run(context.enter_async_context(manager))


@pytest.fixture
def site(started):
    return lambda handler, tls=None: started(web_server(handler, tls))


@pytest.fixture
def tls(tmp_path):
    return self_signed(tmp_path)


@pytest.fixture
def secret(monkeypatch):
    return lambda name, value: monkeypatch.setenv(f"CALLBOARD_SECRET_{name}", value)


@pytest.fixture(autouse=True)
def plain_network(monkeypatch):
    """Keeps every call on loopback, whatever proxy the machine is set to use."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(
            ("CALLBOARD_ALLOW", "CALLBOARD_SMTP", "CALLBOARD_OPENAI")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "")
