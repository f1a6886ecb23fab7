"""Pausing a workflow's triggers. What they would have taken meanwhile waits among the dead letters."""

from typing import TYPE_CHECKING

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.spec.errors import Refused
from callboard.spec.program.refs import Ref

if TYPE_CHECKING:
    from callboard.client.dead_letters import DeadLetters

_MOST_ROUNDS = 5


async def pause_triggers(catalog: Catalog, workflow: Ref) -> int:
    if not (count := len(catalog.triggers.of(workflow))):
        raise Refused(f"the workflow {workflow.name!r} has no triggers")
    await catalog.set_triggers_paused(workflow, is_paused=True)
    return count


async def resume_triggers(catalog: Catalog, dead_letters: "DeadLetters", workflow: Ref) -> int:
    count = await catalog.resume_triggers(workflow)
    if workflow in catalog.triggers.paused:
        count = len(catalog.triggers.of(workflow))
        # While new events are still kept, so that they stay behind the older ones. Each round is shorter than the last.
        for _ in range(_MOST_ROUNDS):
            if not await dead_letters.release(workflow):
                break
        await catalog.set_triggers_paused(workflow, is_paused=False)
    await dead_letters.release(workflow)
    return count
