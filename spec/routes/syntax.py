"""Expressions and shapes, from text to a tree."""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal, DecimalException
from typing import Any, Literal

from msgspec import Struct

from callboard.spec.errors import WorkflowError
from callboard.spec.limits import NESTING
from callboard.spec.values import decimals

Operation = Literal[
    "constant", "name", "member", "index", "list", "object", "prefix", "binary", "choice", "map", "text", "invalid"
]

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<number>0[xX][0-9a-fA-F]+(?:_[0-9a-fA-F]+)*|{_DIGITS}(?:\.{_DIGITS})?(?:[eE][-+]?{_DIGITS})?)
    | (?P<word>\$error\b|[^\W\d]\w*)
    | (?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
    | (?P<sign>\?\?|\|\||&&|=>|[=!<>]=|\S|\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\x[0-9a-fA-F]{2}|\\.", re.DOTALL)
_ESCAPED = dict(zip("abfnrtv0\\'\"/", "\a\b\f\n\r\t\v\0\\'\"/", strict=True))
_CONSTANTS = {"true": True, "false": False, "null": None}
_LEVELS = (("||",), ("&&",), ("==", "!=", "<", "<=", ">", ">="), ("+", "-"), ("*", "/", "%"), ("??",))
_BINDING = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs}
_DOLLAR = re.compile(r"\$[${]")
_INSTEAD = {"and": "write &&", "or": "write ||", "=": "write ==", "in": "there is no 'in'"}


class BadSyntax(ValueError):
    pass


class Node(Struct, frozen=True, eq=False):
    operation: Operation
    value: Any = None
    """The constant, name, key, keys, sign or lambda's parameters."""
    parts: "tuple[Node, ...]" = ()
    text: str = ""
    """As it was written."""
    at: tuple[Any, ...] | None = None
    """Where it is in the document, for a value of a shape."""
    height: int = 1

    def path(self) -> tuple[Any, ...] | None:
        """If it is a name with constant keys below it."""
        if self.operation == "name":
            return (self.value,)
        base = self.parts[0].path() if self.operation in ("member", "index") else None
        if base is None or (self.operation == "index" and self.parts[1].operation != "constant"):
            return None
        return (*base, self.value if self.operation == "member" else self.parts[1].value)

    def paths(self, bound: frozenset[str] = frozenset()) -> Iterator[tuple[Any, ...]]:
        """All that it reads from outside itself."""
        if (path := self.path()) is not None:
            yield from () if path[0] in bound else (path,)
            return
        for number, part in enumerate(self.parts):
            yield from part.paths(bound | set(self.value) if self.operation == "map" and number else bound)


def parse_expression(text: str) -> Node:
    """Raises BadSyntax."""
    return _Parser(text, 0).up_to("")[0]


def parse_string(text: str) -> Node:
    """A string of a shape. Raises BadSyntax."""
    if text.lstrip().startswith("$:"):
        return parse_expression(text.lstrip()[2:])
    parts: list[Node] = []
    plain, position = "", 0
    while (found := _DOLLAR.search(text, position)) is not None:
        plain += text[position : found.start()]
        if found[0] == "$$":
            plain, position = plain + "$", found.end()
        else:
            block, position = _Parser(text, found.end()).up_to("}")
            parts += (Node("constant", plain), block)
            plain = ""
    last = Node("constant", plain + text[position:], text=text)
    return Node("text", None, (*parts, last), text) if parts else last


def parse_shape(written: Any, at: tuple[Any, ...], report: Callable[[tuple[Any, ...], str], None]) -> Node:
    if isinstance(written, dict):
        parts = tuple(parse_shape(item, (*at, key), report) for key, item in written.items())
        return Node("object", tuple(written), parts, "the object", at)
    if isinstance(written, list):
        parts = tuple(parse_shape(item, (*at, index), report) for index, item in enumerate(written))
        return Node("list", None, parts, "the list", at)
    if not isinstance(written, str):
        return Node("constant", written, (), str(written) if type(written) is Decimal else json.dumps(written), at)
    try:
        node = parse_string(written)
    except BadSyntax as bad:
        report(at, str(bad))
        return Node("invalid", at=at)
    return Node(node.operation, node.value, node.parts, node.text, at)


def _unescaped(found: re.Match[str]) -> str:
    escape = found[0]
    if len(escape) > 2:
        return str(json.loads(f'"{escape}"')) if escape[1] == "u" else chr(int(escape[2:], 16))
    if escape[1] not in _ESCAPED:
        raise BadSyntax(f"unknown escape {escape} in a string")
    return _ESCAPED[escape[1]]


class _Parser:
    def __init__(self, text: str, position: int) -> None:
        self.text = text
        self.depth = 0
        self.kind, self.token = "", ""
        self.start = self.end = self.last_end = position
        self.advance()

    def advance(self) -> str:
        token, self.last_end = self.token, self.end
        found = _TOKEN.match(self.text, self.end)
        assert found is not None
        assert found.lastgroup is not None
        self.kind, self.token, (self.start, self.end) = (
            found.lastgroup,
            found[found.lastgroup],
            found.span(found.lastgroup),
        )
        return token

    def takes(self, sign: str) -> bool:
        return self.token == sign and bool(self.advance())

    def refusal(self, message: str) -> BadSyntax:
        return BadSyntax(f"{message}, in `{self.text.strip()[:200]}`")

    def unexpected(self, wanted: str) -> BadSyntax:
        advice = f" ({_INSTEAD[self.token]})" if self.token in _INSTEAD else ""
        return self.refusal(f"expected {wanted} but found {repr(self.token) if self.token else 'the end'}{advice}")

    def expect(self, sign: str) -> None:
        if not self.takes(sign):
            raise self.unexpected(repr(sign))

    def node(self, start: int, operation: Operation, value: Any, *parts: Node) -> Node:
        height = 1 + max((part.height for part in parts), default=0)
        if height > 2 * NESTING.value:
            raise self.refusal(NESTING.exceeded_by("the expression's nesting"))
        return Node(operation, value, parts, self.text[start : min(self.last_end, start + 200)], None, height)

    def up_to(self, closing: str) -> tuple[Node, int]:
        node = self.expression()
        if self.token != closing:
            raise self.unexpected(repr(closing) if closing else "an operator")
        return node, self.end

    def expression(self) -> Node:
        start = self.start
        self.depth += 1
        if self.depth > NESTING.value // 2:  # Each level takes several frames of Python's stack.
            raise self.refusal("the expression is nested too deeply")
        node = self.binary(0)
        if self.takes("?"):
            chosen = self.expression()
            self.expect(":")
            node = self.node(start, "choice", None, node, chosen, self.expression())
        self.depth -= 1
        return node

    def binary(self, loosest: int) -> Node:
        start, left, last_sign = self.start, self.prefix(), None
        while _BINDING.get(self.token, -1) >= loosest:
            if last_sign == "??" != self.token:
                raise self.refusal(f"?? and {self.token} need parentheses, as in (a ?? b) {self.token} c")
            last_sign = self.advance()
            left = self.node(start, "binary", last_sign, left, self.binary(_BINDING[last_sign] + 1))
        return left

    def prefix(self) -> Node:
        signs = []
        while self.token in ("!", "-", "+"):
            signs.append((self.start, self.advance()))
        node = self.access()
        for start, sign in reversed(signs):
            node = self.node(start, "prefix", sign, node)
        return node

    def access(self) -> Node:
        start, node = self.start, self.atom()
        while True:
            if self.takes("."):
                node = self.node(start, "member", self.word(), node)
            elif self.takes("["):
                key = self.expression()
                self.expect("]")
                if key.operation == "constant" and isinstance(key.value, str):
                    node = self.node(start, "member", key.value, node)
                else:
                    node = self.node(start, "index", None, node, key)
            else:
                return node

    def word(self) -> str:
        if self.kind != "word":
            raise self.unexpected("a name")
        return self.advance()

    def string(self) -> str:
        return _ESCAPE.sub(_unescaped, self.advance()[1:-1])

    def number(self) -> decimals.Number:
        digits = self.advance().replace("_", "")
        try:
            return decimals.settled(Decimal(int(digits, 16) if digits[:2].lower() == "0x" else digits))
        except (WorkflowError, DecimalException):
            raise self.refusal("a number has too many digits") from None

    def atom(self) -> Node:
        start = self.start
        if self.kind in ("number", "string"):
            return self.node(start, "constant", self.number() if self.kind == "number" else self.string())
        if self.takes("("):
            node = self.expression()
            self.expect(")")
            return node
        if self.takes("["):
            return self.node(start, "list", None, *self.listed("]", self.expression))
        if self.takes("{"):
            entries = self.listed("}", self.entry)
            if len(dict(entries)) < len(entries):
                raise self.refusal("an object has the same key twice")
            return self.node(start, "object", tuple(dict(entries)), *dict(entries).values())
        if self.kind != "word":
            raise self.unexpected("a value")
        name = self.advance()
        if name in _CONSTANTS:
            return self.node(start, "constant", _CONSTANTS[name])
        if not self.takes("("):
            return self.node(start, "name", name.removeprefix("$"))
        if name != "map":
            raise self.refusal(f"there is no function {name!r}: the only one is map")
        source = self.expression()
        self.expect(",")
        parameters = self.listed(")", self.word) if self.takes("(") else [self.word()]
        if not 1 <= len(set(parameters)) == len(parameters) <= 2:
            raise self.refusal("the lambda of map is x => ... or (x, i) => ...")
        self.expect("=>")
        body = self.expression()
        self.expect(")")
        return self.node(start, "map", tuple(parameters), source, body)

    def entry(self) -> tuple[str, Node]:
        key = self.string() if self.kind == "string" else self.word()
        self.expect(":")
        return key, self.expression()

    def listed(self, closing: str, item: Callable[[], Any]) -> list[Any]:
        items = []
        while not self.takes(closing):
            items.append(item())
            if self.token != closing:
                self.expect(",")
        return items
