import pytest

from callboard.spec.errors import InvalidDocument
from callboard.spec.wfspec import compile_texts

HEADER = "header: {schema_version: 2.0.0, workflow_name: kiln}\n"
IDLE = "{set: []}"


def problems(*texts):
    with pytest.raises(InvalidDocument) as caught:
        compile_texts(texts, "kiln.yaml")
    return [str(problem) for problem in caught.value.problems]


def machine(states="[{name: a}]", transitions="[]"):
    return f"{{state_machine: {{initial_state: a, states: {states}, transitions: {transitions}}}}}"


def loop(keys, do=IDLE):
    return f"{{loop: {{in: [], {keys}, do: {do}}}}}"


def test_problems_of_shape_and_of_meaning_are_reported_together_in_file_order():
    text = """\
header: {schema_version: 2.0.0, workflow_name: kiln}
main:
  tasks:
    - wait_for: {timout_sec: 5}
    - raise: {type: break}
    - loop:
        do: {workflow: {function: cool}}
    - set: [{heat: {{ heat + 1 }}}]
functions:
  cool-down: {main: 7}
"""
    found = problems(text)

    assert found[0] == "kiln.yaml:4:18: unknown field 'timout_sec' in 'wait_for'; did you mean 'timeout_sec'?"
    assert [line.split(": ")[0] for line in found[1:]] == [
        f"kiln.yaml:{place}" for place in ("5:21", "6:7", "7:35", "8:20", "10:21")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1]", "the document must be a mapping, not a list"),
        (HEADER, "lacks the required field 'main'"),
        (f"main: {IDLE}", "lacks the required field 'header'; for example, {schema_version: 2.0.0, workflow_name"),
        ("services: {}\nvolumes: {}", "1:1: this is not a workflow; a workflow has a 'header'"),
        (HEADER + f"main: [{IDLE}]", "not a list; a list of tasks goes under 'tasks'"),
        (HEADER + "main: {sleep: 5}", "to sleep, write wait_for: {timeout_sec: 5}"),
        (HEADER + "main: {wait_for: {event: go}}", "not 'go'; for example, {event_type: approve}"),
        (HEADER + "main: {wait_for: {timeout_sec: 1, output: {}}}", "indent it one level less"),
        (HEADER + f"mian: {IDLE}", "did you mean 'main'?"),
        ("wfspec_name: kiln\nbody: {}", "wfspec v1 document"),
        (HEADER.replace("2.0.0", "2.0") + f"main: {IDLE}", "of the form 2.x.y"),
        (HEADER.replace("kiln", "Kiln") + f"main: {IDLE}", "'workflow_name' must be a name"),
        (HEADER + f"main: {IDLE}\nfunctions: {{9f: {{main: {IDLE}}}}}", "not '9f'"),
        (HEADER + f"main: {IDLE}\nfunctions: {{f: {{context: {{}}, main: {IDLE}}}}}", "unknown field 'context'"),
        (HEADER + f"main: {IDLE}\ninput: {{on: 1}}", "so write 'on' in quotes"),
        (HEADER + f"main: {IDLE}\noutput: ['{{{{ 1 + }}}}']", "3:10: bad syntax"),
        (
            HEADER.replace("}", ", metadata: {mine: 1, default_activity_retry_policy: {tries: 2}}}") + f"main: {IDLE}",
            "unknown field 'tries'",
        ),
    ],
)
def test_a_fault_in_the_document_gets_exactly_one_message(text, message):
    [found] = problems(text)

    assert message in found


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("{task_name: t}", "needs one of 'activity'"),
        ("{set: [], tasks: []}", "has 'set' and 'tasks'"),
        ("{set: [], description: d}", "use a YAML comment"),
        ("{tasks: }", "'tasks' must be a list, not empty"),
        ("{set: {a: 1}}", "one '- name: value' item"),
        ("{set: [{a: 1, b: 2}]}", "exactly one key, not 2"),
        ("{set: [{a-b: 1}]}", "'a-b' is not a valid target"),
        ("{set: [{__x__: 1}]}", "'__x__' is reserved"),
        ("{set: [{a#litteral: '{{ ! }}'}]}", "did you mean 'literal'?"),
        ("{set: [{'{{ a[b] }}': 1}]}", "must be a literal"),
        ("{set: [], output: {as: _a@}}", "both task-local and scoped"),
        ("{set: [], skip_if: {and: []}}", "'and'"),
        ("{set: [], on_error: {catch: '{{ True }}'}}", "'catch' must be true or false"),
        ("{tasks: [{task_name: t, set: []}, {task_name: t, set: []}]}", "task_name 't' is already used"),
        ("{raise: {type: exit, error_type: }}", "'exit' must be inside a 'tasks'"),
        ("{tasks: [], on_error: {do: {raise: {type: exit}}}}", "'exit' must be inside"),
        ("{raise: {type: terminate, error_type: E}}", "'error_type' goes only with"),
        ("{raise: {type: stop}}", "'exit' or 'terminate', not 'stop'"),
        (loop("foreach: _x"), "starts with '_'"),
        (loop("foreach: event"), "is reserved"),
        (loop("foreach: 'k, v'"), "not a single name"),
        (loop("index: item"), "'foreach' name too"),
        (loop("index: i", loop("foreach: i")), "taken by an enclosing loop"),
        (loop("index: i", machine("[{name: a, on_exit: {raise: {type: break}}}]")), "'break' must be inside"),
        ("{branches: []}", "must not be an empty list"),
        (f"{{branches: [{{elif: true, do: {IDLE}}}]}}", "must be 'if', not 'elif'"),
        (f"{{branches: [{{if: true, do: {IDLE}}}, {{if: true, do: {IDLE}}}]}}", "write 'elif'"),
        (f"{{branches: [{{if: true, do: &d {IDLE}}}, {{else: , do: *d}}, {{else: , do: *d}}]}}", "must be the last"),
        ("{workflow: {ref: }}", "needs one of 'ref'"),
        ("{workflow: {ref: a, contents_yaml: b}}", "has 'ref' and 'contents_yaml'"),
        ("{workflow: {function: f}}", "unknown function 'f'"),
        ("{workflow: {ref: a, options: {execute_mode: fast}}}", "'standalone-activity'"),
        ("{workflow: {ref: a, input: {n: 1, n#: 2}}}", "input field 'n' is already used"),
        (f"{{workflow: {{contents: [{{main: {IDLE}}}]}}}}", "item 1 of 'contents' lacks the required field 'header'"),
        ("{activity: {type: t, input: text}}", "must be a mapping, or one {{ expression }}"),
        ("{activity: {type: t, options: {retry_policy: {max_attempts: 1.5}}}}", "a whole number"),
        ("{activity: {type: t, options: {execute_locally: '{{ ( }}'}}}", "bad syntax"),
        ("{wait_for: {}}", "needs one of 'event' or 'timeout_sec'"),
        ("{wait_for: {timeout_sec: -1}}", "0 or more"),
        ("{wait_for: {timeout_sec: 5m}}", "a number of seconds"),
        ("{wait_for: {timeout_sec: .nan}}", "a number of seconds"),
        ("{wait_for: {timeout_sec: true}}", "a number of seconds"),
        ("{wait_for: {event: {event_type: off}}}", "so write 'off' in quotes"),
        ("{request: {timeout_sec: 1}}", "'target_workflow_id'"),
        ("{emit_event: {reply_to: '{{ r }}', target_workflow_id: w}}", "cannot be used with 'reply_to'"),
        ("{emit_event: {entity_workflow: {ref: a}}}", "needs a 'target_workflow_id'"),
        ("{emit_event: {target_workflow_id: w, entity_workflow: {ref: a, mode: sync}}}", "'async' or 'detached'"),
        (machine("[{name: b}]"), "'initial_state' names the undeclared state 'a'"),
        (machine("[{name: a}, {name: a}]"), "state name 'a' is already used"),
        (machine("[{name: a, timers: [&t {name: t, timeout_sec: 1}, *t]}]"), "timer name 't' is already used"),
        (machine("[{name: a, timeout_sec: 0}]"), "above 0"),
        (machine("[{name: a, checkpoint_policy: {}}]"), "'timeout_sec' or 'event_count'"),
        (f"{{tasks: [{machine('[{name: a, checkpoint_policy: {event_count: 1}}]')}]}}", "is 'main' itself"),
        (machine(transitions="[{from_state: [a, z], to_state: a}]"), "undeclared state 'z'"),
        (machine(transitions="[{from_state: a}]"), "needs a 'to_state'"),
        (machine(transitions="[{trigger: {event_typ: e}}]"), "did you mean 'event_type'?"),
        (machine(transitions="[{to_state: no}]"), "so write 'no' in quotes"),
        ("{rules_engine: {rules: [], input: {run_mode#: sideways}}}", "'backward' or 'forward'"),
        ("{rules_engine: {rules: [], input: {fact: {}}}}", "did you mean 'facts'?"),
        ("{rules_engine: {rules: [{id: r, then: {}}]}}", "lacks the required field 'if'"),
    ],
)
def test_a_fault_in_a_task_gets_exactly_one_message(task, message):
    [found] = problems(f"{HEADER}main: {task}")

    assert found.startswith("kiln.yaml:2:")
    assert message in found


def test_a_function_cannot_be_given_a_mode():
    [found] = problems(f"{HEADER}main: {{workflow: {{function: f, mode: sync}}}}\nfunctions: {{f: {{main: {IDLE}}}}}")

    assert "always runs inline" in found


def test_problems_in_further_texts_say_which_text_they_are_in():
    found = problems(HEADER, "", f"{HEADER}main: 3")

    assert [line.split(":")[0] for line in found] == ["kiln.yaml", "kiln.yaml[1]", "kiln.yaml[2]"]


def test_an_empty_list_of_texts_is_refused():
    assert problems() == ["kiln.yaml:1:1: there is no document to compile"]
