"""What a routes document is refused for, and what its expressions, schemas and times give. None needs a run."""

import json
from datetime import datetime
from decimal import Decimal

import pytest
from support.dialect_documents import fetch, process, required, stop, task

from callboard.spec.errors import InvalidDocument, WorkflowError
from callboard.spec.languages import compile_document
from callboard.spec.routes import times
from callboard.spec.routes.evaluation import evaluator
from callboard.spec.routes.syntax import parse_string

INPUT = required(
    n="integer",
    x="number",
    s="string",
    b="boolean",
    u={},
    xs={"type": "array", "items": {"type": "integer"}},
    m={"type": "object", "additionalProperties": {"type": "string"}},
)
INPUT["properties"] |= {
    "maybe": {"type": "integer"},
    "d": {"type": "integer", "default": 1},
    "o": required(k="integer"),
}
CONFIG = {"type": "object", "properties": {"key": {"type": "string", "secret": True}}, "required": ["key"]}
EXTERNAL = {"type": "external"}


def compiled(document):
    return compile_document([document if isinstance(document, str) else json.dumps(document)], "p.yaml")


def refusal(document):
    with pytest.raises(InvalidDocument) as caught:
        compiled(document)
    return str(caught.value)


def typed(*tasks, **more):
    return process(*tasks, input_schema=INPUT, config_schema=CONFIG, **more)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$: [0.1 + 0.2 == 0.3, 1 == 1.0, 1 == '1', 1 == true, null == null]", [True, True, False, False, True]),
        ("$: [2e3, 0x1f, 1_000, 2.50 * 2, -7 % 2, 7 % -2, - -1, !false]", [2000, 31, 1000, 5, -1, 1, 1, True]),
        ("$: 1 / 3", Decimal("0." + "3" * 34)),
        ("${ 2 / 3 } ${ 1e21 } ${ 0.00000001 * 1 }", f"0.{'6' * 33}7 1{'0' * 21} 0.00000001"),
        ("$: 1 + 2 * 3 - 4 < 4 && 2 > 1 || 1 / 0 > 0", True),
        ("$: [1 ?? (1 / 0), null ?? null ?? 3, '' ?? 'x', 1 + null ?? 2]", [1, 3, "", 3]),
        ("$: [1 ? 'a' : 'b', false ? 1 : true ? 2 : 3]", ["b", 2]),
        ("$: [[1][-1], [1][1], {a: 1, 'b c': 2}['b c'], null.a[0]]", [None, None, 2, None]),
        ("$: map([1], x => map([2], x => x))", [[2]]),
        (r"""$: 'it\'s' + "\u00e9\ud83d\ude00\n" """, "it'sé😀\n"),
        ("  $: {a: {b: 1}}.a", {"b": 1}),
        ("${ {a: '}'}.a }$$$${x} $", "}$${x} $"),
    ],
)
def test_an_expression_gives_exactly_this(text, value):
    found = evaluator(parse_string(text))({})
    assert (found, repr(found)) == (value, repr(value))


@pytest.mark.parametrize("text", ["1 / 0", "1 % 0", "1.5 % 1", "1e999 * 10", "1e999 + 0.01", "[1] == [1]", "'a' + 1"])
def test_an_expression_that_cannot_be_computed_is_an_engine_error(text):
    with pytest.raises(WorkflowError) as caught:
        evaluator(parse_string(f"$: {text}"))({})
    assert caught.value.error_type == "engine.expression"


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("input.maybe ?? 0 + 1", "parentheses"),
        ("input.maybe ?? 0 > 1", "parentheses"),
        ("len(input.xs)", "no function 'len'"),
        ("input.b and input.b", "write &&"),
        ("input?.n", "expected a value"),
        ("x => x", "expected an operator"),
        ("(" * 500 + "1" + ")" * 500, "nested too deeply"),
        ("1" + " + 1" * 5000, "nesting"),
        ("input.nope", "no property 'nope'"),
        ("input.s.length", "no property 'length'"),
        ("nope", "`nope` cannot be read"),
        ("error.code", "no on_error rule leads here"),
        ("self.previous", "leads back"),
        ("self.output", "only in the task's switch"),
        ("self.statu", "after a fetch status and headers"),
        *(
            (text, "unknown")
            for text in ("input.u.a", "input.u[0]", "input.u + 1", "input.u < 1", "map(input.u, x => x)")
        ),
        *((text, "can be null") for text in ("-input.maybe", "input.xs[0] + 1", "input.m.k + 'a'", "input.o.k * 2")),
        ("input.maybe != null && input.maybe > 1", "can be null"),
        ("input.maybe == null ? input.maybe + 1 : 0", "can be null"),
        ("input.xs[input.maybe]", "can be null"),
        ("input.xs[input.x]", "takes integer"),
        ("input[input.s]", "computed key"),
        ("input.s + input.n", "string and a number"),
        ("input.s < 'b'", "takes number"),
        ("input.x % 2", "takes integer"),
        ("!input.n", "takes boolean"),
        ("input.xs == input.xs", "cannot be compared"),
        ("config.key", "secret"),
        ("config", "secret"),
    ],
)
def test_a_bad_expression_is_refused_with_its_task(text, word):
    message = refusal(typed(task("sum", output={"v": f"$: {text}"})))
    assert word in message
    assert "task 'sum'" in message


@pytest.mark.parametrize(
    "text",
    [
        "input.d + 1",
        "(input.maybe ?? 0) + 1",
        "input.maybe == null ? 0 : input.maybe + 1",
        "input.o != null ? input.o.k + 1 : 0",
        "input.xs[input.n] != null ? input.xs[input.n] % 2 : 0",
        "{kept: input.u, same: input.u == null, text: input.m[input.s]}",
        "map(input.xs, (config, i) => config + i)",
    ],
)
def test_a_guarded_expression_is_accepted(text):
    assert compiled(typed(task("sum", output=f"$: {text}"))).language == "routes"


def once(*codes, **more):
    return task("t", fetch("u"), only_once=True, on_error=[{"code": list(codes), "retry": 1, **more}])


def retrying(retry):
    return task("t", fetch("u"), on_error=[{"retry": retry}])


@pytest.mark.parametrize(
    ("first", "word"),
    [
        (task("end"), "cannot be an id"),
        (task("t", switch="next"), "no next"),
        (task("t", switch="t"), "did you mean '$t'?"),
        ({"id": "t"}, "needs 'switch'"),
        (task("t", colour=1), "unknown key 'colour'"),
        (task("t", switch=[{"goto": "end"}, {"goto": "end"}]), "only the last arm"),
        (task("t", switch=[{"goto": "end", **stop("raise", "a")}]), "exclude each other"),
        (task("t", switch=[{"case": "$: true", "goto": "end"}, {"goto": "end"}]), "bare expression"),
        (task("t", switch=[{"case": "input.n", "goto": "end"}, {"goto": "end"}]), "takes boolean"),
        (task("t", switch=[{"case": "true", **stop("raise", "a")}, stop("panic", "a")]), "both a raise and a panic"),
        (task("t", switch=[{"raise": {"code": "a", "message": "${ input.n }"}}]), "literal"),
        (task("t", output="${ input.xs }"), "put into text"),
        (task("t", output="${ input.u }"), "unknown"),
        (task("t", output="$: outputs.t"), "no route completes"),
        (task("t", {"type": "sleep"}), "'sleep'"),
        (task("t", fetch("u", responses={})), "not both"),
        (task("t", fetch("$: input.m.k")), "can be null"),
        (task("t", fetch("$: self.result")), "self exists only"),
        (task("t", fetch("u", method="$: config.key")), "secret"),
        (task("t", fetch("u", headers={"A": 1})), "header 'A'"),
        (task("t", fetch("u", accepted_status=[404])), "accepted_status"),
        (task("t", fetch("u", accepted_status=["40x"])), "'40x'"),
        (task("t", fetch("u"), timeout={"until": 5}), "only an external"),
        (task("t", {"type": "delay", "for": 1}, timeout=5), "take a 'timeout'"),
        (task("t", {"type": "delay", "for": 1, "until": 1}), "exactly one"),
        *((task("t", {"type": "delay", "for": text}), "not a duration") for text in ("1500", "${ input.n }s", "1.5h")),
        (task("t", {"type": "delay", "for": "$: input.s"}), "takes number"),
        (task("t", {"type": "delay", "for": "1d", "tz": "EST"}), "'EST'"),
        (task("t", {"type": "delay", "until": "*-02-30 01:00"}), "no such day"),
        (task("t", {"type": "child_list", "name": "c", "over": "$: input.m"}), "takes array"),
        (task("t", {"type": "child", "name": "c"}, on_error=[{"retry": 1}]), "child task"),
        (task("t", {"type": "child", "name": "c", "input": {"k": "$: config.key"}}), "secret"),
        (
            task("t", {"type": "child_map", "children": {"a": {"name": "c"}}}, output="$: self.result.a"),
            "result_schema",
        ),
        (task("t", EXTERNAL, on_error=[{}, {"code": ["a"]}]), "must come last"),
        (task("t", EXTERNAL, on_error=[{"goto": "next"}]), "never next"),
        (once(), "catch-all"),
        (once("http.503"), "not_reached"),
        (once("http.timeout", not_reached=True), "may have taken effect"),
        (retrying({"delay": 5}), "needs 'attempts'"),
        (retrying({"attempts": 1, "delay": "1d"}), "'delay'"),
        (retrying({"attempts": 1, "factor": 0.5}), "'factor'"),
        (retrying({"attempts": 1, "delay": "1m", "max_delay": "1s"}), "below"),
        (task("t", fetch("u", result_schema={"type": "string", "pattern": "a"})), "'pattern'"),
        (task("t", fetch("u", result_schema={"additionalProperties": False})), "additionalProperties"),
        (task("t", fetch("u", result_schema={"type": "integer", "default": "1"})), "default"),
        (task("t", fetch("u", result_schema={"$ref": "#/$defs/None"})), "leads nowhere"),
        (task("t", fetch("u", result_schema={"anyOf": [{"$ref": "#"}]})), "back to itself"),
    ],
)
def test_a_bad_task_is_refused_by_its_id(first, word):
    message = refusal(typed(first))
    assert word in message
    assert f"task {first['id']!r}" in message


def test_only_once_may_retry_what_was_not_sent():
    assert compiled(process(once("pre.%", "http.503", not_reached=True))).language == "routes"


def test_the_output_is_typed_once_for_each_ending():
    fork = task("fork", switch=[{"case": "input.b", "goto": "$a"}, {"goto": "$b"}])
    ends = task("a", output={"v": 1}), task("b", output={"v": 2})
    compiled(typed(fork, *ends, output="$: (outputs.a.v ?? outputs.b.v) + 1"))
    assert "outputs.a.v" in refusal(typed(fork, *ends, output="$: outputs.a.v + 1"))


def test_a_type_is_followed_round_a_loop_and_given_up_if_it_grows_for_ever():
    def looping(output):
        return typed(task("t", output=output, switch=[{"case": "input.b", "goto": "$t"}, {"goto": "end"}]))

    assert "takes integer" in refusal(
        looping({"v": "$: (self.previous.v ?? 1) / 2", "w": "$: (self.previous.v ?? 1) % 2"})
    )
    assert "'w'" in refusal(looping({"v": "$: self.previous.w ?? 0"}))
    assert compiled(looping(dict.fromkeys("abcdefgh", "$: self.previous"))).language == "routes"


def conformed(schema, value, **more):
    return compiled(process(task("t"), input_schema=schema, **more)).entry.body.intake.context(value)["input"]


@pytest.mark.parametrize(
    ("schema", "value", "result"),
    [
        ({"type": "integer"}, 3.0, 3.0),
        ({"anyOf": [required(a="integer"), required(b="integer")]}, {"a": 1, "b": 2}, {"a": 1}),
        ({"properties": {"o": {"properties": {"k": {"default": 1}}, "default": {"x": 0}}}}, None, {"o": {"k": 1}}),
        ({"$defs": {"N": {"$anchor": "n", "default": 5}}, "properties": {"n": {"$ref": "#n"}}}, {}, {"n": 5}),
        ({"type": "array"}, [{"a": 1}], [{"a": 1}]),
    ],
)
def test_a_value_is_shaped_by_its_schema(schema, value, result):
    assert conformed(schema, value) == result


@pytest.mark.parametrize(
    ("schema", "value", "message"),
    [
        (required(a={"type": "integer", "default": 1}), {}, "input.a is required"),
        ({"properties": {"a": {"type": "integer", "default": 1}}}, {"a": None}, "input.a must be integer, not null"),
        ({"items": {"type": "integer"}}, [1, True], "input[1] must be integer, not true"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, 1, "more than one"),
        ({"enum": [1, "a"]}, 2, "one of 1, 'a'"),
        ({"type": "string", "maxLength": 1}, "ab", "maxLength"),
        ({"type": "array", "minItems": 1}, [], "minItems"),
        ({"type": "number", "maximum": 0.3}, 1, "maximum"),
    ],
)
def test_a_misfit_names_its_property(schema, value, message):
    with pytest.raises(WorkflowError) as caught:
        conformed(schema, value)
    assert message in caught.value.error_message


def test_a_deep_value_under_a_recursive_union_is_judged_at_once():
    value, link = 0, {"$ref": "#/$defs/T"}
    for _ in range(60):
        value = {"a": value}
    with pytest.raises(WorkflowError, match="fits no branch"):
        conformed(link, value, **{"$defs": {"T": {"anyOf": [required(a=link), required(a=link)]}}})


@pytest.mark.parametrize(
    ("now", "written", "zone", "moment"),
    [
        ("2031-01-31T10:00Z", "for 1mo 1h", "UTC", "2031-02-28T11:00Z"),
        ("2031-03-29T11:00Z", "for 1d", "Europe/Paris", "2031-03-30T10:00Z"),
        ("2031-03-29T11:00Z", "for 24h", "Europe/Paris", "2031-03-30T11:00Z"),
        ("2031-01-01T00:00Z", "for 99999999y", "UTC", "9000-01-01T00:00Z"),
        ("2031-01-01T00:00Z", "2031-03-04 05:06", "-03:00", "2031-03-04T08:06Z"),
        ("2031-01-01T00:00Z", "2031-03-04T05:06:07+01:00", "-03:00", "2031-03-04T04:06:07Z"),
        ("2031-01-01T01:00Z", "+3d 07:15", "-03:00", "2031-01-03T10:15Z"),
        ("2031-01-07T07:15Z", "tue 07:15", "UTC", "2031-01-14T07:15Z"),
        ("2031-01-01T00:00Z", "fri *-*-13 00:00", "UTC", "2031-06-13T00:00Z"),
        ("2031-01-01T23:40Z", "*:0/20:00", "UTC", "2031-01-02T00:00Z"),
        ("2031-10-26T00:50Z", "*:0/20", "Europe/Paris", "2031-10-26T01:00Z"),
        ("2031-10-26T00:30Z", "02:30", "Europe/Paris", "2031-10-27T01:30Z"),
        ("2031-03-30T00:00Z", "02:30", "Europe/Paris", "2031-03-30T01:30Z"),
    ],
)
def test_a_written_time_comes_at_this_moment(now, written, zone, moment):
    now, zone = datetime.fromisoformat(now), times.parse_zone(zone)
    span = written.startswith("for ") and times.parse_span(written[4:])
    assert (span.after(zone, now) if span else times.parse_until(written, zone)(now)) == datetime.fromisoformat(moment)
