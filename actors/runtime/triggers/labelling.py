"""The labels that a run starts with. They go into its stored start, so a replay never works them out again."""

from collections.abc import Mapping

from msgspec import structs

from callboard.actors.behaviours.messages import Failure, Lineage, ProgramRef
from callboard.actors.behaviours.own_programs import OWN_PROGRAMS
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.run.watchdog import THREAD, Watch
from callboard.actors.runtime.triggers.matching import Moment, RandomBytes
from callboard.spec.errors import WorkflowError
from callboard.spec.expressions import SURROUNDINGS
from callboard.spec.limits import OUT_OF_MEMORY, Overrun
from callboard.spec.program.labels import with_labels
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload


def with_own_labels(
    catalog: Catalog, ref: ProgramRef, given: Payload, lineage: Lineage, now_us: int, random_bytes: RandomBytes
) -> Lineage | Failure:
    """The workflow's own labels win over those of a parent, and lose to those of a caller or a trigger."""
    if ref in OWN_PROGRAMS or (definition := catalog.definition(ref)).program.labels is None:
        return lineage
    program, values = definition.program, codec.decode(given)
    if program.body.defaults and isinstance(values, Mapping | None):
        values = {**program.body.defaults, **(values or {})}
    assert program.labels is not None
    moment, watchdog = Moment(now_us, random_bytes), THREAD.watchdog
    token = SURROUNDINGS.set(moment)
    try:
        watchdog.watch = Watch()
        own = program.labels.evaluate(moment, {"input": values})
        labels = with_labels(lineage.labels, own) if lineage.callers else with_labels({}, own | lineage.labels)
    except WorkflowError as error:
        cause = f"{error.error_type}: {error.error_message}"
    except (Overrun, MemoryError) as overrun:
        cause = str(overrun) or OUT_OF_MEMORY
    else:
        return structs.replace(lineage, labels=labels)
    finally:
        watchdog.watch = None
        SURROUNDINGS.reset(token)
    refusal = WorkflowError(f"the labels of {definition.name!r} failed on this input with {cause}", "ValidationError")
    return structs.replace(Failure.of(refusal), code=400)
