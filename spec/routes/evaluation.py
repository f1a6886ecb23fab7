"""An expression's tree as a function of the names in scope. It raises only `engine.expression`."""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from callboard.spec.expressions.guards.budget import BUDGET
from callboard.spec.limits import EXPRESSION_WORK, VALUE_SIZE
from callboard.spec.routes.syntax import Node
from callboard.spec.values import decimals
from callboard.spec.values.decimals import failure
from callboard.spec.wording import brief

Names = dict[str, Any]
Evaluate = Callable[[Names], Any]


def shown(value: Any) -> str:
    if type(value) is Decimal:
        return f"{value:.40g}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else brief(value)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return shown(value)
    if not decimals.is_number(value):
        raise failure(f"{shown(value)} cannot be put into text")
    return decimals.as_text(value)


def as_boolean(value: Any) -> bool:
    if type(value) is not bool:
        raise failure(f"{shown(value)} is not a boolean")
    return value


def as_list(value: Any) -> list[Any]:
    if type(value) is not list:
        raise failure(f"{shown(value)} is not a list")
    return value


def _joined(*texts: str) -> str:
    if sum(map(len, texts)) > VALUE_SIZE.value:
        raise failure(VALUE_SIZE.exceeded_by("the text"))
    return "".join(texts)


def _plus(left: Any, right: Any) -> Any:
    return _joined(left, right) if type(left) is str and type(right) is str else decimals.add(left, right)


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, list | dict) and isinstance(right, list | dict):
        raise failure("lists and objects cannot be compared")
    return decimals.equal(left, right)


def _item(base: Any, key: Any) -> Any:
    if type(base) is dict:
        return base.get(key) if type(key) is str else None
    return base[int(key)] if type(base) is list and decimals.is_whole(key) and 0 <= key < len(base) else None


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": _plus,
    "-": decimals.subtract,
    "*": decimals.multiply,
    "/": decimals.divide,
    "%": decimals.remainder,
    "==": _equal,
    "!=": lambda left, right: not _equal(left, right),
    "<": decimals.ordering(operator.lt),
    "<=": decimals.ordering(operator.le),
    ">": decimals.ordering(operator.gt),
    ">=": decimals.ordering(operator.ge),
}
_PREFIX: dict[str, Callable[[Any], Any]] = {
    "!": lambda value: not as_boolean(value),
    "-": lambda value: decimals.subtract(0, value),
    "+": lambda value: decimals.add(0, value),
}


def evaluator(node: Node) -> Evaluate:
    evaluate = _compiled(node)
    if not _has_map(node):
        return evaluate

    def with_budget(names: Names) -> Any:
        BUDGET.left = EXPRESSION_WORK.value
        return evaluate(names)

    return with_budget


def _has_map(node: Node) -> bool:
    return node.operation == "map" or any(map(_has_map, node.parts))


def _compiled(node: Node) -> Evaluate:
    value, parts = node.value, list(map(_compiled, node.parts))
    match node.operation, parts:
        case "name", _:
            return lambda names: names.get(value)
        case "member", [base]:
            return lambda names: found.get(value) if type(found := base(names)) is dict else None
        case "index", [base, key]:
            return lambda names: _item(base(names), key(names))
        case "list", _:
            return lambda names: [part(names) for part in parts]
        case "object", _:
            entries = list(zip(value, parts, strict=True))
            return lambda names: {key: part(names) for key, part in entries}
        case "text", _:
            return lambda names: _joined(*[as_text(part(names)) for part in parts])
        case "prefix", [operand]:
            apply = _PREFIX[value]
            return lambda names: apply(operand(names))
        case "choice", [test, chosen, otherwise]:
            return lambda names: chosen(names) if test(names) is True else otherwise(names)
        case "binary", [left, right]:
            return _binary(value, left, right)
        case "map", [source, body]:
            return _mapping(value, source, body)
    return lambda _: value


def _binary(sign: str, left: Evaluate, right: Evaluate) -> Evaluate:
    if sign == "??":
        return lambda names: right(names) if (found := left(names)) is None else found
    if sign == "&&":
        return lambda names: as_boolean(left(names)) and as_boolean(right(names))
    if sign == "||":
        return lambda names: as_boolean(left(names)) or as_boolean(right(names))
    apply = _BINARY[sign]
    return lambda names: apply(left(names), right(names))


def _mapping(parameters: tuple[str, ...], source: Evaluate, body: Evaluate) -> Evaluate:
    def evaluate(names: Names) -> list[Any]:
        items, inner, results = as_list(source(names)), dict(names), []
        BUDGET.left -= len(items)
        if BUDGET.left < 0:
            raise failure(EXPRESSION_WORK.exceeded_by("the work of map"))
        for index, item in enumerate(items):
            inner.update(zip(parameters, (item, index), strict=False))
            results.append(body(inner))
        return results

    return evaluate
