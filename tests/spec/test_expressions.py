"""The expression language, through the functions that a document reader calls."""

import os
import subprocess
import sys
import time
from collections import ChainMap
from datetime import UTC, date, datetime
from types import MappingProxyType

import pytest

from callboard.spec.errors import WorkflowError
from callboard.spec.expressions import (
    SURROUNDINGS,
    compile_addition,
    compile_condition,
    compile_passes,
    compile_value,
    constant,
    mapping_of,
    parse_subscript,
)
from callboard.spec.sets import SortedFrozenSet, SortedSet
from callboard.spec.values import keep

NOON = datetime(2040, 3, 1, 12, tzinfo=UTC)


class Scopes:
    def __init__(self, *layers):
        self.layers = layers

    def computed(self, name, local):
        return MappingProxyType(ChainMap(local, *self.layers) if name == "__context__" else {"workflow_id": "bake-1"})

    def own(self, name):
        pass


class BorrowedScopes(Scopes):
    """As in a parallel child: a variable is copied before it is changed."""

    def own(self, name):
        if name in self.layers[-1]:
            self.layers = ({name: keep(self.layers[-1][name])}, *self.layers)


class Run:
    drawn = 0

    def now(self):
        return NOON

    def uuid4(self):
        self.drawn += 1
        return f"id-{self.drawn}"


@pytest.fixture(autouse=True)
def run():
    token = SURROUNDINGS.set(Run())
    yield SURROUNDINGS.get()
    SURROUNDINGS.reset(token)


def unexpected(path, message, hint):
    pytest.fail(message)


def compiled(raw, *modifiers, **options):
    return compile_value(raw, unexpected, modifiers=modifiers, **options)


def value_of(raw, /, *modifiers, **variables):
    return compiled(raw, *modifiers).evaluate(Scopes(variables), {})


def result_of(source, /, **variables):
    return value_of("{{ " + source + " }}", **variables)


def error_of(action, /, *arguments, **keywords):
    with pytest.raises(WorkflowError) as caught:
        keep(action(*arguments, **keywords))
    return caught.value


def problems_of(compile_raw, raw):
    problems = []
    compile_raw(raw, lambda *problem: problems.append(problem))
    return problems


class TestValues:
    @pytest.mark.parametrize(
        ("raw", "expected"),
        [
            ("loaves + 1", "loaves + 1"),
            ("  {{ loaves }}\n", 3),
            ('{{ {"tin": {"loaves": loaves}} }}', {"tin": {"loaves": 3}}),
            ("{{ loaves }}{{ loaves }}", "33"),
            ("{{ None }}, {{ [loaves / 1] }} }}", "None, [3.0] }}"),
            ('{{ "{{" }}', "{{"),
            ('{{ len("{{") }}', "2"),
            ("{{ loaves }} and {{ the rest", "3 and {{ the rest"),
            ("{{ loaves\n  + 1 # no more\n + 1 }}", 4),
            ({"{{ key }}": ["{{ loaves }}", 2.5, None]}, {"{{ key }}": [3, 2.5, None]}),
        ],
    )
    def test_a_string_is_text_or_one_typed_expression(self, raw, expected):
        assert value_of(raw, loaves=3) == expected

    def test_braces_that_arrive_in_data_are_inert(self):
        assert value_of(["{{ note }}", "<{{ note }}>"], note="{{ 1 / 0 }}") == ["{{ 1 / 0 }}", "<{{ 1 / 0 }}>"]

    def test_parts_are_evaluated_in_written_order(self):
        assert value_of({"z": "{{ tray.pop() }}", "a": "{{ tray.pop() }}"}, tray=[1, 2]) == {"z": 2, "a": 1}

    @pytest.mark.parametrize("raw", [[], {"a": 1}, {"a": [1]}, [[1], "text"], {1}, [("a", [1])]])
    def test_a_constant_is_a_fresh_copy_each_time(self, raw):
        def spoil(value):
            for part in value.values() if isinstance(value, dict) else value:
                if isinstance(part, list | tuple):
                    spoil(part)
            if not isinstance(value, tuple):
                value.clear()

        expected = keep(raw)
        for value in (compiled(raw), constant(raw)):
            spoil(value.evaluate(None, None))

            assert value.is_constant
            assert value.evaluate(None, None) == raw == expected

    def test_a_mapping_of_values_is_constant_only_if_they_all_are(self):
        mixed = mapping_of({"a": constant(1), "b": compiled("{{ tray.pop() }}")})

        assert mapping_of({"a": constant(1)}).evaluate(None, None) == {"a": 1}
        assert (mixed.is_constant, mixed.names, mixed.mutated) == (False, {"tray"}, {"tray"})

    def test_every_problem_is_reported_with_its_path_and_expression(self):
        problems = problems_of(compile_value, {"a": ["fine", "{{ 1 + }} {{ b._c }}"], "d": "{{ }}"})

        assert [path for path, _, _ in problems] == [("a", 1), ("a", 1), ("d",)]
        assert "{{ 1 + }}" in problems[0][1]
        assert "'_c'" in problems[1][1]

    def test_a_raw_value_that_contains_itself_is_reported(self):
        ring = []
        ring.append(ring)

        assert "contains itself" in problems_of(compile_value, ring)[0][1]

    def test_an_unset_name_can_give_null_string_by_string(self):
        raw = ["{{ gone }}", "a {{ gone }}", "{{ (gone for n in [1]) }}", "{{ 1 }}"]

        assert compiled(raw, unset_is_null=True).evaluate(Scopes(), {}) == [None, None, None, 1]
        assert error_of(compiled("{{ [][0] }}", unset_is_null=True).evaluate, Scopes(), {}).error_type == "IndexError"


class TestPython:
    @pytest.mark.parametrize(
        "source",
        [
            "[(lambda m: m * n)(k) for k in range(n) if k % 2 for j in 'ab']",
            "[(m := n + 1), m ** 2, [(last := k) for k in range(n)], last]",
            "{**{k: [*range(k)] for k in (1, 2)}, 'tail': 'crust'[1:n]}",
            "f'{n:03d}|{n / 7:{n + 4}.{n}f}|{str(n)!r:>5}|{n=}|{chr(233)!a}'",
            "'{} {[0]:>{}} {k!r:^7} {d[a.b]}'.format(n, [1], 4, k='x', d={'a.b': 2})",
            "'{a:.1f}'.format_map({'a': n}) + '%*d %% %s' % (4, n, 'x') + '%(a)05d' % {'a': n}",
            "[sum([[1], [2]], []), sum([(1,)], ()), sum([0.5, n], start=1), pow(n, -1, 7), round(1250, -2), -n % 2]",
            "[isinstance(v, bytes | range) for v in (b'', range(1), '')]",
            "bytes.fromhex('00'), bytes(2), bytes('a', 'ascii')",
            "'a-b'.replace('-', '++', 1).center(9, '*'), str.zfill('7', n)",
            "b','.join([b'a', b'b']), n.to_bytes(2, 'big')",
            "2 in range(n), 2.0 in range(n), 7 not in range(n), list(iter([1, 2, 0].pop, 1)), n << 2, 2 * 'ab'",
            "sorted(map(str.upper, {'a', 'b'} - {'a'})), {1} <= {1, 2}, dict.fromkeys('ab', 0), str(b'a', 'ascii')",
        ],
    )
    def test_the_guards_leave_results_as_python_gives_them(self, source):
        assert result_of(source, n=3) == eval(source, {"n": 3})

    @pytest.mark.parametrize(
        ("source", "error_type"),
        [
            ("{}['a']", "KeyError"),
            ("','.join([1])", "TypeError"),
            ("sum([[1], 'a'], [])", "TypeError"),
            ("[k for k in 5]", "TypeError"),
            ("(1 / k for k in [0])", "ZeroDivisionError"),
            ("json.loads('{')", "JSONDecodeError"),
            ("(lambda f: f(f))(lambda f: f(f))", "RecursionError"),
            ("yaml.safe_load('[' * 600)", "RecursionError"),
        ],
    )
    def test_a_failure_has_the_name_of_its_python_class(self, source, error_type):
        assert error_of(result_of, source).error_type == error_type

    def test_a_number_too_long_to_print_fails_as_a_workflow_error(self):
        assert error_of(value_of, "about {{ 10 ** 5000 }}").error_type == "ValueError"

    @pytest.mark.parametrize(
        ("source", "error_type", "hint"),
        [("tin.size", "AttributeError", '["size"]'), ("true", "NameError", "True"), ("[null]", "NameError", "None")],
    )
    def test_a_habit_from_another_language_gets_a_hint(self, source, error_type, hint):
        error = error_of(result_of, source, tin={"size": 1})

        assert error.error_type == error_type
        assert hint in error.error_message

    def test_python_s_warnings_are_not_printed(self):
        script = r"from callboard.spec.expressions import *; compile_value(r'{{ 1 is 1, 1if 1 else 2 }}', print)"

        done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)

        assert done.stdout + done.stderr == b""

    @pytest.mark.parametrize(
        ("source", "expected"),
        [
            ("json.loads(json.dumps({'a': 1}))", {"a": 1}),
            ("json.load(StringIO('[1]'))", [1]),
            (r"re.compile('(a)', re.I).sub(r'\1\1', 'A')", "AA"),
            ("base64.b64decode('cnll')", b"rye"),
            ("dt.datetime.strptime('2040', '%Y').date().timetuple().tm_year", 2040),
            ("yaml.safe_load(yaml.dump({'a': [1]}))", {"a": [1]}),
            ("[copy([1]), deepcopy({'a': {1}})]", [[1], {"a": {1}}]),
            ("glom({'a': [{'b': 1}]}, 'a.0.b')", 1),
            ("glom.glom({}, glom.Coalesce('a', default=2))", 2),
            ("glom({}, glom.S['k'], scope={'k': 3})", 3),
            ("glom.delete(glom.assign({'z': 0}, 'a.b', (1,), missing=dict), 'z')", {"a": {"b": (1,)}}),
        ],
    )
    def test_the_helpers_need_no_import(self, source, expected):
        assert result_of(source) == expected

    def test_heavy_libraries_are_imported_only_when_evaluated(self):
        script = (
            "import sys; from callboard.spec.expressions import *\n"
            "for modifier in MODIFIERS: compile_value('{{ glom, yaml }}', print, modifiers=[modifier])\n"
            "sys.exit(bool({'jinja2', 'glom', 'yaml'} & set(sys.modules)))"
        )

        assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


class TestNames:
    @pytest.mark.parametrize("raw", [["{{ _a }}", "{{ b }}", "{{ max }}"], "{{ [_a, b, max] }}"])
    def test_the_nearest_holder_of_a_name_wins(self, raw):
        scopes = Scopes({"b": "inner"}, {"_a": "context", "b": "context", "max": None})

        assert compiled(raw).evaluate(scopes, {"_a": "local"}) == ["local", "inner", None]

    def test_variables_named_like_builtins_do_not_disturb_the_guards(self):
        source = "[{2 ** k for k in range(2)}, 1 in range(0), str(0)]"

        assert result_of(source, set=0, pow=0, range=lambda n: [1], str=abs) == [{2}, True, 0]

    def test_a_walrus_binds_only_within_its_expression(self):
        assert value_of(["{{ (n := n + 1) }}", "{{ n }}"], n=1) == [2, 1]

    def test_the_special_mappings_can_be_read_dumped_and_copied_but_not_changed(self):
        source = (
            "['n' in __context__, json.dumps(__sys_info__), yaml.safe_dump(__context__), copy(__context__).pop('n')]"
        )

        assert result_of(source, n=1) == [True, '{"workflow_id": "bake-1"}', "n: 1\n", 1]
        assert "read-only" in error_of(result_of, "__context__.update(n=2)").error_message

    @pytest.mark.parametrize(
        ("source", "names", "mutated"),
        [
            ("a", {"a"}, set()),
            ("[k + _b for k in a]", {"a", "_b"}, set()),
            ("a[k].append(b)", {"a", "k", "b"}, {"a"}),
            ("_row.setdefault(k, []).append(b)", {"_row", "k", "b"}, {"_row"}),
            ("[a.add(k) for k in b]", {"a", "b"}, {"a"}),
            ("[row.sort() for row in a]", {"a"}, {"a"}),
            ("(a or b).clear()", {"a", "b"}, {"a", "b"}),
            ("[(c := a), c.pop()]", {"a", "c"}, {"a", "c"}),
            ("list.append(a, 1)", {"list", "a"}, {"list", "a"}),
            ("glom.assign(a, 'k', 1)", {"glom", "a"}, {"glom", "a"}),
            ("_change(a)", {"_change", "a"}, {"_change", "a"}),
            ("__context__['a']", None, set()),
            ("__context__['a'].pop()", None, None),
        ],
    )
    def test_a_value_lists_what_it_may_read_and_change(self, source, names, mutated):
        value = compiled("{{ " + source + " }}")

        assert (value.names, value.mutated) == (names, mutated)


class TestChangeInPlace:
    @pytest.mark.parametrize(
        "arguments",
        [
            ("{{ tray.append(1) }}",),
            ("{{ __context__['tray'].append(1) }}",),
            ("{{ tray.append(1) }}", "jinja"),
            ("{{ tray.append(1) }}", "literal", "python"),
            ("T['tray'].append(1)", "python_glom"),
            ("('tray', lambda found: found.append(1))", "python_glom"),
        ],
    )
    def test_a_borrowed_variable_is_owned_before_it_changes(self, arguments):
        shared = {"tray": []}
        scopes = BorrowedScopes(shared)

        compiled(*arguments).evaluate(scopes, {})

        assert (shared["tray"], scopes.layers[0]["tray"]) == ([], [1])

    @pytest.mark.parametrize(
        "source",
        [
            "rack['l'].append(bun)",
            "rack['l'].insert(0, bun)",
            "rack['l'].extend(b for b in [bun])",
            "list.append(rack['l'], bun)",
            "list(map(rack['l'].append, [bun]))",
            "rack.update(k=bun)",
            "rack.update([('k', bun)])",
            "rack.setdefault('k', bun)",
            "glom.assign(rack, 'k', glom.Val(bun))",
        ],
    )
    def test_what_is_inserted_is_a_copy(self, source):
        rack, bun = {"l": []}, ["plain"]

        result_of(source, rack=rack, bun=bun)
        bun[0] = "iced"

        assert "['plain']" in repr(rack)

    def test_setdefault_gives_the_stored_object(self):
        assert result_of("[rack.setdefault('k', []).append(n) for n in (1, 2)] and rack", rack={}) == {"k": [1, 2]}

    @pytest.mark.parametrize("source", ["tray.append(len)", "seen.add(len)", "seen.update([1], [len])"])
    def test_what_cannot_be_stored_cannot_be_inserted(self, source):
        tray, seen = [], SortedSet()

        assert error_of(result_of, source, tray=tray, seen=seen).error_type == "TypeError"
        assert (tray, seen) == ([], set())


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
        ],
    )
    def test_a_function_or_iterator_prints_without_its_address(self, arguments):
        text = value_of(*arguments, tin={})

        assert "object" in text
        assert "0x" not in text

    def test_text_that_looks_like_an_address_is_left_alone(self):
        assert value_of("{{ str(log) }}{{ log }}", log=["<a at 0x12345678>"]) == "['<a at 0x12345678>']" * 2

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
