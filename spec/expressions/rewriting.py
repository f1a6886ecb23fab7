"""Puts a call to a guard in the place of each operation that needs one. The rest of an expression runs as written.

A guard's name starts with `$`, which no source text can spell, so an author can neither reach nor hide one.
"""

import ast
from collections.abc import Callable
from typing import Any, NoReturn

from callboard.spec.expressions.guards.attributes import GUARDED_NAMES, get_attribute
from callboard.spec.expressions.guards.budget import charge, interruptible, length, paid_as_taken, paid_in_full
from callboard.spec.expressions.guards.formatting import format_value, steadied, steady
from callboard.spec.expressions.guards.operators import in_order, modulo, multiply, power, shift_left
from callboard.spec.expressions.helpers import HELPERS
from callboard.spec.values.sets import SortedSet

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Mult: multiply,
    ast.Pow: power,
    ast.LShift: shift_left,
    ast.Mod: modulo,
}
_SET_OPERATORS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.Sub)
_STEADY_STR = steady(str)


class _Bounds:
    """A range on the right of `in`. Python walks it only to look for something other than an int."""

    def __init__(self, *bounds: int) -> None:
        self.span = range(*bounds)

    def __contains__(self, item: Any) -> bool:
        if type(item) is not int:
            charge(length(self.span))
        return item in self.span


# A variable may have taken a builtin's name, so these three choose only when they see what the name gave.
def _unpaid_range(function: Any) -> Any:
    return range if function is HELPERS["range"] else function


def _bounds_only(function: Any) -> Any:
    return _Bounds if function is HELPERS["range"] else function


def _steady_str(function: Any) -> Any:
    return _STEADY_STR if function is str else function


def _undefined(name: str) -> NoReturn:
    raise NameError(f"name {name!r} is not defined")


_GUARDS: tuple[Any, ...] = (
    *_ARITHMETIC.values(),
    *(in_order, SortedSet, get_attribute, format_value, steadied, paid_as_taken, paid_in_full, interruptible),
    *(_unpaid_range, _bounds_only, _steady_str, _undefined),
)
GUARDS: dict[str, Any] = {f"${guard.__name__}": guard for guard in _GUARDS}


def rewrite(tree: ast.expr, *, lazy_range: bool) -> ast.Expression:
    """Takes `tree` apart."""
    body = _Rewriter().visit(tree)
    if lazy_range:
        _swap_range(body, _unpaid_range)
    return ast.fix_missing_locations(ast.Expression(body))


def _call(guard: Callable[..., Any], *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(f"${guard.__name__}", ast.Load()), list(arguments), [])


def _swap_range(node: ast.expr, guard: Callable[[Any], Any]) -> None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "range":
        node.func = _call(guard, node.func)


def _has_literal(node: ast.BinOp, *types: type) -> bool:
    return any(isinstance(side, ast.Constant) and isinstance(side.value, types) for side in (node.left, node.right))


class _Rewriter(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        # Python itself would answer for these two.
        if node.id in ("__builtins__", "__debug__") and isinstance(node.ctx, ast.Load):
            return _call(_undefined, ast.Constant(node.id))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        return _call(get_attribute, node.value, ast.Constant(node.attr)) if node.attr in GUARDED_NAMES else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "str":
            node.func = _call(_steady_str, node.func)
        elif name in ("map", "filter") and node.args and not isinstance(node.args[0], ast.Starred):
            node.args[0] = _call(interruptible, node.args[0])
        if name in ("max", "min", "sorted") or getattr(node.func, "attr", None) == "sort":
            for keyword in node.keywords:
                if keyword.arg == "key":
                    keyword.value = _call(interruptible, keyword.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, _SET_OPERATORS) and not _has_literal(node, int, float):
            return _call(in_order, node)
        guard = _ARITHMETIC.get(type(node.op))
        if guard is None or (guard is not modulo and _has_literal(node, float)):
            return node
        return _call(guard, node.left, node.right)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ops[-1], ast.In | ast.NotIn):
            _swap_range(node.comparators[-1], _bounds_only)
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        value = _call(steadied, node.value)
        if node.format_spec is None:
            return ast.FormattedValue(value, node.conversion, None)
        value = (
            node.value if node.conversion == -1 else ast.JoinedStr([ast.FormattedValue(value, node.conversion, None)])
        )
        return ast.FormattedValue(_call(format_value, value, node.format_spec), -1, None)

    def visit_Set(self, node: ast.Set) -> ast.expr:
        self.generic_visit(node)
        return _call(SortedSet, node)

    def visit_SetComp(self, node: ast.SetComp) -> ast.expr:
        return _call(SortedSet, self._pay_for_loops(node, paid_in_full))

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        return self._pay_for_loops(node, paid_in_full)

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        return self._pay_for_loops(node, paid_in_full)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        return self._pay_for_loops(node, paid_as_taken)

    def _pay_for_loops(
        self, node: ast.SetComp | ast.ListComp | ast.DictComp | ast.GeneratorExp, pay: Callable[[Any], Any]
    ) -> ast.expr:
        self.generic_visit(node)
        for loop in node.generators:
            _swap_range(loop.iter, _unpaid_range)
            loop.iter = _call(pay, loop.iter)
        return node
