"""Jinja's sandbox, with the guards that Python expressions have."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from random import Random
from typing import Any

from jinja2 import Undefined, filters, pass_context, pass_eval_context
from jinja2.nodes import EvalContext
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from callboard.spec.expressions.guards.attributes import guarded_method
from callboard.spec.expressions.guards.budget import charge, charge_text, check_size
from callboard.spec.expressions.guards.formatting import check_percent_widths, steadied, steady, steady_text
from callboard.spec.expressions.guards.growth import charge_replacement
from callboard.spec.expressions.guards.operators import in_order, modulo, multiply, power
from callboard.spec.expressions.helpers import HELPERS
from callboard.spec.expressions.surroundings import uuid4
from callboard.spec.expressions.syntax import silence_compiler

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "*": multiply,
    "**": power,
    "%": modulo,
    "-": lambda left, right: in_order(left - right),
}


class _Environment(SandboxedEnvironment):
    intercepted_binops = frozenset(_OPERATORS)

    def getattr(self, obj: Any, attribute: str) -> Any:
        return guarded_method(obj, attribute) or super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        found = super().getitem(obj, argument)  # Falls back on the attribute of that name.
        if callable(found) and isinstance(argument, str):
            return guarded_method(obj, argument) or found
        return found


@pass_context  # Keeps Jinja from drawing once and for all while it compiles.
def _random(context: Context, items: Sequence[Any]) -> Any:
    return Random(uuid4()).choice(items) if items else context.environment.undefined("the sequence is empty")


@pass_eval_context
def _join(context: EvalContext, value: Iterable[Any], d: Any = "", attribute: Any = None) -> str:
    items = list(value)
    charge_text(len(str(d)) * len(items))
    return steady_text(filters.sync_do_join(context, items, d, attribute), items)


def _measure_indent(s: Any, width: Any = 4, *_: Any, **__: Any) -> None:
    charge_text((len(width) if isinstance(width, str) else width) * (str(s).count("\n") + 1))


def _measure_replace(_: EvalContext, s: Any, old: Any, new: Any, count: int | None = None) -> None:
    charge_replacement(str(s), str(old), str(new), -1 if count is None else count)


# Each takes the arguments of the filter that it is named for.
_MEASURES: dict[str, Callable[..., None]] = {
    "batch": lambda value, linecount, fill_with=None: charge(0 if fill_with is None else max(linecount, 0)),
    "center": lambda value, width=80: charge_text(width),
    "format": lambda value, *arguments, **_: check_percent_widths(str(value), arguments),
    "indent": _measure_indent,
    "replace": _measure_replace,
    "slice": lambda context, value, slices, fill_with=None: charge(max(slices, 0)),
}


def _measured(original: Callable[..., Any], measure: Callable[..., None]) -> Callable[..., Any]:
    @wraps(original)  # Carries over the mark that asks Jinja for a context.
    def measured(*arguments: Any, **keywords: Any) -> Any:
        measure(*arguments, **keywords)
        return original(*arguments, **keywords)

    return measured


def _finalize(value: Any) -> Any:
    return value if isinstance(value, Undefined) else steadied(value)


_ENVIRONMENT = _Environment(finalize=_finalize)
_ENVIRONMENT.binop_table.update(_OPERATORS)
_ENVIRONMENT.globals["range"] = HELPERS["range"]
del _ENVIRONMENT.globals["lipsum"]  # It draws on the process's random numbers.
_ENVIRONMENT.filters.update({name: _measured(filters.FILTERS[name], measure) for name, measure in _MEASURES.items()})
_ENVIRONMENT.filters.update({name: steady(_ENVIRONMENT.filters[name]) for name in ("format", "pprint", "string")})
_ENVIRONMENT.filters.update(random=_random, join=_join)


def renderer(text: str) -> Callable[[dict[str, Any]], str]:
    silence_compiler()
    template = _ENVIRONMENT.from_string(text)

    def render(variables: dict[str, Any]) -> str:
        pieces = []
        size = 0
        for piece in template.generate(variables):
            size += len(piece)
            check_size(size)
            pieces.append(piece)
        return "".join(pieces)

    return render
