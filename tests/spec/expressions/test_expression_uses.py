"""Expressions in modifiers, conditions and writes."""

import pytest
from support.evaluating import Scopes, compiled, error_of, problems_of, unexpected, value_of

from callboard.spec.expressions import (
    compile_addition,
    compile_condition,
    compile_passes,
    parse_subscript,
)

pytestmark = pytest.mark.usefixtures("run")


class TestModifiers:
    def test_literal_keeps_everything_as_written(self):
        assert value_of({"a": ["{{ 1 + }}"]}, "literal") == {"a": ["{{ 1 + }}"]}

    @pytest.mark.parametrize(
        ("template", "expected"),
        [
            ("{{ tin.size }}", "2"),
            ("[{{ unknown }}]<{{ '&' }}>\n\n", "[]<&>\n"),
            ("{% for k in tin %}{{ k | upper | replace('S', 'ss') }}{% endfor %}", "ssIZE"),
            ("{{ [1, 2] | join('+') }} {{ '%03d' | format(7) }} {{ '{}'.format(tin.size * 2) }}", "1+2 007 4"),
            ("{{ 'a\nb' | indent(2, first=true) }} {{ [1, 2] | slice(2) | list }}", "  a\n  b [[1], [2]]"),
            ("{{ __sys_info__.workflow_id }}", "bake-1"),
        ],
    )
    def test_jinja_gives_text_with_its_own_defaults(self, template, expected):
        assert value_of(template, "jinja", tin={"size": 2}) == expected

    @pytest.mark.parametrize(
        ("template", "error_type"), [("{% if %}", "TemplateSyntaxError"), ("{{ ''.__class__.mro() }}", "SecurityError")]
    )
    def test_a_bad_jinja_template_fails_only_when_it_runs(self, template, error_type):
        value = compiled(template, "jinja")

        assert error_of(value.evaluate, Scopes(), {}).error_type == error_type

    @pytest.mark.parametrize(
        ("spec", "expected"),
        [
            ("'racks.1.buns'", 6),
            ("('racks', ['buns'], sum)", 10),
            ("Coalesce('ovens', T['racks'][0])", {"buns": 4}),
            ("f'racks.{len(racks) - 1}.buns'", 6),
        ],
    )
    def test_a_glom_spec_is_applied_to_the_variables(self, spec, expected):
        assert value_of(spec, "python_glom", racks=[{"buns": 4}, {"buns": 6}]) == expected

    def test_a_glom_miss_is_a_path_access_error_of_one_line(self):
        error = error_of(value_of, "'tin.size'", "python_glom", tin={})

        assert error.error_type == "PathAccessError"
        assert "'size'" in error.error_message
        assert "\n" not in error.error_message

    def test_each_later_pass_works_on_a_text_result_only(self):
        assert value_of("{{ recipe }}", "python", "python", recipe="{{ n * 2 }}", n=4) == 8
        assert value_of("{{ [recipe] }}", "python", "python", recipe="{{ n }}") == ["{{ n }}"]
        assert value_of("'{{ key.name }}'", "jinja", "python_glom", key={"name": "n"}, n=4) == 4

    def test_a_task_s_result_stands_in_for_the_first_pass(self):
        assert compile_passes(["jinja"]) is None
        assert compile_passes(["literal", "python"])("{{ _ }}", Scopes(), {"_": 5}) == 5

    @pytest.mark.parametrize("recipe", ["{{ 1 + }}", "{{ n.__class__ }}"])
    def test_a_bad_expression_that_appears_at_run_time_fails_the_task(self, recipe):
        error = error_of(value_of, "{{ recipe }}", "python", "python", recipe=recipe)

        assert error.error_type == "SyntaxError"
        assert recipe in error.error_message


class TestConditions:
    def holds(self, raw):
        return compile_condition(raw, unexpected).evaluate(Scopes({"n": 1}), {})

    @pytest.mark.parametrize(
        ("raw", "expected"),
        [
            (False, False),
            ({"not": {"and": ["{{ n == 1 }}", {"or": [False, "{{ n > 0 }}"]}]}}, False),
            ({"or": ["{{ n == 1 }}", "{{ 1 / 0 }}"]}, True),
            ({"and": [False, "{{ 1 / 0 }}"]}, False),
        ],
    )
    def test_a_list_stops_at_the_operand_that_settles_it(self, raw, expected):
        assert self.holds(raw) is expected

    @pytest.mark.parametrize("raw", ["{{ n }}", "{{ None }}", {"not": "{{ [] }}"}, {"and": [True, "{{ '' or 'a' }}"]}])
    def test_a_leaf_must_give_exactly_a_bool(self, raw):
        assert error_of(self.holds, raw).error_type == "ConditionTypeError"

    @pytest.mark.parametrize(
        ("raw", "path"),
        [
            ("n > 1", ()),
            ("{{ n }} > {{ 1 }}", ()),
            (1, ()),
            ({}, ()),
            ({"and": [True], "or": [True]}, ()),
            ({"or": []}, ("or",)),
            ({"and": "{{ True }}"}, ("and",)),
            ({"not": [True]}, ("not",)),
            ({"or": [True, {"not": "{{ n > }}"}]}, ("or", 1, "not")),
        ],
    )
    def test_a_malformed_condition_is_reported_where_it_is(self, raw, path):
        assert [problem[0] for problem in problems_of(compile_condition, raw)] == [path]


class TestWrites:
    def test_a_subscript_target_is_a_name_and_literal_steps(self):
        assert parse_subscript('{{ _rack["top"][-1][1, 2] }}', unexpected) == ("_rack", ("top", -1, (1, 2)))

    @pytest.mark.parametrize(
        "key", ["{{ a }}", "{{ a[k] }}", "{{ a[1:] }}", "{{ a[[1]] }}", "{{ a.b[0] }}", "{{ event[0] }}", "{{ a[0] }}@"]
    )
    def test_any_other_target_is_reported(self, key):
        [(_, message, _)] = problems_of(parse_subscript, key)

        assert key in message

    def test_an_addition_gives_only_what_is_added(self):
        addition = compile_addition("tray", "{{ tray + [n * 2, *tray] }}")

        assert addition.evaluate(Scopes({"tray": [1], "n": 2}), {}) == [4, 1]

    @pytest.mark.parametrize(
        "raw",
        ["{{ rack + [1] }}", "{{ tray + rack }}", "{{ tray + [rack.pop()] }}", "{{ tray + [1] }}!", "{{ + }}", [1]],
    )
    def test_nothing_else_is_an_addition(self, raw):
        assert compile_addition("tray", raw) is None
