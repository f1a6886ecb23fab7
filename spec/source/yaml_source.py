"""Safe YAML 1.1, read together with the position of everything in it.

Values are built here from libyaml's events, on a stack of our own. The library's composer recurses in C, so deep
nesting would crash it before any limit could be applied, and its constructor lets a repeated key win silently.
"""

import math
import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

import yaml
from msgspec import Struct, structs

from callboard.spec.errors import InvalidDocument, Position, Problem
from callboard.spec.limits import DOCUMENT_SIZE, NESTING, VALUE_SIZE, Limit
from callboard.spec.source.source_file import SourceFile, Spot, lookalike_problem

_STANDARD = "tag:yaml.org,2002:"
_SCALAR_TAGS = frozenset(_STANDARD + name for name in ("null", "bool", "int", "float", "binary", "timestamp"))
_QUOTE_BRACES = ("YAML reads an unquoted {{ }} as a mapping", "put the whole value in quotes: '{{ ... }}'")
_LINE_BREAK = re.compile(r"\r\n|[\n\r\x85\u2028\u2029]")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_PADDED_NUMBER = re.compile(r"[-+]?0[0-9]|\+[0-9_]+$")
_NO_KEY, _MERGE_KEY, _UNUSABLE_KEY = object(), object(), object()


def read_source(text: str, file: str, *, json_only: bool = False, fraction: Callable[[str], Any] = float) -> SourceFile:
    """Raises InvalidDocument if the text cannot be read to its end. Lesser faults are left in `problems`.

    With `json_only`, keys, dates and clock times stay text, and what else JSON has no type for is a fault.
    `fraction` reads a number with a point.
    """
    return _Reader(text, file, DOCUMENT_SIZE, fraction, is_input=False, json_only=json_only).read()


def read_data(text: str, file: str, fraction: Callable[[str], Any] = float) -> Any:
    """The value in a file of input, which may be as large as any other value. Raises InvalidDocument."""
    source = _Reader(text, file, VALUE_SIZE, fraction, is_input=True).read()
    if source.problems or source.misreadings:
        raise InvalidDocument([*source.problems, *source.misreadings])
    return source.data


class _Anchored(Struct):
    value: Any
    spot: Spot
    size: int
    """Its length in the text, with the aliases inside it written out."""
    height: int


class _Open(Struct):
    """A mapping or list whose end has not been read yet."""

    start: Any
    value: Any
    spot: Spot
    inside: dict[Any, Spot]
    size_before: int
    height: int = 1
    key: Any = _NO_KEY
    key_spot: Spot | None = None
    merged: list[tuple[dict[Any, Any], Spot]] = []
    is_expression: bool = False


def _unshared(value: Any) -> Any:
    """Unlike `copy.deepcopy`, this makes two copies of what occurs twice."""
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return type(value)(map(_unshared, value))
    return value


def _spot_of(mark: Any) -> Spot:
    return Spot(mark.line + 1, mark.column + 1)


class _Reader:
    def __init__(
        self,
        text: str,
        file: str,
        limit: Limit,
        fraction: Callable[[str], Any],
        *,
        is_input: bool,
        json_only: bool = False,
    ) -> None:
        self.fraction = fraction
        self.json_only = json_only
        self.text = text.removeprefix("\ufeff")
        self.file = file
        self.limit = limit
        self.is_input = is_input
        self.problems: list[Problem] = []
        self.misreadings: list[Problem] = []
        # A lone surrogate is passed on so that libyaml refuses it, with its offset.
        self.encoded = self.text.encode(errors="surrogatepass")
        self.loader = yaml.CSafeLoader(self.encoded)
        self.size = len(self.encoded)
        self.anchors: dict[str, _Anchored | None] = {}
        self.bare_scalars: dict[str, Any] = {}
        self.stack: list[_Open] = []
        self.lines_with_bare_braces: set[int] = set()

    def report(self, spot: Spot, message: str, hint: str | None = None) -> None:
        self.problems.append(Problem(Position(self.file, spot.line, spot.column), message, hint))

    def refusal(self, spot: Spot, message: str, hint: str | None = None) -> InvalidDocument:
        self.report(spot, message, hint)
        return InvalidDocument(self.problems)

    def read(self) -> SourceFile:
        if self.size > self.limit.value:
            raise self.refusal(Spot(1, 1), self.limit.exceeded_by("the file"))
        try:
            data, root = self.only_document()
        except yaml.MarkedYAMLError as error:
            raise self.syntax_refusal(error) from None
        except yaml.reader.ReaderError as error:
            lines = _LINE_BREAK.split(self.encoded[: error.position].decode(errors="ignore"))
            raise self.refusal(Spot(len(lines), len(lines[-1]) + 1), f"not YAML text: {error.reason}") from None
        # Copying last means that an alias bomb is refused before any of it is built.
        return SourceFile(self.file, _unshared(data) if self.anchors else data, root, self.problems, self.misreadings)

    def only_document(self) -> tuple[Any, Spot]:
        documents: list[tuple[Any, Spot]] = []
        while not isinstance(event := self.next_event(), yaml.StreamEndEvent):
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            first = self.next_event()
            if isinstance(first, yaml.ScalarEvent) and first.implicit[0] and not first.value:
                continue  # A stray `---` with nothing after it.
            if documents:
                message = "a second YAML document starts here, but a file holds only one"
                raise self.refusal(_spot_of(event.start_mark), message, "move it to a file of its own")
            documents.append(self.build(first))
        if not documents:
            raise self.refusal(Spot(1, 1), "the file is empty")
        return documents[0]

    def next_event(self) -> Any:
        return self.loader.get_event()

    def build(self, event: Any) -> tuple[Any, Spot]:
        while True:
            cls = type(event)
            if cls is yaml.MappingStartEvent or cls is yaml.SequenceStartEvent:
                self.open(event)
            else:
                finish = (
                    self.scalar if cls is yaml.ScalarEvent else self.alias if cls is yaml.AliasEvent else self.close
                )
                value, spot = finish(event)
                if not self.stack:
                    return value, spot
                self.add(self.stack[-1], value, spot)
            event = self.next_event()

    def open(self, event: Any) -> None:
        spot = _spot_of(event.start_mark)
        if len(self.stack) >= NESTING.value:
            raise self.refusal(spot, NESTING.exceeded_by("the nesting here"))
        is_mapping = type(event) is yaml.MappingStartEvent
        if is_mapping and self.stack:
            parent = self.stack[-1]
            if self.text.startswith("{{", parent.start.start_mark.index) and parent.start.flow_style:
                if not parent.is_expression:
                    self.report(parent.spot, *_QUOTE_BRACES)
                    self.lines_with_bare_braces.add(parent.spot.line)
                parent.is_expression = True
        if event.anchor:
            self.anchors[event.anchor] = None
        self.stack.append(_Open(event, {} if is_mapping else [], spot, {}, self.size))

    def close(self, event: Any) -> tuple[Any, Spot]:
        closed = self.stack.pop()
        start, end = closed.start.start_mark.index, event.end_mark.index
        if closed.merged:
            self.merge(closed)
        value = self.text[start:end] if closed.is_expression else self.tagged_collection(closed)
        if not self.is_input:
            closed.spot.inside = closed.inside
        if type(value) is list and str in map(type, value):  # As the code of Norway is among those of other countries.
            words = (spot for spot in closed.inside.values() if spot.lookalike and spot.word)
            self.misreadings += (lookalike_problem(self.file, spot) for spot in words)
        if closed.start.anchor:
            size = end - start + self.size - closed.size_before
            self.anchors[closed.start.anchor] = _Anchored(value, closed.spot, size, closed.height)
        self.grow(closed.height)
        return value, closed.spot

    def grow(self, child_height: int) -> None:
        if self.stack:
            self.stack[-1].height = max(self.stack[-1].height, child_height + 1)

    def merge(self, mapping: _Open) -> None:
        """A mapping's own keys win, and then the mapping that was named first."""
        values: dict[Any, Any] = {}
        spots: dict[Any, Spot] = {}
        for value, spot in reversed(mapping.merged):
            values.update(value)
            spots.update(spot.inside or {})
        mapping.value = values | mapping.value
        mapping.inside = spots | mapping.inside

    def tagged_collection(self, closed: _Open) -> Any:
        tag, value = closed.start.tag, closed.value
        if tag is None:
            return value
        match tag.removeprefix(_STANDARD), value:
            case ("!", _) | ("map", dict()) | ("seq", list()):
                return value
            case _ if self.json_only:
                pass
            case "set", dict():
                return set(value)
            case "omap" | "pairs", list() if all(isinstance(item, dict) and len(item) == 1 for item in value):
                return [pair for item in value for pair in item.items()]
        self.report_tag(closed.spot, tag)
        return value

    def report_tag(self, spot: Spot, tag: str) -> None:
        hint = "text that starts with ! needs quotes"
        self.report(spot, f"the YAML tag {tag.replace(_STANDARD, '!!')} cannot be used here", hint)

    def alias(self, event: Any) -> tuple[Any, Spot]:
        spot = _spot_of(event.start_mark)
        if event.anchor not in self.anchors:
            hint = "text that starts with * needs quotes"
            raise self.refusal(spot, f"the alias *{event.anchor} has no anchor &{event.anchor} before it", hint)
        anchored = self.anchors[event.anchor]
        if anchored is None:
            raise self.refusal(spot, f"the alias *{event.anchor} is recursive: it is inside the value that it names")
        self.size += anchored.size
        if self.size > self.limit.value:
            raise self.refusal(spot, self.limit.exceeded_by("the file, with its aliases written out,"))
        if len(self.stack) + anchored.height > NESTING.value:
            raise self.refusal(spot, NESTING.exceeded_by(f"the nesting, with the alias *{event.anchor} written out,"))
        self.grow(anchored.height)
        return anchored.value, structs.replace(anchored.spot, line=spot.line, column=spot.column, key=None)

    def scalar(self, event: Any) -> tuple[Any, Spot]:
        spot = _spot_of(event.start_mark)
        value = text = event.value
        if is_bare := event.tag is None and event.implicit[0]:
            if text == "<<" and self.stack and self.wants_key(self.stack[-1]):
                return _MERGE_KEY, spot
            value = self.bare_scalar(text, spot)
        elif event.tag in _SCALAR_TAGS:
            value = self.construct(event.tag, text, spot)
        elif event.tag not in (None, "!", _STANDARD + "str"):
            self.report_tag(spot, event.tag)
        if self.json_only and type(value) is not str:
            value = self.as_json(value, text, spot)
        if type(value) is bool:
            spot.word = text
        if is_bare and type(value) is not str:
            self.check_reading(value, text, spot)
        if event.anchor:
            self.anchors[event.anchor] = _Anchored(value, spot, len(text), 0)
        return value, spot

    def check_reading(self, value: Any, text: str, spot: Spot) -> None:
        """YAML 1.1 makes numbers and booleans of postal codes, clock times, telephone numbers and short words."""
        if type(value) is bool:
            if text.lower() not in ("true", "false"):
                spot.lookalike = text
                # Input has nothing to show that a boolean is meant, and capitals suggest a code anywhere.
                if self.is_input or text.isupper():
                    self.misreadings.append(lookalike_problem(self.file, spot))
        elif isinstance(value, date):
            spot.lookalike = text
        elif ":" in text or _PADDED_NUMBER.match(text):
            message, hint = (
                f"YAML reads a bare {text} as the number {value}",
                f"write '{text}' in quotes, or else {value}",
            )
            self.misreadings.append(Problem(Position(self.file, spot.line, spot.column), message, hint))

    def as_json(self, value: Any, text: str, spot: Spot) -> Any:
        is_key = bool(self.stack) and self.wants_key(self.stack[-1])
        if is_key or ":" in text or not isinstance(value, int | float | Decimal | None):
            return text
        if type(value) is float and not math.isfinite(value):
            self.report(spot, f"{text} is not a finite number", "if it is text, put it in quotes")
        return value

    def bare_scalar(self, text: str, spot: Spot) -> Any:
        if text not in self.bare_scalars:
            tag = self.loader.resolve(yaml.ScalarNode, text, (True, False))
            if self.json_only and tag.endswith("timestamp"):
                return text
            self.bare_scalars[text] = self.construct(tag, text, spot) if tag in _SCALAR_TAGS else text
        return self.bare_scalars[text]

    def construct(self, tag: str, text: str, spot: Spot) -> Any:
        try:
            value = self.loader.yaml_constructors[tag](self.loader, yaml.ScalarNode(tag, text))
            is_decimal = type(value) is float and math.isfinite(value) and ":" not in text
            return self.fraction(text.replace("_", "")) if is_decimal else value
        except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError):
            # The constructors do not check their input, and fail in whichever way it leads them to.
            message = f"{text[:60]!r} is not a valid YAML {tag.removeprefix(_STANDARD)}"
            self.report(spot, message, "if it is text, put it in quotes")
            return text

    @staticmethod
    def wants_key(parent: _Open) -> bool:
        return parent.key is _NO_KEY and type(parent.value) is dict

    def add(self, parent: _Open, value: Any, spot: Spot) -> None:
        if type(parent.value) is list:
            if not self.is_input:
                parent.inside[len(parent.value)] = spot
            parent.value.append(value)
        elif parent.key is _NO_KEY:
            parent.key, parent.key_spot = self.checked_key(parent, value, spot), spot
        else:
            key, parent.key = parent.key, _NO_KEY
            if key is _MERGE_KEY:
                self.add_merge(parent, value, spot)
            elif key is not _UNUSABLE_KEY:
                spot.key = parent.key_spot
                parent.value[key], parent.inside[key] = value, spot

    def checked_key(self, parent: _Open, key: Any, spot: Spot) -> Any:
        if isinstance(key, dict | list | set):
            if not parent.is_expression:
                self.report(spot, "a mapping or list cannot be a key", "if it is text, put it in quotes")
            return _UNUSABLE_KEY
        if key in parent.inside:
            first = parent.inside[key].key or spot
            message = f"duplicate key {spot.word or key!r}, on lines {first.line} and {spot.line}"
            self.report(spot, message, "remove or rename one of them")
            return _UNUSABLE_KEY
        return key

    def add_merge(self, parent: _Open, value: Any, spot: Spot) -> None:
        if isinstance(value, dict):
            parent.merged.append((value, spot))
        elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
            inside = spot.inside or {}
            parent.merged.extend((item, inside.get(index, spot)) for index, item in enumerate(value))
        else:
            self.report(spot, "the merge key << takes a mapping or a list of mappings")

    def syntax_refusal(self, error: yaml.MarkedYAMLError) -> InvalidDocument:
        """libyaml names the token that it stumbled on, which is seldom the cause."""
        spot = _spot_of(error.problem_mark)
        if any(part.is_expression for part in self.stack) or spot.line in self.lines_with_bare_braces:
            return InvalidDocument(self.problems)
        if error.problem == "exceeded maximum nesting depth":  # Its scanner reads ahead of our own check.
            return self.refusal(spot, NESTING.exceeded_by("the nesting here"))
        line = "".join(_LINE_BREAK.split(self.text)[spot.line - 1 : spot.line])
        if "\t" in line[: len(line) - len(line.lstrip(" \t-"))]:
            return self.refusal(spot, "YAML does not allow a tab in indentation", "indent with spaces")
        if line.startswith("```"):
            return self.refusal(spot, "this line is Markdown, and not YAML", "remove the fence around the document")
        message = f"not valid YAML: {error.problem}"
        if "\xa0" in "".join(_LINE_BREAK.split(self.text)[max(0, spot.line - 2) : spot.line]):
            return self.refusal(spot, message, "this line or the one before has a no-break space; use ordinary spaces")
        if error.context and error.context_mark:
            message += f" ({error.context} from line {error.context_mark.line + 1})"
        if "{{" in _QUOTED.sub("", line):
            return self.refusal(spot, f"{message}, on a line with an unquoted {{{{ }}}}", _QUOTE_BRACES[1])
        return self.refusal(spot, message)
