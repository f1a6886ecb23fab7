"""One Python expression as a `Value`."""

import ast
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType
from typing import Any

from msgspec import Struct

from callboard.spec.expressions.binding import binder, unless_any
from callboard.spec.expressions.failures import failure
from callboard.spec.expressions.guards.budget import BUDGET
from callboard.spec.expressions.guards.mutation import mutated_names
from callboard.spec.expressions.helpers import HELPERS
from callboard.spec.expressions.modules import glom_members
from callboard.spec.expressions.rewriting import GUARDS, rewrite
from callboard.spec.expressions.syntax import FILE_NAME, parse, refusing_bad_syntax
from callboard.spec.limits import EXPRESSION_WORK
from callboard.spec.program.tree import COMPUTED_NAMES, Locals, Value, Variables

# C code such as `strftime` imports through its caller's builtins. The parser refuses the name, so authors cannot.
_BUILTINS = HELPERS | GUARDS | {"__import__": __import__}


def compile_expression(source: str, *, lazy_range: bool = False) -> Value:
    """Raises BadExpression."""
    return compile_tree(parse(source), source, lazy_range=lazy_range)


def compile_tree(tree: ast.expr, source: str, *, lazy_range: bool = False) -> Value:
    """The same for all or part of what `parse` gave for `source`."""
    compiled = _compile(tree, source, lazy_range=lazy_range)
    code, names, can_spend = compiled.code, compiled.names, compiled.can_spend
    mutated = unless_any(compiled.mutated & names)
    bind = binder(names, mutated)

    def evaluate(variables: Variables, local: Locals) -> Any:
        if can_spend:
            BUDGET.left = EXPRESSION_WORK.value
        try:
            return eval(code, bind(variables, local, {"__builtins__": _BUILTINS}))
        except Exception as error:
            raise failure(error, (local, *variables.layers)) from None

    if isinstance(tree, ast.Name) and names - COMPUTED_NAMES:
        return Value(_reader(tree.id, otherwise=evaluate), names)
    return Value(evaluate, unless_any(names), mutated)


def compile_glom_spec(source: str) -> Value:
    """Source for a glom spec, to be applied to all the visible variables. Raises BadExpression."""
    compiled = _compile(parse(source), source, is_glom_spec=True)
    mutated = None if compiled.mutated else compiled.mutated
    bind = binder(compiled.names | {"__context__"}, mutated)

    def evaluate(variables: Variables, local: Locals) -> Any:
        BUDGET.left = EXPRESSION_WORK.value
        try:
            scope = bind(variables, local, {"__builtins__": _glom_builtins()})
            return glom_members()["glom"](dict(scope["__context__"]), eval(compiled.code, scope))
        except Exception as error:
            raise failure(error) from None

    return Value(evaluate, None, mutated)


@cache
def _glom_builtins() -> dict[str, Any]:
    return glom_members() | _BUILTINS


class _Compiled(Struct, frozen=True):
    code: CodeType
    names: frozenset[str]
    mutated: frozenset[str]
    """With the variables of its lambdas, through which a glom spec changes its target."""
    can_spend: bool


def _compile(tree: ast.expr, source: str, *, lazy_range: bool = False, is_glom_spec: bool = False) -> _Compiled:
    nodes = list(ast.walk(tree))
    read = frozenset(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
    with refusing_bad_syntax(source):
        mutated = mutated_names(nodes, read, is_glom_spec=is_glom_spec)  # First: rewriting changes these nodes.
        code = compile(rewrite(tree, lazy_range=lazy_range), FILE_NAME, "eval")
    outer = frozenset(_global_names(code))
    can_spend = not outer.isdisjoint(GUARDS) or any(isinstance(node, ast.Call) for node in nodes)
    return _Compiled(code, read & outer, mutated, can_spend)


def _global_names(code: CodeType) -> Iterator[str]:
    """With attribute names among them, but no variable of a lambda or a comprehension."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _reader(name: str, otherwise: Callable[[Variables, Locals], Any]) -> Callable[[Variables, Locals], Any]:
    def read(variables: Variables, local: Locals) -> Any:
        if name in local:
            return local[name]
        for layer in variables.layers:
            if name in layer:
                return layer[name]
        return otherwise(variables, local)

    return read
