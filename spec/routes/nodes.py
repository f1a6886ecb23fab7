"""The nodes of the program tree that only the routes language has."""

from msgspec import Struct

from callboard.spec.program.activities import RetryPolicy
from callboard.spec.program.tree import ByRef, Task, Value, WaitFor
from callboard.spec.routes.evaluation import Evaluate
from callboard.spec.routes.responses import Responses
from callboard.spec.routes.schemas import Schema
from callboard.spec.routes.types import Type
from callboard.spec.values.wildcards import fits

EXTERNAL_TOPIC = "external"
RAISED = {"raised": True}
"""The detail of the error that a `raise` ends a run with. It is what lets a parent catch it."""


class Route(Struct, frozen=True, kw_only=True):
    """To the task `goto`; or, with a `code`, out of the run; or else to its end."""

    goto: str | None = None
    code: str | None = None
    message: str = ""
    is_panic: bool = False


class Arm(Struct, frozen=True):
    case: Evaluate | None
    text: str
    route: Route


class Rule(Struct, frozen=True):
    patterns: tuple[str, ...]
    retry: RetryPolicy
    route: Route | None

    def matches(self, code: str) -> bool:
        return not self.patterns or any(matches(pattern, code) for pattern in self.patterns)


def matches(pattern: str, code: str) -> bool:
    return fits(pattern, code, "%")


class Spawn(Struct, frozen=True, kw_only=True):
    """A child, or all those of a `child_list`."""

    key: str | None
    """In a `child_map`."""
    source: ByRef
    inputs: Value
    """Gives a list, with one for each child."""
    schema: Schema | None


class External(WaitFor, kw_only=True):
    input: Value
    schema: Schema | None

    @property
    def depends_on_events(self) -> bool:
        return True


class Visit(Task, kw_only=True):
    """A task of a process. Its `name` is its id, its `kind` the type of its action, and its result the next id."""

    action: Task | None
    schema: Schema | None
    responses: Responses | None
    has_reply_fields: bool
    """Whether its fetch gives a mapping of `body` and those, and not the bare body."""
    spawns: tuple[Spawn, ...]
    shape: Evaluate | None
    """Its `output`."""
    arms: tuple[Arm, ...]
    rules: tuple[Rule, ...]

    @property
    def depends_on_events(self) -> bool:
        return bool(self.spawns)


class Process(Task, kw_only=True):
    visits: dict[str, Visit]
    # What a parent is checked against.
    input_schema: Schema | None
    output_types: tuple[Type, ...]
    """One for each way of ending."""

    @property
    def raised(self) -> set[str]:
        routes = [rule.route for visit in self.visits.values() for rule in visit.rules]
        routes += [arm.route for visit in self.visits.values() for arm in visit.arms]
        return {route.code for route in routes if route is not None and route.code and not route.is_panic}
