"""Logs the triggers that are set aside, and stores those that this node has set aside itself."""

import logging
from contextlib import suppress

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.spec.errors import Unavailable

_log = logging.getLogger("callboard")


async def report_breakers(catalog: Catalog) -> None:
    triggers, logged = catalog.triggers, set[tuple[str, str | None]]()
    with suppress(Unavailable):
        while True:
            triggers.breaker_changed.clear()
            set_aside = {(live.key, live.version): live for live in triggers.all() if live.breaker.cause is not None}
            for live in (live for name, live in set_aside.items() if name not in logged):
                _log.warning("%s", live.why_set_aside)
            logged = set(set_aside)
            await catalog.store_breakers()
            await triggers.breaker_changed.wait()
