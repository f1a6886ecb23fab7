"""The expressions of routes, and the conditions and templates of steps. Their documents are fuzzed with all others."""

from contextlib import suppress
from decimal import Decimal

from system.fuzz.mutation import fuzz, shown, spoil_text, spoil_tree

from callboard.spec.errors import WorkflowError
from callboard.spec.routes.evaluation import evaluator
from callboard.spec.routes.syntax import BadSyntax, parse_string
from callboard.spec.steps import conditions, references
from callboard.spec.values import codec
from callboard.spec.values.json_form import json_form

INPUT = {"n": 7, "price": Decimal("2.50"), "ratio": 0.1, "text": "ab", "items": [1, None, "2"], "row": {"a": {"b": []}}}
TERMS = (
    *(f"input.{name}" for name in INPUT),
    *("0", "-1", "0.0", "0xff", "1_000", "1e400", "1e-400", "1e99999999999999999999", "9" * 5000, "true", "null"),
    *("''", "'\\ud800'", '"\\x41"', "x", "$error", "nobody.home"),
)
FORMS = (
    *(f"(§ {sign} §)" for sign in ("+", "-", "*", "/", "%", "<", ">=", "==", "!=", "&&", "||", "??")),
    *("-§", "!§", "§[§]", "(§).a", "[§, §]", "{a: §, 'b': §}", "(§ ? § : §)", "map(§, x => §)", "map(§, (x, i) => §)"),
)
OPERANDS = (*(f"@input.{name}" for name in INPUT), "@input.items.9", "{{input.row}} {{ @input.n }}", "1e3", 1e308, [1])


def expression(random, depth):
    if depth == 0 or random.random() < 0.2:
        return random.choice(TERMS)
    first, *rest = random.choice(FORMS).split("§")
    return first + "".join(expression(random, depth - 1) + part for part in rest)


@fuzz(800)
def test_a_routes_expression_is_bad_syntax_or_gives_a_storable_value_or_an_error(random):
    text = random.choice(("$: §", "a ${ § } $$")).replace("§", expression(random, 3))
    with suppress(BadSyntax):
        evaluate = evaluator(parse_string(shown(spoil_text(random, text) if random.random() < 0.3 else text)))
        with suppress(WorkflowError):
            assert codec.to_payload(evaluate({"input": INPUT}))


@fuzz(800)
def test_a_steps_condition_is_refused_or_is_true_or_false(random):
    tests = [{name: random.choices(OPERANDS, k=2)} for name in random.choices(conditions.OPERATORS[:-4], k=2)]
    written = {random.choice(("and", "or")): [tests[0], {"not": tests[1]}]}
    if random.random() < 0.5:
        written = json_form(spoil_tree(random, written))
    with suppress(conditions.BadCondition, WorkflowError):
        assert conditions.compile_condition(shown(written))({"input": INPUT}) in (True, False)
    assert codec.to_payload(references.compile_value(written)({"input": INPUT}))
