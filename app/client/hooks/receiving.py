"""Turns a signed delivery into an event for the triggers that name its webhook: `board.hooks`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from msgspec import structs

from callboard.activities.secrets.store import SecretStore
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.live_triggers import LiveTrigger
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.mail import ROUTER, Route, Via
from callboard.client.events import harmless_headers
from callboard.client.handle import new_event
from callboard.client.hooks.deliveries import Delivery, delivery_of
from callboard.client.hooks.signatures import BadSignature, Headers, Signature, signature_of
from callboard.spec.errors import PermanentError, Refused, Unavailable
from callboard.spec.program.triggers import Hook

_Listener = tuple[str | None, Hook]
"""With the namespace whose secret it names."""

_log = logging.getLogger("callboard.web")


class NoSuchHook(Refused):
    """No live trigger has a webhook of that name."""


class Hooks:
    def __init__(self, session: Session, catalog: Catalog, secrets: SecretStore, clock: Clock) -> None:
        self._session = session
        self._catalog = catalog
        self._secrets = secrets
        self._clock = clock
        self._reported: dict[_Listener, str] = {}
        self._reads: dict[tuple[str | None, str], asyncio.Task[str]] = {}

    async def receive(self, name: str, given: Mapping[str, str], read_body: Callable[[], Awaitable[bytes]]) -> Delivery:
        """Returns once it is stored. Raises NoSuchHook or BadSignature, and then nothing is.

        Workflows may share a name and differ in the secret. Each gets only what is signed with its own.
        """
        headers, body = harmless_headers(given), None
        if not (listeners := self._listeners(name)):
            await self._catalog.refresh_if_stale()
            listeners = self._listeners(name)
        refusal: Exception = NoSuchHook(f"no trigger has a webhook named {name[:100]!r}")
        proven: list[tuple[Hook, list[LiveTrigger], Delivery]] = []
        for (namespace, hook), triggers in listeners.items():
            try:
                signature = signature_of(hook, {key.lower(): text for key, text in given.items()}, self._now_sec())
                body = await read_body() if body is None else body
                await self._check(namespace, hook, signature, body)
                proven.append((hook, triggers, delivery_of(hook, headers, body, signature.signed(body))))
            except (BadSignature, Unavailable) as error:
                refusal = error
        if not proven:
            raise refusal
        await asyncio.gather(*(self._route(hook, triggers, headers, delivery) for hook, triggers, delivery in proven))
        return proven[0][2]

    def _now_sec(self) -> float:
        return self._clock.now_us() / 1e6

    def _listeners(self, name: str) -> dict[_Listener, list[LiveTrigger]]:
        listeners: dict[_Listener, list[LiveTrigger]] = {}
        for live in self._catalog.triggers.by_hook.get(name, ()):
            assert live.trigger.webhook is not None
            listeners.setdefault((live.ref.namespace, live.trigger.webhook), []).append(live)
        return listeners

    async def _check(self, namespace: str | None, hook: Hook, signature: Signature, body: bytes) -> None:
        try:
            signature.check(body, await self._secret(namespace, hook.secret_key))
        except (PermanentError, ValueError) as error:
            # Anybody can call, and must not be able to fill the log.
            if self._reported.get((namespace, hook)) != str(error):
                self._reported[namespace, hook] = str(error)
                _log.error("the webhook %r cannot use the secret %r: %s", hook.name, hook.secret_key, error)
            raise Unavailable("this webhook's secret is missing or unusable; the node's log has the cause") from None
        self._reported.pop((namespace, hook), None)

    async def _secret(self, namespace: str | None, name: str) -> str:
        """Deliveries that come together share one read, and its decryption."""
        if (read := self._reads.get(key := (namespace, name))) is None or read.done():
            read = self._reads[key] = asyncio.create_task(self._secrets.read(name, namespace=namespace))
        return await asyncio.shield(read)

    async def _route(self, hook: Hook, triggers: list[LiveTrigger], headers: Headers, delivery: Delivery) -> None:
        if delivery.challenge is not None:
            return
        metadata = {"webhook": hook.name, "http": {"headers": headers}}
        event = new_event(hook.topic, delivery.event_type, delivery.data, metadata, delivery.id, self._clock.now_us())
        event = structs.replace(event, dedupe_key=f"{hook.topic}:{delivery.id}")
        takers = [live for live in triggers if live.trigger.event_type in (None, event.event_type)]
        # With no taker it goes to one workflow all the same, so as to become a dead letter.
        workflows = dict.fromkeys(live.workflow for live in takers or triggers[:1])
        await self._session.troubles.admit()
        await asyncio.gather(*(self._session.call_partition(ROUTER, Route(event, Via(name))) for name in workflows))
