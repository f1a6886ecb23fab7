"""A step's properties, and the context that they are resolved in."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.expressions.surroundings import now
from callboard.spec.program.tree import Variables
from callboard.spec.steps.references import (
    MISSING,
    Path,
    Resolver,
    as_text,
    compile_value,
    find,
    look_up,
    look_up_folded,
    reference_in,
    template_parts,
)
from callboard.spec.values.encoded_lists import unfolded
from callboard.spec.values.moments import timestamp
from callboard.spec.values.plain import Encoded
from callboard.spec.wording import brief

_DOCUMENT = re.compile(r"doc:[\w-]+(@[0-9]+)?")
_SECRET = re.compile(r"orgconfig:([\w:.-]*\w)")

Part = str | dict[str, Any]


def is_reserved(name: str) -> bool:
    return name in ("input", "now") or name.startswith("__")


def misfit(name: str, wanted: str, value: Any) -> WorkflowError:
    shown = "null" if value is None else brief(value)
    return WorkflowError(f"{name!r} must be {wanted}, not {shown}", "ValidationError")


def output_name(*candidates: Any) -> str | None:
    """The first that is given."""
    name = next((candidate for candidate in candidates if candidate not in (None, "")), None)
    if name is not None and (not isinstance(name, str) or is_reserved(name)):
        raise WorkflowError(f"{brief(name)} cannot be the name of an output", "ValidationError")
    return name


class NeedsDocument(Exception):
    """Resolving cannot go on until the step has read this document."""

    def __init__(self, reference: str) -> None:
        self.reference = reference


class Visible:
    """The context as one step sees it."""

    __slots__ = ("documents", "is_from_model", "moment", "passed", "step", "variables")

    def __init__(
        self,
        variables: Variables,
        step: int,
        moment: Callable[[], datetime] = now,
        documents: Mapping[str, Any] | None = None,
        passed: Mapping[str, Any] | None = None,
        is_from_model: bool = False,
    ) -> None:
        self.variables = variables
        self.step = step
        self.moment = moment
        self.documents = documents or {}
        self.passed = passed or {}
        """For the file of a registered action: the properties of the step that calls it."""
        self.is_from_model = is_from_model

    def given(self, passed: Mapping[str, Any], *, is_from_model: bool) -> "Visible":
        return Visible(self.variables, self.step, self.moment, self.documents, passed, is_from_model)

    def get(self, name: str, default: Any, /) -> Any:
        for layer in self.variables.layers:
            if name in layer:
                return layer[name]
        if name == "now":
            return timestamp(self.moment())
        if name == "__step":
            return self.step
        if name == "__run_id":
            return self.variables.computed("__sys_info__", {})["workflow_id"]
        return self.passed.get(name, default)

    def for_template(self, path: Path) -> Any:
        # A model fills in `{{name}}`, but must not pass an `input` of its own for `{{input.customer}}` to read.
        if path[0] not in self.passed or (self.is_from_model and len(path) > 1):
            return look_up(self, path)
        return find(self.passed[path[0]], path[1:])

    def opened(self, value: Any) -> Any:
        """The content, if the value is a `doc:` reference. Raises NeedsDocument."""
        return unfolded(self.opened_folded(value))

    def opened_folded(self, value: Any) -> Any:
        if not isinstance(value, str) or not _DOCUMENT.fullmatch(value):
            return value
        if value not in self.documents:
            raise NeedsDocument(value)
        return self.documents[value]


class Confidential(dict[str, Any]):
    """Text in which the activity is to fill in secrets. Data is never of this class, so it cannot name one."""


def joined(parts: Iterable[Part]) -> str | Confidential:
    listed = [part for part in parts if part != ""]
    texts = [part for part in listed if isinstance(part, str)]
    return "".join(texts) if len(texts) == len(listed) else Confidential(parts=listed)


def parts_of(value: Any) -> list[Part]:
    return value["parts"] if type(value) is Confidential else [as_text(value)]


def own_parts(text: str) -> list[Part]:
    """The author's own text, split at the secrets that it names."""
    return [{"secret": piece} if index % 2 else piece for index, piece in enumerate(_SECRET.split(text))]


def secret_paths(value: Any, path: tuple[Any, ...] = ()) -> Iterator[list[Any]]:
    if type(value) is Confidential:
        yield list(path)
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from secret_paths(item, (*path, key))


def _compile_text(written: str, *, with_secrets: bool) -> Resolver:
    if _DOCUMENT.fullmatch(written):
        return lambda visible: visible.opened(written)  # type: ignore[attr-defined]
    if reference_in(written) is not None:
        return compile_value(written)
    pieces = [
        piece if isinstance(piece, tuple) else own_parts(piece) if with_secrets else [piece]
        for piece in template_parts(written)
    ]
    if len(pieces) == 1:
        constant = joined(pieces[0])
        return lambda _: constant

    def fill(visible: Any) -> str | Confidential:
        return joined(
            part
            for piece in pieces
            for part in (parts_of(visible.for_template(piece)) if isinstance(piece, tuple) else piece)
        )

    return fill


class Properties:
    """Compiled when first used, since only then is it known whether the step's action can take secrets."""

    def __init__(self, written: dict[str, Any], *, is_data: bool = False) -> None:
        self.written = written
        self._is_data = is_data
        self._compiled: dict[bool, dict[str, Resolver]] = {}

    def resolve(
        self, visible: Visible, *, with_secrets: bool = False, but: Iterable[str] = (), folded: Container[str] = ()
    ) -> dict[str, Any]:
        """Raises NeedsDocument. A property in `folded` that is a whole folded list is left so."""
        if self._is_data:
            return {name: value for name, value in self.written.items() if name not in but}
        if with_secrets not in self._compiled:
            text = partial(_compile_text, with_secrets=with_secrets)
            self._compiled[with_secrets] = {name: compile_value(item, text) for name, item in self.written.items()}
        return {
            name: (name in folded and self._folded(name, visible)) or resolve(visible)
            for name, resolve in self._compiled[with_secrets].items()
            if name not in but
        }

    @cached_property
    def _references(self) -> dict[str, Path | None]:
        return {name: reference_in(written) for name, written in self.written.items()}

    def _folded(self, name: str, visible: Visible) -> Encoded | None:
        path = self._references[name]
        found = visible.opened_folded(self.written[name]) if path is None else look_up_folded(visible, path)
        return found if type(found) is Encoded else None

    @cached_property
    def may_name_secrets(self) -> bool:
        return not self._is_data and _SECRET.search(repr(self.written)) is not None

    def rules(self) -> Any:
        """As written. Data is never evaluated, so it has none."""
        return MISSING if self._is_data else self.written.get("rules", MISSING)
