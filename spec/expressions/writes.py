"""The two shapes of expression that a write treats specially: a subscript as its target, an addition as its value."""

import ast
from typing import Any

from callboard.spec.errors import WorkflowError
from callboard.spec.expressions.expression import compile_tree
from callboard.spec.expressions.syntax import BadExpression, Report, parse, quote, whole_expression
from callboard.spec.program.tree import Value, is_reserved
from callboard.spec.values.storable import keep

_SHAPE = """write a name and its subscripts, as in '{{ plan["acts"][0] }}'"""


def parse_subscript(key: str, report: Report) -> tuple[str, tuple[Any, ...]] | None:
    """The name and the subscripts of a target such as `{{ plan["a"][0] }}`. None if a problem was reported."""
    try:
        return _subscript(key)
    except BadExpression as bad:
        bad.tell(report, ())
        return None


def _subscript(key: str) -> tuple[str, tuple[Any, ...]]:
    source = whole_expression(key)
    if source is None:
        raise BadExpression((f"the target {key!r} is not one whole expression", _SHAPE))
    node = parse(source)
    steps = []
    while isinstance(node, ast.Subscript):
        steps.append(_literal(node.slice, source))
        node = node.value
    if not (isinstance(node, ast.Name) and steps):
        raise BadExpression((f"the target {quote(source)} is not a subscript of a variable", _SHAPE))
    if is_reserved(node.id):
        raise BadExpression((f"the name {node.id!r} in the target {quote(source)} is reserved", None))
    return node.id, tuple(reversed(steps))


def _literal(node: ast.expr, source: str) -> Any:
    try:
        step = keep(ast.literal_eval(node))
        hash(step)
    except (ValueError, TypeError, WorkflowError):
        message = f"each subscript in the target {quote(source)} must be a literal key or index"
        raise BadExpression((message, "for a computed key, call .update({key: value}) in an expression")) from None
    return step


def compile_addition(name: str, raw: Any) -> Value | None:
    """The list in `{{ name + [...] }}`, if `raw` is just that and changes nothing in place."""
    source = whole_expression(raw) if isinstance(raw, str) else None
    if source is None:
        return None
    try:
        match parse(source):
            case ast.BinOp(left=ast.Name(id=left), op=ast.Add(), right=ast.List() as display) if left == name:
                addition = compile_tree(display, source)
                return addition if addition.mutated == frozenset() else None
    except BadExpression:
        pass  # Compiling the whole value reports it.
    return None
