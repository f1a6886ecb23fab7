import json
import re

import pytest

from callboard.spec.diagram.mermaid import mermaid
from callboard.spec.wfspec import compile_texts


def drawn(main, **rest):
    document = {"header": {"schema_version": "2.0.0", "workflow_name": "kiln"}, "main": main, **rest}
    return mermaid(compile_texts([json.dumps(document)], "kiln.yaml").entry)


def edges(diagram):
    """Each as (source, label, target), with a node named by the first line of its text."""
    names = dict(re.findall(r'(n\d+) ?[\[({/]+"([^"<]*)', diagram))
    names |= {node: name for name, node in re.findall(r'state "([^"<]*)[^"]*" as (n\d+)', diagram)}
    found = re.findall(r'(\S+) -\.?->(?:\|"(.*)"\|)? (\S+)(?: : (.*))?', diagram)
    return {(names.get(start, start), label or note, names.get(end, end)) for start, label, end, note in found}


def step(name, **keys):
    return {"task_name": name, "set": [], **keys}


def machine(first, **keys):
    states = [{"name": first, **keys}, {"name": "fired", "is_terminal": True}]
    transitions = [
        {"from_state": first, "to_state": "fired", "trigger": {"event_type": "hot", "condition": True}},
        {"trigger": {"event_type": "poke"}},
    ]
    return {"state_machine": {"initial_state": first, "states": states, "transitions": transitions}}


def test_branches_part_and_meet_again():
    branches = [{"if": True, "do": step("a")}, {"elif": True, "do": step("b")}]

    assert edges(drawn({"tasks": [{"branches": branches}, step("c")]})) == {
        ("kiln", "", "branches"),
        ("branches", "if", "a"),
        ("branches", "elif", "b"),
        ("branches", "else", "c"),
        ("a", "", "c"),
        ("b", "", "c"),
        ("c", "", "done"),
    }


def test_a_loop_leads_back_to_its_head_and_a_break_leads_out():
    do = {"tasks": [{"raise": {"if": True, "type": "break"}}, step("a")]}

    found = edges(drawn({"task_name": "pots", "loop": {"in": [], "do": do}}))

    assert {("a", "", "pots"), ("pots", "done", "done"), ("raise break", "break", "done")} <= found


def test_parallel_children_fork_and_join():
    found = edges(drawn({"props": {"execute_mode": "parallel"}, "tasks": [step("a"), step("b")]}))

    assert {("all in parallel", "", "a"), ("all in parallel", "", "b"), ("a", "", "join"), ("b", "", "join")} <= found


def test_guards_handlers_and_functions_are_drawn():
    call = {"workflow": {"function": "vent"}}
    main = step("a", skip_if=True, on_error={"catch": True, "do": call})

    found = edges(drawn(main, functions={"vent": {"main": step("b")}}))

    assert {
        ("skip a#63;", "yes", "done"),
        ("try a", "on error", "call vent"),
        ("call vent", "", "function vent"),
        ("vent", "", "b"),
    } <= found


def test_rules_are_drawn_between_their_facts():
    then = {"set_facts": [{"ready": True}], "actions": [step("ring")]}
    rule = {"id": "warm", "if": {"with_facts": ["heat"], "expression": True}, "then": then}

    found = edges(drawn({"rules_engine": {"rules": [rule]}}))

    assert {("heat", "", "warm"), ("warm", "sets", "ready"), ("warm", "then", "ring")} <= found


def test_a_main_machine_is_a_state_diagram_with_nested_machines_inside():
    diagram = drawn(machine("raw", on_enter={"tasks": [machine("damp") | {"task_name": "drying"}]}))

    assert diagram.startswith("stateDiagram-v2\n")
    assert re.search(r'state n\d+ \{\s+state "damp"', diagram)
    assert {
        ("[*]", "", "raw"),
        ("raw", "hot, if", "fired"),
        ("any state", "poke, internal", "any state"),
        ("raw", "on enter", "drying"),
        ("fired", "", "[*]"),
    } <= edges(diagram)


def test_a_machine_among_tasks_is_a_subgraph():
    diagram = drawn({"tasks": [machine("raw"), step("a")]})

    assert re.search(r'subgraph n\d+ \["state_machine"\]', diagram)
    assert {("kiln", "", "raw"), ("fired", "", "a")} <= edges(diagram)


@pytest.mark.parametrize(
    "name", ['a"] --> b["', "one\nend", "<b>x</b> &amp; #35;", "`**a** _b_`", "direction LR", "%%"]
)
def test_names_stay_text(name):
    for main in (lambda name: {"task_name": name, "checkpoint": {}}, machine):
        plain, odd = drawn(main("plain")).splitlines(), drawn(main(name)).splitlines()

        [(before, after)] = [pair for pair in zip(plain, odd, strict=True) if pair[0] != pair[1]]
        start, end = before.split("plain")
        label = after.removeprefix(start).removesuffix(end)
        assert re.fullmatch(r"([A-Za-z0-9 /]|#\d+;|<br>)+", label)
        assert "direction " not in label
        assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label.replace("<br>", "\n")) == name
