"""What a workflow's header works out from a run's input: its labels, and the key of its limit.

They go into the run's log with its start, so a replay never works them out again.
"""

from collections.abc import Callable
from typing import TypeVar

from msgspec import structs

from callboard.actors.behaviours.messages import Failure, Lineage, ProgramRef, Quota, Start
from callboard.actors.behaviours.own_programs import OWN_PROGRAMS
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.run.watchdog import THREAD, Watch
from callboard.actors.runtime.triggers.matching import Moment, RandomBytes, input_as_seen, workflow_quota
from callboard.spec.errors import WorkflowError
from callboard.spec.expressions import SURROUNDINGS
from callboard.spec.limits import OUT_OF_MEMORY, Overrun
from callboard.spec.program.labels import with_labels
from callboard.spec.values.codec import Payload

_T = TypeVar("_T")


def with_own_labels(
    catalog: Catalog, ref: ProgramRef, given: Payload, lineage: Lineage, now_us: int, random_bytes: RandomBytes
) -> Lineage | Failure:
    """The workflow's own labels win over those of a parent, and lose to those of a caller or a trigger."""
    if ref in OWN_PROGRAMS or (written := (definition := catalog.definition(ref)).program.labels) is None:
        return lineage

    def labelled(moment: Moment) -> Lineage:
        own = written.evaluate(moment, {"input": input_as_seen(given, definition.program.body.defaults)})
        labels = with_labels(lineage.labels, own) if lineage.callers else with_labels({}, own | lineage.labels)
        return structs.replace(lineage, labels=labels)

    return _watched(labelled, Moment(now_us, random_bytes), f"the labels of {definition.name!r}")


def own_quota(catalog: Catalog, start: Start, now_us: int, random_bytes: RandomBytes) -> Quota | Failure | None:
    ref = start.program
    if ref in OWN_PROGRAMS or (limit := (definition := catalog.definition(ref)).program.limit) is None:
        return None
    workflow = structs.replace(catalog.publication(ref).ref, name=definition.name)
    return _watched(
        lambda moment: workflow_quota(limit, workflow, ref.place, start.input, moment),
        Moment(now_us, random_bytes),
        f"the key of the limit of {definition.name!r}",
    )


def _watched(work: Callable[[Moment], _T], moment: Moment, what: str) -> _T | Failure:
    watchdog, token = THREAD.watchdog, SURROUNDINGS.set(moment)
    try:
        watchdog.watch = Watch()
        return work(moment)
    except WorkflowError as error:
        cause = f"{error.error_type}: {error.error_message}"
    except (Overrun, MemoryError) as overrun:
        cause = str(overrun) or OUT_OF_MEMORY
    finally:
        watchdog.watch = None
        SURROUNDINGS.reset(token)
    failure = Failure.of(WorkflowError(f"{what} failed on this input with {cause}", "ValidationError"))
    return structs.replace(failure, code=400)
