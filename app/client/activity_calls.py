"""The activities that the nodes and workers offer, and calls of one with no workflow around it: `board.activities`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from callboard.activities.catalog import builtin_activities, own_activities
from callboard.activities.common.declaring import missing_field, unknown_field
from callboard.activities.common.owners import Owners
from callboard.actors.behaviours.code.context import QUEUED_CALL
from callboard.actors.behaviours.effects import Open
from callboard.actors.behaviours.messages import Lineage, Start
from callboard.actors.behaviours.own_programs import call_in
from callboard.actors.runtime.catalog.activity_offers import offered
from callboard.actors.runtime.link.session import Session
from callboard.bus.store.store import Store
from callboard.client.calls import payload_of, value_of
from callboard.client.handle import Run
from callboard.spec.errors import Refused
from callboard.spec.program.activities import ActivityType
from callboard.spec.values import codec
from callboard.spec.wording import did_you_mean


class ActivityCalls:
    def __init__(self, store: Store, session: Session, run_of: Callable[[str], Run], owners: Owners) -> None:
        self._owners = owners
        self._store = store
        self._session = session
        self._run_of = run_of

    async def offered(self) -> dict[str, ActivityType]:
        """If no node has served the store yet, the built-in ones."""
        known, own = await offered(self._store) or builtin_activities(), own_activities()
        return {name: own.get(name, declared) for name, declared in known.items()}

    async def start(self, name: str, given: dict[str, Any], policy: Mapping[str, Any] | None = None) -> Run:
        """The call is a run. It is checked first, since a run that calls an unknown type is parked and not failed."""
        known = await offered(self._store) or builtin_activities()
        if (declared := known.get(name)) is None:
            hint = did_you_mean(name, known) or "`callboard activity list` shows those that there are"
            raise Refused(f"unknown activity type {name!r}; {hint}")
        fields = frozenset(given) if declared.fields is None else declared.fields
        if problem := unknown_field(given, fields) or missing_field(given, declared.required):
            raise Refused(f"{name}: {problem}")
        lineage = Lineage(os.urandom(16).hex())
        call = Start(QUEUED_CALL, codec.to_payload([name, payload_of("the input", given), dict(policy or {})]), lineage)
        run = self._run_of(f"{name[:128]}:{lineage.trace_id}")
        value_of(await self._session.call(run.id, Open(call_in(self._owners.namespace(), call), "generated")))
        return run
