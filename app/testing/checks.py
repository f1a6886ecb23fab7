"""What a case expects, and how an ending differs from that."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pprint import pformat
from typing import Any
from uuid import uuid4

from msgspec import Struct

from callboard.actors.behaviours.messages import Failure
from callboard.spec.errors import Position, WorkflowError
from callboard.spec.program.tree import Locals, Value
from callboard.spec.values.storable import keep

_SHOWN_CHARACTERS = 2000
_NAMES_LISTED = 20


class Names:
    """What an expression in a suite can see. The first layer that has a name wins."""

    def __init__(self, *layers: dict[str, Any]) -> None:
        self.layers = layers

    def computed(self, name: str, local: Locals) -> Any:
        return self.visible() if name == "__context__" else {}

    def own(self, name: str) -> None:
        """Each expression is given a copy to begin with."""

    def visible(self) -> dict[str, Any]:
        return {name: value for layer in reversed(self.layers) for name, value in layer.items()}

    def value_of(self, expression: Value) -> Any:
        layers = self.layers if expression.mutated == frozenset() else keep(self.layers)
        return keep(expression.evaluate(Names(*layers), {}))


class Ending(Struct, frozen=True):
    """It also gives the checks their clock and ids."""

    at: datetime
    seen: Any = None
    """The output, or in a unit test the context."""
    failure: Failure | None = None
    terminate_message: str | None = None

    def now(self) -> datetime:
        return self.at

    def uuid4(self) -> str:
        return str(uuid4())

    def __str__(self) -> str:
        if self.failure is not None:
            origin = self.failure.origin
            return f"failed with {self.failure}" + (f" (in {origin.task} at {origin.position})" if origin else "")
        return "completed" if self.terminate_message is None else f"terminated with {self.terminate_message!r}"


class Mismatch(Struct, frozen=True):
    position: Position
    message: str
    details: dict[str, Any] = {}
    """Values to show below the message, such as `expected` and `actual`."""

    def __str__(self) -> str:
        lines = [f"{self.position}: {self.message}"]
        width = max(map(len, self.details), default=0) + 4
        for label, value in self.details.items():
            lines.append(f"  {label}:".ljust(width) + shown(value).replace("\n", "\n" + " " * width))
        return "\n".join(lines)


class OutputCheck(Struct, frozen=True):
    position: Position
    name: str
    expected: Value


class Assertion(Struct, frozen=True):
    position: Position
    text: str
    condition: Value


class Wanted(Struct, frozen=True):
    """An `error` or a `terminate`, with those of its fields that are not null."""

    position: Position
    fields: dict[str, str]


class Checks(Struct, frozen=True):
    position: Position
    shared: dict[str, Any]
    """The suite's `test_data`."""
    outputs: list[OutputCheck]
    assertions: list[Assertion]
    error: Wanted | None
    terminate: Wanted | None

    def mismatches(self, ending: Ending) -> Iterator[Mismatch]:
        failure = ending.failure
        if failure is not None and self.error is None:
            yield Mismatch(self.position, f"the run {ending}")
            return
        error = None if failure is None else {"error_type": failure.error_type, "error_message": failure.message}
        yield from _unlike(self.error, error, "fail", ending)
        message = ending.terminate_message
        yield from _unlike(
            self.terminate, None if message is None else {"terminate_message": message}, "terminate", ending
        )
        if not self.outputs and not self.assertions:
            return
        if isinstance(ending.seen, dict):
            yield from self._of_outputs(ending.seen)
            yield from self._of_assertions(ending.seen)
        elif failure is not None:
            yield Mismatch(self.position, f"there is no output to check, as the run {ending}")
        else:
            yield Mismatch(self.position, "checks need an output that is a mapping", {"actual": ending.seen})

    def _of_outputs(self, seen: dict[str, Any]) -> Iterator[Mismatch]:
        # The shared values come first, or `total: '{{ total }}'` would compare the output with itself.
        names = Names(self.shared, seen)
        for check in self.outputs:
            try:
                expected = names.value_of(check.expected)
            except WorkflowError as error:
                yield Mismatch(check.position, f"the expected {check.name} raised {error.error_type}: {error}")
                continue
            if check.name not in seen:
                details = {"expected": expected, "there are": list(seen)[:_NAMES_LISTED]}
                yield Mismatch(check.position, f"{check.name} is missing", details)
            elif seen[check.name] != expected:
                inside = _first_difference(expected, seen[check.name])
                message = f"{check.name} differs" + (f", first at {check.name}{inside}" if inside else "")
                yield Mismatch(check.position, message, {"expected": expected, "actual": seen[check.name]})

    def _of_assertions(self, seen: dict[str, Any]) -> Iterator[Mismatch]:
        names = Names(seen, self.shared)
        for assertion in self.assertions:
            try:
                verdict = None if names.value_of(assertion.condition) else "is false"
            except WorkflowError as error:
                verdict = f"raised {error.error_type}: {error}"
            if verdict is not None:
                read = {
                    name: value for name, value in names.visible().items() if name in (assertion.condition.names or ())
                }
                yield Mismatch(assertion.position, f"{assertion.text} {verdict}", read)


def _unlike(wanted: Wanted | None, actual: dict[str, str] | None, verb: str, ending: Ending) -> Iterator[Mismatch]:
    if wanted is None:
        return
    if actual is None:
        details = {"expected": wanted.fields} if wanted.fields else {}
        yield Mismatch(wanted.position, f"the run should {verb}, but it {ending}", details)
        return
    for field, expected in wanted.fields.items():
        if actual[field] != expected:
            yield Mismatch(wanted.position, f"{field} differs", {"expected": expected, "actual": actual[field]})


def _first_difference(expected: Any, actual: Any) -> str:
    """As subscripts."""
    if isinstance(expected, list) and isinstance(actual, list):
        expected, actual = dict(enumerate(expected)), dict(enumerate(actual))
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            if key not in expected or key not in actual:
                return f"[{key!r}]"
            if expected[key] != actual[key]:
                return f"[{key!r}]{_first_difference(expected[key], actual[key])}"
    return ""


def shown(value: Any) -> str:
    """As Python writes it, since JSON would hide why a date differs from text, or a tuple from a list."""
    with suppress(ValueError):  # A number with too many digits.
        text = pformat(value, width=100, sort_dicts=False, compact=True)
        return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + " ..."
    return f"<a huge {type(value).__name__}>"
