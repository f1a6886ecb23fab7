"""Expressions, templates and conditions, compiled once per document.

An expression is checked (`syntax`), has each operation that could run away or differ between processes replaced by a
guard (`rewriting`), and becomes a code object (`expression`). Authors are trusted: the guards are against accidents.
"""

from callboard.spec.expressions.comparisons import with_comparisons
from callboard.spec.expressions.compiler import MODIFIERS, compile_passes, compile_value
from callboard.spec.expressions.conditions import compile_condition
from callboard.spec.expressions.structures import constant, mapping_of
from callboard.spec.expressions.surroundings import SURROUNDINGS, Surroundings
from callboard.spec.expressions.syntax import Report
from callboard.spec.expressions.templates import fixed_opening
from callboard.spec.expressions.writes import compile_addition, parse_subscript

__all__ = [
    "MODIFIERS",
    "SURROUNDINGS",
    "Report",
    "Surroundings",
    "compile_addition",
    "compile_condition",
    "compile_passes",
    "compile_value",
    "constant",
    "fixed_opening",
    "mapping_of",
    "parse_subscript",
    "with_comparisons",
]
