import json
import random

import pytest
import yaml
from jsonschema import Draft202012Validator

from callboard.spec.diagram.mermaid import mermaid
from callboard.spec.errors import InvalidDocument
from callboard.spec.wfspec import compile_texts, json_schema

EVERY_KIND = """
header:
  schema_version: 2.1.0
  workflow_name: kiln
  tags: [pottery]
  metadata: {owner: studio, default_activity_retry_policy: {max_attempts: '{{ tries }}'}}
context: {tries: 2}
input: {pots: }
output: '{{ pots }}'
functions:
  rest: {main: {wait_for: {event: {event_type: cool}, timeout_sec: 0.5}}}
main:
  props: {execute_mode: parallel, colour: red}
  on_error: {catch: , do: {raise: }}
  tasks:
    - activity: {type: t, input: {a#: 1}, options: {async_mode: true, retry_policy: {timeout_sec: 3}}}
      output: {set: [{b: 1}], data: , as: c}
    - workflow: {function: rest, ref: }
    - workflow: {contents: [{header: {schema_version: 2.0.0, workflow_name: in}, main: {checkpoint: {}}}]}
    - emit_event: {target_workflow_id: w, entity_workflow: {ref: {name: shelf, version: 2.*}}}
    - request: {target_workflow_id: w, timeout_sec: 1}
    - loop: {in: [1], index: i, do: {raise: {if: {not: true}, type: continue}}}
    - switch: {value: 1, cases: [{match: 1, do: {set: []}}]}
    - branches: [{if: true, do: {set: []}}, {else: , do: {set: []}}]
    - state_machine:
        initial_state: cold
        states: [{name: cold, timers: [{name: t, timeout_sec: 1}]}, {name: hot, is_terminal: true}]
        transitions: [{from_state: [cold], to_state: hot, trigger: {event_type: lit, action: {set: []}}}]
    - rules_engine:
        input: {facts#literal: {a: 1}, run_mode: backward, fact_resolvers: {b: {set: []}}}
        rules: [{id: r, if: {with_facts: [a], expression: true}, then: {set_facts: [{c: {set: []}}]}}]
"""


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(json.loads(json.dumps(json_schema())))


def test_the_schema_is_valid_and_describes_every_field(validator):
    Draft202012Validator.check_schema(validator.schema)

    fields = [field for model in validator.schema["$defs"].values() for field in model["properties"].values()]
    assert all(field["description"] for field in fields)


def test_the_schema_and_the_compiler_accept_a_document_with_every_kind_of_task(validator):
    validator.validate(yaml.safe_load(EVERY_KIND))

    assert len({task.kind for task in compile_texts([EVERY_KIND], "kiln.yaml").tasks.values()}) == 14


@pytest.mark.parametrize(
    "main",
    [
        {},
        {"set": [], "tasks": []},
        {"set": [], "note": 1},
        {"set": [{"a": 1, "b": 2}]},
        {"wait_for": {"event": None}},
        {"wait_for": {"timeout_sec": "5m"}},
        {"workflow": {"ref": "a", "function": "b"}},
        {"loop": {"in": []}},
        {"rules_engine": {"rules": [], "input": {"run_mode": "sideways"}}},
    ],
)
def test_the_schema_refuses_a_wrong_shape(validator, main):
    assert not validator.is_valid(yaml.safe_load(EVERY_KIND) | {"main": main})


def slots(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from slots(value[key])


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_document_is_refused_cleanly_or_else_fits_the_schema(validator, seed):
    chance = random.Random(seed)
    original = json.dumps(yaml.safe_load(EVERY_KIND))
    for _ in range(60):
        document = json.loads(original)
        container, key = chance.choice(list(slots(document)))
        container[key] = chance.choice([None, True, -1, 2.5, "", "{{ x }}", "{{ ( }}", [], [None], {}, {"set": 1}])
        if chance.random() < 0.2:
            del container[key]
        try:
            program = compile_texts([json.dumps(document)], "kiln.yaml").entry
        except InvalidDocument:
            continue
        validator.validate(document)
        assert mermaid(program)
