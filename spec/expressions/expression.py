"""One Python expression as a `Value`."""

import ast
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType
from typing import Any

from callboard.spec.expressions.binding import binder, unless_any
from callboard.spec.expressions.budget import BUDGET
from callboard.spec.expressions.failures import failure
from callboard.spec.expressions.helpers import HELPERS
from callboard.spec.expressions.modules import glom_members
from callboard.spec.expressions.mutation import mutated_names
from callboard.spec.expressions.rewriting import GUARDS, rewrite
from callboard.spec.expressions.syntax import FILE_NAME, parse, refusing_bad_syntax
from callboard.spec.limits import EXPRESSION_WORK
from callboard.spec.program import COMPUTED_NAMES, Locals, Value, Variables

# C code such as `strftime` imports through its caller's builtins. The parser refuses the name, so authors cannot.
_BUILTINS = HELPERS | GUARDS | {"__import__": __import__}


def compile_expression(source: str, *, lazy_range: bool = False) -> Value:
    """Raises BadExpression."""
    return compile_tree(parse(source), source, lazy_range=lazy_range)


def compile_tree(tree: ast.expr, source: str, *, lazy_range: bool = False) -> Value:
    """The same for all or part of what `parse` gave for `source`."""
    nodes = list(ast.walk(tree))
    code, names = _compile(tree, nodes, source, lazy_range=lazy_range)
    mutated = unless_any(mutated_names(nodes, names, is_glom_spec=False))
    bind = binder(names, mutated)
    can_spend = any(name.startswith("$") for name in _global_names(code)) or any(
        isinstance(node, ast.Call) for node in nodes
    )

    def evaluate(variables: Variables, local: Locals) -> Any:
        if can_spend:
            BUDGET.left = EXPRESSION_WORK.value
        try:
            return eval(code, bind(variables, local, {"__builtins__": _BUILTINS}))
        except Exception as error:
            raise failure(error) from None

    if isinstance(tree, ast.Name) and names - COMPUTED_NAMES:
        return Value(_reader(tree.id, otherwise=evaluate), names)
    return Value(evaluate, unless_any(names), mutated)


def compile_glom_spec(source: str) -> Value:
    """Source for a glom spec, to be applied to all the visible variables. Raises BadExpression."""
    tree = parse(source)
    nodes = list(ast.walk(tree))
    code, names = _compile(tree, nodes, source, lazy_range=False)
    names |= {"__context__"}
    mutated = None if mutated_names(nodes, names, is_glom_spec=True) else frozenset[str]()
    bind = binder(names, mutated)

    def evaluate(variables: Variables, local: Locals) -> Any:
        BUDGET.left = EXPRESSION_WORK.value
        try:
            scope = bind(variables, local, {"__builtins__": _glom_builtins()})
            return glom_members()["glom"](dict(scope["__context__"]), eval(code, scope))
        except Exception as error:
            raise failure(error) from None

    return Value(evaluate, None, mutated)


@cache
def _glom_builtins() -> dict[str, Any]:
    return glom_members() | _BUILTINS


def _compile(tree: ast.expr, nodes: list[ast.AST], source: str, *, lazy_range: bool) -> tuple[CodeType, frozenset[str]]:
    """The code, and the names that it takes from outside."""
    read = frozenset(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))
    with refusing_bad_syntax(source):
        code = compile(rewrite(tree, lazy_range=lazy_range), FILE_NAME, "eval")
    return code, read.intersection(_global_names(code))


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
