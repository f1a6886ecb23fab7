"""Registered webhooks. Each is a record, which a delivery reads, and a workflow whose trigger starts the deliveries."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import structs

from callboard.activities.builtin.webhooks import NAME, REGISTRATIONS, SECRET_PREFIX, Webhook, key_of
from callboard.activities.common.entries import Entries, Found
from callboard.activities.secrets.store import SecretStore
from callboard.bus.broker import Conflict
from callboard.client.board import Board
from callboard.client.results import Publication
from callboard.spec.errors import InvalidDocument, Refused
from callboard.spec.languages import compile_document
from callboard.spec.program.refs import OWN_NAMESPACE
from callboard.spec.program.triggers import WEBHOOK_TOPIC
from callboard.spec.values.moments import as_datetime
from callboard.web.replies import Rejected


class Webhooks:
    def __init__(self, board: Board, secrets: SecretStore) -> None:
        self._board = board
        self._secrets = secrets
        self._records = Entries(board.store, Webhook)

    async def all(self) -> list[Webhook]:
        webhooks = [found.record async for found in self._records.below(REGISTRATIONS)]
        return sorted(webhooks, key=lambda webhook: (webhook.created_at, webhook.id))

    async def get(self, webhook_id: str) -> Webhook:
        return (await self._find(webhook_id)).record

    async def add(self, webhook_id: str, fields: dict[str, Any]) -> Webhook:
        now = await self._new_millisecond()
        webhook = Webhook(id=webhook_id, created_at=now, listening_since=now, **_without_secret(fields))
        await self._put(webhook, fields.get("secret"), 0)
        await self._follow(webhook_id)
        return webhook

    async def change(self, webhook_id: str, fields: dict[str, Any]) -> Webhook:
        found = await self._find(webhook_id)
        while True:
            old, new = found.record, structs.replace(found.record, **_without_secret(fields))
            if (old.event, old.active) != (new.event, new.active):
                new = structs.replace(new, listening_since=await self._new_millisecond())
            with suppress(Conflict):
                await self._put(new, fields.get("secret"), found.sequence)
                break
            found = await self._find(webhook_id)
        if not new.has_secret:
            await self._secrets.delete(SECRET_PREFIX + webhook_id, namespace=OWN_NAMESPACE)
        await self._follow(webhook_id)
        return new

    async def delete(self, webhook_id: str) -> Webhook:
        found = await self._find(webhook_id)
        await self._records.discard(found.key)
        await self._follow(webhook_id)
        await self._secrets.delete(SECRET_PREFIX + webhook_id, namespace=OWN_NAMESPACE)
        return found.record

    async def repair(self) -> None:
        """A crash may have come between a change to a record and the change to its workflow."""
        published = {found.name for found in await self._board.definitions.current("workflow", OWN_NAMESPACE)}
        for webhook_id in published | {webhook.id for webhook in await self.all()}:
            await self._follow(webhook_id)

    async def _find(self, webhook_id: str) -> Found[Webhook]:
        if (found := await self._records.get(key_of(webhook_id))) is None:
            raise Rejected(404, f"there is no webhook {webhook_id!r}")
        return found

    async def _new_millisecond(self) -> datetime:
        """Audit trails are in milliseconds, and what came just before must not seem to have come at the same time."""
        await asyncio.sleep(0.002)
        return as_datetime(self._board.clock.now_us() // 1000 * 1000)

    async def _put(self, webhook: Webhook, secret: str | None, after: int) -> None:
        """The secret goes in after the check, which may refuse, and before the record, whose deliveries need it."""
        try:
            compile_document((_workflow_of(webhook),), "webhook")
        except InvalidDocument as invalid:
            raise Refused(f"'filter' cannot be used: {invalid.problems[0].message}") from None
        if secret:
            await self._secrets.put(SECRET_PREFIX + webhook.id, secret, namespace=OWN_NAMESPACE)
        await self._records.put(key_of(webhook.id), webhook, after=after)

    async def _follow(self, webhook_id: str) -> None:
        """Bring the workflow into line with the record, again if another node changes that meanwhile."""
        definitions, latest = self._board.definitions, await self._records.get(key_of(webhook_id))
        while True:
            found = latest
            if found is not None:
                text = _workflow_of(found.record)
                await definitions.put([Publication(OWN_NAMESPACE, webhook_id, None, webhook_id, text, "webhook")])
            else:
                await definitions.remove("workflow", OWN_NAMESPACE, webhook_id)
            if (latest := await self._records.get(key_of(webhook_id))) == found:
                return


def _without_secret(fields: dict[str, Any]) -> dict[str, Any]:
    others = {name: value for name, value in fields.items() if name != "secret"}
    return others | {"has_secret": bool(fields["secret"])} if "secret" in fields else others


def _workflow_of(webhook: Webhook) -> str:
    # What is published over NATS or HTTP has metadata, and must not pass for the engine's own news.
    tests = ["not event['metadata']", *(_test(name, wanted) for name, wanted in (webhook.filter or {}).items())]
    if webhook.event.startswith("document."):  # These are found afterwards, and may be older than the webhook.
        tests.append(f"event['timestamp'] >= {_literal(webhook.listening_since.isoformat())}")
    given = {"name": "{{ event['event_type'] }}", "at": "{{ event['timestamp'] }}", "payload": "{{ event['data'] }}"}
    condition = "{{ " + " and ".join(tests) + " }}"
    trigger = {"topic": WEBHOOK_TOPIC, "event_type": webhook.event, "match_expression": condition, "input": given}
    metadata = {"triggers": [trigger] if webhook.active else []}
    delivery = {"webhook": webhook.id, "event_type": "{{ name }}", "timestamp": "{{ at }}", "payload": "{{ payload }}"}
    document = {
        "header": {"schema_version": "2.0.0", "workflow_name": webhook.id, "metadata": metadata},
        "input": dict.fromkeys(given),
        "main": {"activity": {"type": NAME, "input": delivery}},
    }
    return json.dumps(document, indent=2)


def _test(name: str, wanted: Any) -> str:
    """Whether the field has one of the wanted values or, if it is a list, holds one."""
    field = f"event['data'].get({_literal(name)})"
    choices: Iterable[Any] = wanted if isinstance(wanted, list) else [wanted]
    values = f"({field} if isinstance({field}, list) else [{field}])"
    return f"any(value in [{', '.join(map(_literal, choices))}] for value in {values})"


def _literal(value: object) -> str:
    """Of a scalar. A brace in it must not end the expression."""
    return ascii(value).replace("{", r"\x7b").replace("}", r"\x7d")
