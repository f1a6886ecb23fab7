"""What every part of the compiler needs: a field as a compiled value, and a way to report on it."""

from typing import Any, TypedDict

from msgspec.structs import replace

from callboard.spec.errors import Position, Problem, WorkflowError
from callboard.spec.expressions import Report, compile_condition, compile_value, constant, with_comparisons
from callboard.spec.program.tree import Handler, Output, Value
from callboard.spec.source.source_file import Path, SourceFile
from callboard.spec.values.storable import keep
from callboard.spec.wfspec.constants import with_constants
from callboard.spec.wfspec.shape import Model, ShapeChecker


class Common(TypedDict):
    """The fields that all tasks have."""

    place: str
    position: Position
    kind: str
    name: str | None
    skip_if: Value | None
    output: Output | None
    on_error: Handler | None
    result_is_read: bool
    raw_is_read: bool


def constant_of(value: Value) -> Any:
    """What a constant value gives. It reads no variables, so it is offered none."""
    assert value.is_constant
    return value.evaluate(None, {})  # type: ignore[arg-type]


class Reader:
    """One for each text."""

    def __init__(self, source: SourceFile, root: Path) -> None:
        self.source = source
        self.shapes = ShapeChecker(source)
        self.warnings: list[Problem] = []
        self.constants: dict[str, Any] = {}
        """Of the workflow that is being compiled."""
        self._root = root

    def place(self, path: Path) -> str:
        # Escaped as in a JSON pointer, so that a fact named `a/tasks/0` cannot take another task's place.
        return "/".join(str(step).replace("~", "~0").replace("/", "~1") for step in (*self._root, *path))

    def report(self, path: Path, message: str, hint: str | None = None, *, of_key: bool = False) -> None:
        if not self.shapes.is_blank(path):
            self.source.report(path, message, hint, of_key=of_key)

    def warn(self, path: Path, message: str, hint: str | None = None) -> None:
        self.warnings.append(Problem(self.source.position(path, of_key=True), message, hint))

    def claim(self, name: str, path: Path, claimed: dict[str, Path], what: str) -> None:
        """Records a name that must be unique."""
        first = claimed.setdefault(name, path)
        if first != path:
            self.report(path, f"the {what} {name!r} is already used on line {self.source.position(first).line}")

    def refuse_constant(self, name: str, path: Path, *, of_key: bool = True) -> None:
        """For the name of something that is written to."""
        if name in self.constants:
            self.report(path, f"{name!r} is a constant, and cannot be written to", "choose another name", of_key=of_key)

    def compiled(self, raw: Any, path: Path, *, is_aliased: bool = False, **options: Any) -> Value:
        return with_constants(compile_value(raw, self.reporter(path), **options), self.constants, is_aliased=is_aliased)

    def reporter(self, path: Path) -> Report:
        return lambda inner, message, hint: self.report((*path, *inner), message, hint)

    def value(self, model: Model, key: str) -> Value:
        return self.compiled(model.raw.get(key), (*model.at, key))

    def optional(self, model: Model | None, key: str) -> Value | None:
        if model is None or not model.has(key) or (*model.at, key) in self.shapes.blanked:
            return None
        return self.value(model, key)

    def values(self, model: Model | None, *keys: str) -> dict[str, Value]:
        """Those of these fields that are given."""
        return {key: value for key in keys if (value := self.optional(model, key)) is not None}

    def condition(self, model: Model, key: str) -> Value:
        return with_constants(compile_condition(model.raw.get(key), self.reporter((*model.at, key))), self.constants)

    def optional_condition(self, model: Model | None, key: str) -> Value | None:
        return self.condition(model, key) if model and model.has(key) else None

    def match_expression(self, model: Model | None) -> Value | None:
        condition = self.optional_condition(model, "match_expression")
        if model is None or condition is None:
            return None
        condition = with_comparisons(condition, model.raw["match_expression"])
        found = (replace(each, value=with_constants(each.value, self.constants)) for each in condition.comparisons)
        return replace(condition, comparisons=tuple(found))

    def kept(self, raw: Any, path: Path) -> Any:
        try:
            return keep(raw)
        except WorkflowError as error:
            self.report(path, error.error_message)
            return None

    def literal(self, raw: Any, path: Path) -> Value:
        return constant(self.kept(raw, path))
