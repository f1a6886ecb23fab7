"""Where a Python workflow's options are written in its file, so that an error in one can point there."""

import ast
import linecache
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import yaml

from callboard.spec.errors import Position
from callboard.spec.program.code import Workflow

_MOST_ALIASES = 10


def position_of(workflow: Workflow[Any], path: Sequence[str | int]) -> Position:
    """Of the value that the keys lead to, from the decorator's keywords on, or else of the nearest thing around it."""
    linecache.checkcache(workflow.file)
    tree = _parsed("".join(linecache.getlines(workflow.file)))
    found: ast.expr | None = None
    for call in _calls_at(tree, workflow.line) if path else ():
        node: ast.expr | None = call
        for step in path:
            if node is None or (node := _inside(_value_of(node, tree), step)) is None:
                break
            found = node = _value_of(node, tree) if step == path[-1] else node
    if found is None:
        return Position(workflow.file, workflow.line, 1)
    return Position(workflow.file, found.lineno, found.col_offset + 1)


def path_at(json_text: str, column: int) -> list[str | int]:
    """The keys that lead to whatever stands at that column of a text of one line."""
    path: list[str | int] = []
    node = yaml.compose(json_text, yaml.CSafeLoader)
    while isinstance(node, yaml.CollectionNode):
        if isinstance(node, yaml.MappingNode):
            parts = [(key.value, key, value) for key, value in node.value]
        else:
            parts = [(index, item, item) for index, item in enumerate(node.value)]
        inner = [
            (step, last) for step, first, last in parts if first.start_mark.column < column <= last.end_mark.column
        ]
        if not inner:
            break
        path.append(inner[0][0])
        node = inner[0][1]
    return path


@lru_cache(maxsize=4)
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # It has been edited since it was imported.
        return ast.Module([], [])


def _calls_at(tree: ast.Module, line: int) -> list[ast.Call]:
    """The decorators of the function or class that begins there."""
    return [
        decorator
        for node in ast.walk(tree)
        if isinstance(node, ast.AsyncFunctionDef | ast.ClassDef) and node.decorator_list
        if node.decorator_list[0].lineno <= line <= node.lineno
        for decorator in node.decorator_list
        if isinstance(decorator, ast.Call)
    ]


def _value_of(node: ast.expr, tree: ast.Module) -> ast.expr:
    """A name stands for what the module last assigned to it."""
    for _ in range(_MOST_ALIASES):
        assigned = [
            statement.value
            for statement in tree.body
            if isinstance(node, ast.Name) and isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
            for target in (statement.targets if isinstance(statement, ast.Assign) else [statement.target])
            if isinstance(target, ast.Name) and target.id == node.id and statement.lineno < node.lineno
        ]
        if not assigned:
            break
        node = assigned[-1]
    return node


def _inside(node: ast.expr, step: str | int) -> ast.expr | None:
    match node:
        case ast.Call(keywords=keywords):
            return next((keyword.value for keyword in keywords if keyword.arg == step), None)
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return next((value for key, value in pairs if isinstance(key, ast.Constant) and key.value == step), None)
        case ast.List(elts=items) | ast.Tuple(elts=items) if isinstance(step, int) and step < len(items):
            return None if any(isinstance(item, ast.Starred) for item in items[: step + 1]) else items[step]
    return None
