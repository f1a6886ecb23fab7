"""Finds the comparisons with which a `match_expression` begins, such as `event["data"]["id"] == item`.

Only the leading operands of an `and` count. If one of them is false and those before it are true, the condition is
False and nothing else of it is evaluated, so it can neither fail nor change anything.
"""

import ast
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec import structs

from callboard.spec.expressions.expression import compile_expression
from callboard.spec.expressions.structures import constant
from callboard.spec.expressions.syntax import BadExpression, parse, whole_expression
from callboard.spec.program.tree import COMPUTED_NAMES, Comparison, Value

_EVENT = frozenset({"event"})
_TRUE = constant(True)

_compiled = lru_cache(maxsize=512)(compile_expression)


def with_comparisons(condition: Value, raw: Any) -> Value:
    """`condition` is what `compile_condition` made of `raw`."""
    if condition.mutated != frozenset():  # It might change the value that it compares with.
        return condition
    found: list[Comparison] = []
    try:
        for operand in _operands(raw):
            if (comparison := _comparison(operand)) is None:
                break
            found.append(comparison)
    except (BadExpression, RecursionError, ValueError):  # Reported already, or too large to be written out again.
        return condition
    while found and found[-1].value is _TRUE:  # Such a test is only worth having for the equality behind it.
        found.pop()
    return structs.replace(condition, comparisons=tuple(found))


def _operands(part: Any) -> Iterator[Any]:
    """Of `and`, written as a mapping or in an expression, in the order of evaluation."""
    if isinstance(part, str) and (source := whole_expression(part)) is not None:
        part = parse(source)
    match part:
        case {"and": [_, *_] as operands} | ast.BoolOp(op=ast.And(), values=operands):
            for operand in operands:
                yield from _operands(operand)
        case _:
            yield part


def _comparison(node: Any) -> Comparison | None:
    if not isinstance(node, ast.Compare) or len(node.ops) > 1:
        return None
    left, operator, right = node.left, node.ops[0], node.comparators[0]
    left_names, right_names = _names_read(left), _names_read(right)
    if left_names is None or right_names is None:
        return None
    if isinstance(operator, ast.Eq):
        for field, names, value, others in (
            (left, left_names, right, right_names),
            (right, right_names, left, left_names),
        ):
            if names == _EVENT and "event" not in others:
                return _comparing(field, _compiled(ast.unparse(value)))
    is_listed = isinstance(right, ast.List | ast.Tuple | ast.Set)
    if isinstance(operator, ast.In) and left_names == _EVENT and is_listed:
        return _comparing(left, _compiled(ast.unparse(right)), is_one_of=True)
    # Any other test of the event alone, such as `"id" in event["data"]`, counts as a field that has to be True.
    return _comparing(node, _TRUE) if left_names | right_names == _EVENT else None


def _comparing(field: ast.expr, value: Value, *, is_one_of: bool = False) -> Comparison:
    source = ast.unparse(field)
    return Comparison(source, _compiled(source), value, is_one_of)


def _names_read(node: ast.expr) -> frozenset[str] | None:
    """None unless it is a literal, a variable, or a part of one reached by subscripts and `get`."""
    match node:
        case ast.Name(id=name):
            return None if name in COMPUTED_NAMES else frozenset({name})
        case ast.Subscript(value=whole, slice=key):
            parts = [whole, key]
        case ast.Call(func=ast.Attribute(value=whole, attr="get"), args=arguments, keywords=[]):
            parts = [whole, *arguments]
        case _:
            return frozenset() if _is_literal(node) else None
    names = frozenset[str]()
    for part in parts:
        if (more := _names_read(part)) is None:
            return None
        names |= more
    return names


def _is_literal(node: ast.expr) -> bool:
    # `literal_eval` would also take `set()`, whose name a variable may have taken.
    kinds = ast.Constant | ast.List | ast.Tuple | ast.Set | ast.Dict | ast.UnaryOp | ast.USub | ast.Load
    return all(isinstance(part, kinds) for part in ast.walk(node))
