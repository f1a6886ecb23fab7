"""The expression language, through the functions that a document reader calls."""

import subprocess
import sys

import pytest
from support.evaluating import BorrowedScopes, Scopes, compiled, error_of, problems_of, result_of, value_of

from callboard.spec.expressions import (
    compile_value,
    constant,
    mapping_of,
)
from callboard.spec.values.sets import SortedSet
from callboard.spec.values.storable import keep

pytestmark = pytest.mark.usefixtures("run")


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


@pytest.mark.filterwarnings("error")
def test_the_compilers_remarks_stay_silent_whatever_filters_the_host_has_set():
    assert result_of(r"'\d' if n is 1 else 2(3)", n=1) == r"\d"
    assert value_of("{{ 1 if n else 2(3) }}", "jinja", n=1) == "1"
