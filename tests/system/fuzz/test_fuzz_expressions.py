"""Any expression is refused with a reason, fails as an error that a workflow can catch, or gives a storable value."""

import json
from datetime import UTC, date, datetime, timedelta
from io import StringIO
from types import SimpleNamespace

import pytest
from system.fuzz.mutation import fuzz, shown, spoil_text

from callboard.actors.behaviours.messages import Failure
from callboard.spec.errors import WorkflowError
from callboard.spec.expressions import (
    MODIFIERS,
    SURROUNDINGS,
    compile_addition,
    compile_condition,
    compile_value,
    parse_subscript,
)
from callboard.spec.expressions.helpers import HELPERS
from callboard.spec.expressions.modules import MODULES
from callboard.spec.values import codec
from callboard.spec.values.json_form import json_form
from callboard.spec.values.storable import keep

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:The re.template")  # From `re` itself.

NOON = datetime(2040, 3, 1, 12, tzinfo=UTC)
VARIABLES = {
    "n": 7,
    "text": "Ab {0} %s",
    "items": [3, 1, 2],
    "row": {"a": [1, {"b": None}], 2: b"x"},
    "tags": {"p", "q"},
    "day": date(2040, 2, 29),
    "moment": NOON,
    "span": timedelta(days=1),
}
LITERALS = (
    *("0", "-1", "2", "0.5", "1e308", "10 ** 12", "2 ** 70", "None", "True", "1j", "...", "[]", "{}", "()", "b'\\xff'"),
    *("''", "'a'", "'a.0'", "'\\ud800'", "'(a|b)*'", "'%Y%s'", "'{!r:>9}'", "'[1, &a {b: *a}]'", "'utf-16'", "len"),
    *("float('nan')", "iter(items)", "range(3)", "StringIO('a')", "glom.T", "re.compile('a')", "__context__", "nobody"),
)
# The modules that can read files or the network, such as pandas, are left out.
_PURE_MODULES = ("json", "re", "base64", "dt", "yaml", "glom")
_OWNERS = (str, bytes, int, float, list, dict, set, datetime, timedelta, range, StringIO)
METHODS = sorted({name for owner in _OWNERS for name in dir(owner) if not name.startswith("_")})
FUNCTIONS = [
    *(name for name, helper in HELPERS.items() if callable(helper) and name not in MODULES),
    *(f"{module}.{member}" for module in _PURE_MODULES for member in sorted(MODULES[module]._load())),
]
OPERATORS = ("+", "-", "*", "/", "//", "%", "**", "<<", "&", "|", "^", "@", "<", "==", "in", "is", "and", "or")
FORMS = (
    *("[§, §]", "(§,)", "{§: §}", "{§, §}", "[*§]", "{**§}", "-§", "(not §)", "§[§]", "§[§:§]", "(§ if § else §)"),
    *("[§ for n in §]", "(n for n in § if §)", "{n: § for n in §}", "{§ for n, text in §}", "(lambda n: §)"),
    *("(lambda n=§: §)()", "(n := §)", "f'''{§}'''", "f'''{§!r:{§}}'''", "sorted(§, key=§)", "glom(§, §)", "map(§, §)"),
)
FILTERS = ("length", "join(§)", "default(§)", "batch(§)", "indent(§)", "center(§)", "tojson", "sum", "round(§)", "list")
FILTERS += ("replace(§, §)", "format(§)", "slice(§)", "wordwrap(§)", "truncate(§)", "random", "dictsort", "pprint")


def filled(random, form, depth):
    first, *rest = form.split("§")
    return first + "".join(expression(random, depth - 1) + part for part in rest)


def expression(random, depth):
    if depth <= 0 or random.random() < 0.25:
        return random.choice(random.choice((LITERALS, list(VARIABLES))))
    arguments = ", ".join("§" * random.choice((0, 1, 1, 1, 2, 2, 3)))
    name = random.choice(list(VARIABLES))
    own_method = random.choice([method for method in METHODS if hasattr(VARIABLES[name], method)])
    forms = (
        f"(§ {random.choice(OPERATORS)} §)",
        f"{random.choice(FUNCTIONS)}({arguments})",
        f"{name}.{own_method}({arguments})",
        f"(§).{random.choice(METHODS)}" + random.choice(("", f"({arguments})")),
        random.choice(FORMS),
    )
    return filled(random, random.choice(forms), depth)


def outcome_of(value):
    """As it would be stored, with the variables that it may have changed."""
    variables = keep(VARIABLES)
    scope = SimpleNamespace(layers=(variables,), own=lambda _: None, computed=lambda *_: variables)
    token = SURROUNDINGS.set(SimpleNamespace(now=lambda: NOON, uuid4=lambda: "id"))
    try:
        result = keep(value.evaluate(scope, {}))
    except WorkflowError as error:
        return codec.encode([Failure.of(error), variables])
    finally:
        SURROUNDINGS.reset(token)
    stored = codec.encode([result, variables])
    assert codec.encode(codec.decode(stored)) == stored
    json.dumps(json_form(result), allow_nan=False)
    return stored


def check(compile_with):
    problems = []
    value = compile_with(lambda _path, message, _hint: problems.append(message))
    assert all(problems)
    if not problems:
        assert outcome_of(value) == outcome_of(value)


@fuzz(1500)
def test_a_well_formed_expression_gives_the_same_value_or_error_each_time(random):
    source = shown(expression(random, random.randint(1, 3)))
    check(lambda report: compile_value("{{ " + source + " }}", report))


@fuzz(600)
def test_a_spoiled_expression_is_refused_or_runs_wherever_it_stands(random):
    text = spoil_text(random, random.choice(("{{ § }}", "a {{ § }} b", "§")).replace("§", expression(random, 2)))
    modifiers = random.choices(MODIFIERS, k=random.randint(1, 2))
    shown((text, modifiers))
    check(lambda report: compile_value(text, report, modifiers=modifiers))
    check(lambda report: compile_condition({"not": text}, report))
    parse_subscript(text, lambda *_: None)
    compile_addition("items", text)


@fuzz(300)
def test_a_jinja_template_gives_text_or_an_error(random):
    form = random.choice(("{{ § | ¶ }}", "{% for n in § %}{{ n | ¶ }}{% endfor %}", "{% set n = § %}{{ § | ¶ | ¶ }}"))
    template = shown(filled(random, form.replace("¶", random.choice(FILTERS)), 1))
    check(lambda report: compile_value(template, report, modifiers=["jinja"]))
