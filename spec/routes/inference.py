"""Gives an expression its type, and finds what could go wrong in it."""

from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct, structs

from callboard.spec.routes import types
from callboard.spec.routes.syntax import Node
from callboard.spec.routes.types import ANY, BOOLEAN, INTEGER, NEVER, NULL, NUMBER, STRING, UNKNOWN, Type, union

NUMBERS = ("integer", "number")
_GUARD = "give it a fallback with ??, or test it with `x != null ? ... : ...`"
_NARROW = "forward it as it is, or declare its shape in a result_schema"

Report = Callable[[tuple[Any, ...], str, str | None], None]


class Scope(Protocol):
    def type_at(self, path: tuple[str, ...]) -> Type | str | None:
        """Of a name or a path. Text says why it cannot be read, and None leaves it to the type of its base."""


class _Around(Struct, frozen=True):
    at: tuple[Any, ...]
    bound: dict[str, Type]
    present: tuple[Node, ...]
    """Expressions that a conditional has found not to be null."""


def _is_same(one: Node, other: Node) -> bool:
    is_alike = (one.operation, one.value, len(one.parts)) == (other.operation, other.value, len(other.parts))
    return is_alike and all(map(_is_same, one.parts, other.parts))


class Inference:
    """What is reported gets the type NEVER, so that one mistake makes one message."""

    def __init__(self, scope: Scope, report: Report) -> None:
        self._scope = scope
        self._report = report

    def type_of(self, node: Node) -> Type:
        return self._type(node, _Around((), {}, ()))

    def slot(self, node: Node, role: str, *kinds: str) -> Type:
        return self._operand(node, _Around(node.at or (), {}, ()), role, *kinds)

    def demand(self, found: Type, text: str, at: tuple[Any, ...], role: str, *kinds: str) -> Type:
        wrong = found.kinds - {"any", *kinds}
        if not wrong:
            return found
        if found == UNKNOWN:
            self._report(at, f"`{text}` cannot be {role}: the value is unknown", _NARROW)
        elif wrong == {"null"} and found != NULL:
            self._report(at, f"`{text}` can be null, so it cannot be {role}", _GUARD)
        else:
            wanted = " or ".join(kind for kind in kinds if kind != "integer" or "number" not in kinds)
            self._report(at, f"`{text}` cannot be {role}, which takes {wanted}: it is {found}", None)
        return NEVER

    def _operand(self, node: Node, around: _Around, role: str, *kinds: str) -> Type:
        return self.demand(self._type(node, around), node.text, around.at, role, *kinds)

    def _refuse(self, around: _Around, message: str, hint: str | None = None) -> Type:
        self._report(around.at, message, hint)
        return NEVER

    def _type(self, node: Node, around: _Around) -> Type:
        found = self._plain_type(node, around if node.at is None else structs.replace(around, at=node.at))
        return found.without_null() if any(_is_same(node, other) for other in around.present) else found

    def _plain_type(self, node: Node, around: _Around) -> Type:
        path = node.path()
        if path is not None and path[0] not in around.bound and (known := self._scope.type_at(path)) is not None:
            return self._refuse(around, f"`{node.text}` cannot be read: {known}") if isinstance(known, str) else known
        match node.operation, node.parts:
            case "constant", _:
                return types.scalar(types.kind_of(node.value))
            case "name", _:
                return around.bound[node.value]
            case "member", (base,):
                return self._member(node, self._type(base, around), around)
            case "index", (base, key):
                return self._index(node, self._type(base, around), key, around)
            case "list", parts:
                return types.list_of(union(*(self._type(part, around) for part in parts)))
            case "object", parts:
                return types.object_of({k: self._type(part, around) for k, part in zip(node.value, parts, strict=True)})
            case "text", parts:
                for part in parts:
                    self._operand(part, around, "put into text", "string", "boolean", *NUMBERS)
                return STRING
            case "prefix", (operand,):
                kinds = ("boolean",) if node.value == "!" else NUMBERS
                return self._operand(operand, around, f"an operand of {node.value}", *kinds)
            case "binary", (left, right):
                return self._binary(node, left, right, around)
            case "choice", (test, chosen, otherwise):
                return self._choice(test, chosen, otherwise, around)
            case "map", (source, body):
                return self._map(node.value, source, body, around)
        return NEVER

    def _member(self, node: Node, base: Type, around: _Around) -> Type:
        name, fields = node.value, base.fields
        if base == UNKNOWN:
            return self._refuse(around, f"cannot access .{name}: the value is unknown, in `{node.text}`", _NARROW)
        if base.kinds <= {"any", "null"}:
            return base
        if fields is None or (found := fields.named.get(name) or fields.others) is None:
            has = f"has only {', '.join(fields.named) or 'no declared keys'}" if fields else f"is {base}"
            return self._refuse(around, f"`{node.parts[0].text}` has no property {name!r}", f"it {has}")
        is_sure = base.kinds == {"object"} and name in fields.named and name not in fields.optional
        return found if is_sure else union(found, NULL)

    def _index(self, node: Node, base: Type, key: Node, around: _Around) -> Type:
        role = f"the key in `{node.text}`"
        if base == UNKNOWN:
            return self._refuse(around, f"cannot index `{node.text}`: the value is unknown", _NARROW)
        if base.kinds <= {"any", "null"}:
            self._operand(key, around, role, "integer", "string")
            return base
        if base.items is not None:
            self._operand(key, around, role, "integer")
            return union(base.items, NULL)
        if base.fields is None or base.fields.named or base.fields.others is None:
            hint = "only a list, or an object with nothing but additionalProperties, takes a computed key"
            return self._refuse(around, f"cannot index `{node.text}`", hint)
        self._operand(key, around, role, "string")
        return union(base.fields.others, NULL)

    def _binary(self, node: Node, left: Node, right: Node, around: _Around) -> Type:
        sign, role = node.value, f"an operand of {node.value}"
        if sign == "??":
            first, fallback = self._type(left, around), self._type(right, around)
            return union(first.without_null(), fallback) if first.scalars & {"null", "any", "unknown"} else first
        if sign in ("==", "!="):
            if all([self._type(side, around).kinds & {"array", "object"} for side in (left, right)]):  # noqa: C419
                self._refuse(around, f"lists and objects cannot be compared, in `{node.text}`")
            return BOOLEAN
        allowed = {"&&": ("boolean",), "||": ("boolean",), "%": ("integer",), "+": (*NUMBERS, "string")}
        sides = [self._operand(side, around, role, *allowed.get(sign, NUMBERS)) for side in (left, right)]
        if sign in ("&&", "||", "<", "<=", ">", ">="):
            return BOOLEAN
        kinds = sides[0].kinds | sides[1].kinds
        if "string" in kinds and not kinds.isdisjoint(NUMBERS):
            return self._refuse(around, f"+ cannot join a string and a number, in `{node.text}`", "use ${ } for text")
        if NEVER in sides:
            return NEVER
        if "string" in kinds:
            return STRING
        return NUMBER if sign == "/" or "number" in kinds else ANY if "any" in kinds and sign != "%" else INTEGER

    def _choice(self, test: Node, chosen: Node, otherwise: Node, around: _Around) -> Type:
        self._type(test, around)
        sides = {"==": around, "!=": around}
        if test.operation == "binary" and test.value in sides:
            tested = [part for part in test.parts if part.operation != "constant" or part.value is not None]
            if len(tested) == 1:
                sides[test.value] = structs.replace(around, present=(*around.present, *tested))
        return union(self._type(chosen, sides["!="]), self._type(otherwise, sides["=="]))

    def _map(self, parameters: tuple[str, ...], source: Node, body: Node, around: _Around) -> Type:
        listed = self._operand(source, around, "the list of map", "array")
        item = ANY if listed == ANY else listed.items or NEVER
        bound = around.bound | dict(zip(parameters, (item, INTEGER), strict=False))
        present = tuple(node for node in around.present if all(path[0] not in parameters for path in node.paths()))
        return types.list_of(self._type(body, _Around(around.at, bound, present)))
