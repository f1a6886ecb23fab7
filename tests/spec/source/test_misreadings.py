"""What is refused on its way in because it would be misread, and still compiles as a stored document."""

import json
from datetime import date

import pytest

from callboard.sources.files import Sources
from callboard.spec.errors import InvalidDocument
from callboard.spec.languages import compile_document
from callboard.spec.source.yaml_source import read_data

HEADER = "header: {schema_version: 2.0.0, workflow_name: w}\n"
APPROVAL = {"type": "PbotApproval", "properties": {"comment": "Go?"}}
MATCH = {"left": [], "right": [], "matchOn": ["id"]}
GUARD = {"condition": {"equal": ["@__approved", True]}}


def holding(value):
    return f"{HEADER}context: {{v: {value}}}\nmain: {{set: []}}\n"


def matching(value):
    return f"{HEADER}main: {{switch: {{value: x, cases: [{{match: {value}, do: {{set: []}}}}]}}}}\n"


def steps(step, **definition):
    return json.dumps({"name": "w", "definition": {"actions": [step], **definition}})


def process(schema):
    return f"name: w\n{schema}\ntasks: [{{id: a, switch: end}}]\n"


def validate(tmp_path, text):
    (file := tmp_path / "w.yaml").write_text(text)
    sources = Sources.of([file])
    sources.check()
    sources.check_links()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (holding("02134"), "w.yaml:2:14: YAML reads a bare 02134 as the number 1116; write '02134' in quotes"),
        (holding("22:30"), "as the number 1350"),
        (holding("+4915100"), "as the number 4915100"),
        (holding("{007: bond}"), "bare 007"),
        (holding("NO"), "bare NO as a boolean"),
        (holding("[de, no]"), "bare no as a boolean"),
        (matching("off"), "bare off as a boolean"),
        (matching("[2030-01-31]"), "bare 2030-01-31 as a date"),
        (steps(APPROVAL | {"fitler": GUARD}), "unknown key 'fitler' in a step; did you mean 'filter'"),
        (steps(APPROVAL | {"filter": GUARD, "onFalse": APPROVAL | GUARD}), "unknown key 'condition' in a step"),
        (steps(APPROVAL | {"filter": GUARD | {"onFalse": APPROVAL}}), "unknown key 'onFalse' in a filter"),
        (steps(APPROVAL, conditon=GUARD["condition"]), "did you mean 'condition'"),
        (steps(APPROVAL, schedule={"every": "1d", "timeZone": "Asia/Tokyo"}), "did you mean 'timezone'"),
        (steps({"type": "matcher", "properties": MATCH | {"date_window_days": 1}}), "did you mean 'dateWindowDays'"),
        (steps({"type": "matcher", "properties": MATCH | {"filter": GUARD}}), "'filter' has no effect here"),
        (steps({"type": "gmail_send", "properties": {"to": "a@x.org", "subjet": "Hi"}}), "did you mean 'subject'"),
        ('{"action_name": "a", "kind": "llm", "template": "x", "maxTokens": 5}', "did you mean 'max_tokens'"),
        ('{"name": "t", "fields": [{"name": "a", "type": "text", "requierd": true}]}', "did you mean 'required'"),
        (process("input_schema: {properties: {pin: {type: string, secret: true}}}"), "would be stored and shown"),
        (process("input_schema: {enum: [02134]}"), "bare 02134"),
    ],
)
def test_a_document_that_would_be_misread_is_refused_but_a_stored_one_compiles(tmp_path, text, said):
    with pytest.raises(InvalidDocument, match=said):
        validate(tmp_path, text)
    assert compile_document((text,), "w.yaml").entry.name in ("w", "a", "t")


@pytest.mark.parametrize(
    "text",
    [
        holding("['02134', 0, 0.5, -1, +1.5, 0x1f, 1_000, 2030-01-31, true, null]"),
        holding("[yes, no]"),
        matching("['NO', false, !!timestamp 2030-01-31]"),
        steps({"type": "matcher", "properties": MATCH | {"note": "monthly"}}),
        process("config_schema: {properties: {pin: {type: string, secret: true}}}"),
    ],
)
def test_what_is_read_as_it_is_meant_is_accepted(tmp_path, text):
    validate(tmp_path, text)
    assert compile_document((text,), "w.yaml").misreadings == ()


def test_a_document_that_comes_as_text_is_refused_too():
    with pytest.raises(InvalidDocument, match="body:2:14"):
        Sources().add_text(holding("02134"), "body")


@pytest.mark.parametrize("value", ["02134", "22:30", "+4915100", "no"])
def test_an_input_file_gives_a_value_as_it_is_typed_or_is_refused(value):
    with pytest.raises(InvalidDocument, match=r"in\.yaml:1:4: .* in quotes"):
        read_data(f"v: {value}", "in.yaml")
    assert read_data(f"v: '{value}'", "in.yaml") == {"v": value}


def test_an_input_file_may_hold_a_date():
    assert read_data("2030-01-31", "in.yaml") == date(2030, 1, 31)


def test_a_steps_schedule_cannot_be_in_the_machines_own_time_zone():
    text = steps(APPROVAL, schedule={"every": "1d", "at": "07:00", "timezone": "localtime"})
    (problem,) = compile_document((text,), "w.json").misreadings
    assert problem.message == "unknown timezone 'localtime' in the schedule"
