"""What keeps an expression safe and repeatable: barred forms, replay and limits."""

import os
import subprocess
import sys
import time
from datetime import date

import pytest
from support.evaluating import Scopes, compiled, error_of, problems_of, result_of, value_of

from callboard.spec.expressions import (
    compile_value,
)
from callboard.spec.values.sets import SortedFrozenSet, SortedSet

pytestmark = pytest.mark.usefixtures("run")


class TestBarredForms:
    @pytest.mark.parametrize(
        "name", ["eval", "open", "type", "getattr", "print", "id", "hash", "object", "__builtins__", "__debug__"]
    )
    def test_a_barred_name_is_undefined(self, name):
        error = error_of(result_of, name)

        assert (error.error_type, error.error_message) == ("NameError", f"name {name!r} is not defined")

    @pytest.mark.parametrize(
        ("source", "named"),
        [
            ("__import__('os')", "__import__"),
            ("a.__class__", "__class__"),
            ("f'{a._b}'", "_b"),
            ("(k for k in a).gi_frame", "gi_frame"),
            ("'{0.real}'.format(1)", "0.real"),
            ("'{0:{1.real}}'.format(1, 2)", "1.real"),
            ("lambda: (yield)", "yield"),
            ("[0 for a['k'] in b]", "loop variable"),
            ("a = 1", "a = 1"),
            ("lambda a, a: 0", "duplicate"),
            ("'\0'", "null"),
            pytest.param("+".join("a" * 3000), "too deeply", id="long chain"),
        ],
    )
    def test_a_rejected_form_is_reported_by_name(self, source, named):
        [(_, message, _)] = problems_of(compile_value, "{{ " + source + " }}")

        assert named in message

    @pytest.mark.parametrize(
        "source", ["form.format(1)", "str.format(form, 1)", "'{n.real}'.lower().format_map({'n': 1})"]
    )
    def test_an_attribute_step_in_a_computed_format_fails_the_task(self, source):
        assert "'.real' is not allowed" in error_of(result_of, source, form="{0.real}").error_message

    @pytest.mark.parametrize("source", ["json.decoder", "re.enum", "dt.sys", "yaml.load", "glom.core", "glom.Inspect"])
    def test_a_module_shows_only_its_harmless_members(self, source):
        assert error_of(result_of, source).error_type == "AttributeError"

    def test_glom_neither_reads_private_attributes_nor_changes_a_module(self):
        assert error_of(result_of, "glom(1, '__class__')").error_type == "PathAccessError"
        assert "read-only" in error_of(result_of, "glom.assign(json, glom.T.dumps, 1)").error_message


class TestReplay:
    @pytest.fixture
    def far_from_greenwich(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "FAR-9")
            time.tzset()
            yield
        time.tzset()

    @pytest.mark.usefixtures("far_from_greenwich")
    @pytest.mark.parametrize(
        ("source", "expected"),
        [
            ("now()", "2040-03-01 12:00:00+00:00"),
            ("dt.datetime.now()", "2040-03-01 12:00:00"),
            ("dt.datetime.now(tz=dt.timezone(dt.timedelta(hours=2)))", "2040-03-01 14:00:00+02:00"),
            ("dt.datetime.utcnow()", "2040-03-01 12:00:00"),
            ("dt.datetime.min.today()", "2040-03-01 12:00:00"),
            ("dt.date.today()", "2040-03-01"),
            ("glom(dt.date.min, 'today')()", "2040-03-01"),
            ("dt.datetime.fromtimestamp(0)", "1970-01-01 00:00:00"),
            ("dt.date.fromtimestamp(86399)", "1970-01-01"),
            ("dt.datetime(1970, 1, 1).timestamp()", "0.0"),
            ("dt.datetime.timestamp(dt.datetime(1970, 1, 1))", "0.0"),
            ("dt.datetime(1970, 1, 1).astimezone()", "1970-01-01 00:00:00+00:00"),
            ("dt.date(1970, 1, 2).strftime('%s %%s %Y')", "86400 %s 1970"),
            ("f'{dt.datetime(1970, 1, 1):%s}'", "0"),
            ("[uuid4(), uuid4()]", "['id-1', 'id-2']"),
        ],
    )
    def test_time_and_ids_come_from_the_run_and_not_the_machine(self, source, expected):
        assert str(result_of(source)) == expected

    @pytest.mark.parametrize(
        "source",
        [
            "{'a'}",
            "{k for k in tin}",
            "set(tin)",
            "frozenset(tin)",
            "tin.keys() & ['a']",
            "['a'] | tin.keys()",
            "tin.items() ^ tin.items()",
            "{'b'} - tin.keys()",
            "yaml.safe_load('!!set {a}')",
        ],
    )
    def test_every_set_is_a_sorted_one(self, source):
        assert type(result_of(source, tin={"a": 1})) in (SortedSet, SortedFrozenSet)
        assert result_of(f"isinstance({source}, (set, frozenset))", tin={})

    def test_results_do_not_depend_on_the_hash_seed(self):
        script = (
            "from callboard.spec.expressions import *\n"
            "class Scopes: layers = ({'d': dict.fromkeys('sourdough')},)\n"
            "for modifier in ('python', 'jinja'):\n"
            "    print(compile_value('{{ d.keys() - [1] }}!', print, modifiers=[modifier]).evaluate(Scopes, {}))"
        )

        printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"})

        assert printed.decode().splitlines() == ["{'d', 'g', 'h', 'o', 'r', 's', 'u'}!"] * 2

    def test_sets_are_dumped_as_python_s_own_are(self):
        assert result_of("yaml.safe_dump({2, 1})") == "!!set\n1: null\n2: null\n"
        assert "type set is not JSON" in error_of(result_of, "json.dumps({1})").error_message

    def test_yaml_does_not_show_which_values_are_one_object(self):
        assert result_of("yaml.dump([day, day])", day=date(2040, 1, 2)) == "- 2040-01-02\n- 2040-01-02\n"

    @pytest.mark.parametrize(
        "arguments",
        [
            ("<{{ tin.keys }}",),
            ("{{ f'{map(str, tin)}' + str(k for k in tin) + repr(tin.get) + '{!r}'.format(tin.get) }}",),
            ("{{ tin.items }}", "jinja"),
            ("<{{ json.JSONDecoder() }} {{ format(dt.tzinfo()) }}",),
            ("<{{ [tin.keys] }} {{ {'a': (1, [iter(tin)])} }} {{ {'a': tin.get}.values() }}",),
            ("{{ f'{[tin.get]} {[tin.get]!r:9}' + str([tin.get]) + repr({1: tin.get}) + format([tin.get]) }}",),
            ("{{ '{0} {0!r} {0!s}'.format([tin.get]) + '%s %r' % (tin.get, [tin.get]) }}",),
            ("{{ [tin.get] }} {{ [tin.get] | join }} {{ [tin.get] | string }} {{ '%s' | format(tin.get) }}", "jinja"),
        ],
    )
    def test_a_function_an_iterator_or_a_bare_object_prints_without_its_address(self, arguments):
        text = value_of(*arguments, tin={})

        assert "object" in text
        assert "0x" not in text

    def test_text_that_looks_like_an_address_is_left_alone(self):
        assert value_of("{{ str(log) }}{{ log }}", log=["<a at 0x12345678>"]) == "['<a at 0x12345678>']" * 2
        mixed = value_of("{{ f'{[*log, log.copy]!r}' }}", log=["<a at 0x12345678>"])
        assert mixed == "['<a at 0x12345678>', <built-in method copy of list object>]"

    def test_jinja_draws_from_the_run_s_seed(self, run):
        draw = compiled("{{ range(1000000) | random }}", "jinja").evaluate
        first, second = draw(Scopes(), {}), draw(Scopes(), {})

        run.drawn = 0

        assert draw(Scopes(), {}) == first != second
        assert error_of(value_of, "{{ lipsum() }}", "jinja").error_type == "UndefinedError"


class TestLimits:
    @pytest.mark.parametrize(
        "source",
        [
            "9 ** 9 ** 9",
            "pow(9, 9 ** 9)",
            "pow(3, 2 ** 100000, 2 ** 100000 + 1)",
            "1 << 10 ** 12",
            "[(n := 2 ** 1000)] + [(n := n * n) for k in range(99)]",
            "round(1, -10 ** 9)",
            "'x' * 10 ** 10",
            "10 ** 10 * [0]",
            "str([[0] * 10 ** 5] * 10 ** 5)",
            "[len('x' * 10 ** 7) for k in range(10 ** 4)]",
            "bytes(10 ** 12)",
            "sum(range(10 ** 12))",
            "list(range(10 ** 30))",
            "0.5 in range(10 ** 12)",
            "[0 for k in range(10 ** 12)]",
            "[0 for a in range(10 ** 6) for b in range(10 ** 6) if 0]",
            "any(0 for k in range(10 ** 12))",
            "max(iter(int, 1))",
            "'x'.ljust(10 ** 10)",
            "str.zfill('1', 10 ** 10)",
            "'\\t'.expandtabs(10 ** 9)",
            "('x' * 10 ** 5).replace('x', 'y' * 10 ** 5)",
            "('x' * 10 ** 5).join('y' * 10 ** 5)",
            "(1).to_bytes(10 ** 10, 'big')",
            "f'{1:{10 ** 10}}'",
            "format(1.0, '.1000000000f')",
            "'{!r:>{}}'.format(1, 10 ** 10)",
            "'%10000000000d' % 1",
            "'%s %*d' % (1, 10 ** 10, 1)",
            "('x' * 10 ** 5).translate({120: 'y' * 10 ** 5})",
            "StringIO().seek(10 ** 11)",
            "re.sub('', 'y' * 10 ** 5, 'x' * 10 ** 5)",
            "re.compile('x').sub(lambda found: found.string, 'x' * 10 ** 5)",
            "json.dumps([row for row in ['x' * 10 ** 6] for k in range(10 ** 5)])",
            "json.dumps([1], indent=10 ** 11)",
            "[(pair := 0)] + [(pair := [pair, pair]) for k in range(60)]",
            "yaml.safe_load('- &0 x\\n' + ''.join(f'- &{k + 1} [*{k}, *{k}]\\n' for k in range(60))) and 0",
            "glom('x', glom.T.ljust(10 ** 11))",
            "glom({'a': 'x', 'n': 10 ** 11}, glom.T['a'] * glom.T['n'])",
            "glom([9], [glom.T ** 9 ** 9])",
        ],
    )
    def test_runaway_work_is_refused_with_the_name_of_its_limit(self, source):
        error = error_of(result_of, source)

        assert error.error_type == "ValueError"
        assert "CALLBOARD_MAX_" in error.error_message

    @pytest.mark.parametrize(
        "template",
        [
            "{{ 9 ** (9 ** 9) }}",
            "{{ 'x' * 10 ** 10 }}",
            "{{ 'x'.center(10 ** 10) }}",
            "{{ 'x'['center'](10 ** 10) }}",
            "{{ 'x' | center(10 ** 10) }}",
            "{{ 'x' | indent(10 ** 10) }}",
            "{{ '%10000000000d' | format(1) }}",
            "{{ [1] | slice(10 ** 10) | list }}",
            "{{ [1] | batch(10 ** 10, 0) | list }}",
            "{{ range(10 ** 5) | join('x' * 10 ** 5) }}",
            "{{ range(10 ** 10) | sum }}",
            "{% set line = 'x' * 10 ** 6 %}{% for k in range(10 ** 6) %}{{ line }}{% endfor %}",
        ],
    )
    def test_jinja_has_the_same_limits(self, template):
        assert "CALLBOARD_MAX_" in error_of(value_of, template, "jinja").error_message

    @pytest.mark.parametrize(
        ("source", "expected"),
        [
            ("next(k for k in range(10 ** 30) if k > 99)", 100),
            ("all(k in range(10 ** 12) for k in range(1000))", True),
            ("1 ** 10 ** 12 + (0 << 10 ** 12)", 1),
            ("(2 ** 100000).bit_length()", 100001),
            ("glom({'a': 'x', 'n': 3}, {'b': (glom.T['a'] * glom.T['n']).zfill(4)})", {"b": "0xxx"}),
            ("glom(dt.datetime(1970, 1, 2), glom.T.timestamp())", 86400),
            ("len(re.sub('b', 'y' * 10 ** 4, 'ab' + 'x' * 10 ** 5))", 110001),
            ("max([1, 2, 2], key=[1, 2, 2].count), list(filter(None, map(int, '01')))", (2, [1])),
            ("len(sum([[k] for k in range(100000)], []))", 100000),
        ],
    )
    def test_large_numbers_that_cost_little_are_allowed(self, source, expected):
        assert result_of(source) == expected

    def test_each_evaluation_has_a_budget_of_its_own(self):
        assert value_of(["{{ len(range(9_000_000)) }}"] * 3) == [9_000_000] * 3

    def test_a_loop_may_take_a_range_of_any_length_if_that_is_the_whole_expression(self):
        assert compiled("{{ range(10 ** 15) }}", lazy_range=True).evaluate(Scopes(), {}) == range(10**15)
        assert error_of(compiled("{{ list(range(10 ** 15)) }}", lazy_range=True).evaluate, Scopes(), {})
