"""The languages together: telling them apart, calling one another, the catalog, and the command line."""

import json

import pytest
from msgspec import structs
from support.dialect_documents import (
    acting,
    fetch,
    foreach,
    http_action,
    note,
    process,
    react,
    required,
    step,
    stop,
    table,
    task,
    workflow,
)

import callboard
from callboard.actors.behaviours.interpreter import kinds
from callboard.actors.behaviours.interpreter.frame import Frame
from callboard.sources.files import Sources
from callboard.spec.errors import InvalidDocument
from callboard.spec.languages import compile_document
from callboard.spec.routes import nodes as routes_nodes
from callboard.spec.steps import nodes as steps_nodes

WFSPEC = "header: {schema_version: 2.0.0, workflow_name: %s}\n"
CHILDREN = {
    "wfspec": (WFSPEC % "child" + "input: {n: 0}\noutput: {noted: [{n: '{{ n }}'}]}\nmain: {set: []}"),
    "steps": workflow(note(n="@input.n"), name="child"),
    "routes": process(task("t"), name="child", input_schema=required(n="integer"), output={"noted": ["$: input"]}),
}


def calling(mode, given="{n: 7}"):
    return (
        WFSPEC % "main"
        + f"output: '{{{{ r }}}}'\nmain: {{workflow: {{ref: child, mode: {mode}, input: {given}}}, output: {{as: r}}}}"
    )


PYTHON_PARENT = """
    from callboard import workflow

    @workflow
    async def main(ctx):
        return await ctx.child(workflow.named("child"), {"n": 7})
"""


@pytest.mark.parametrize("child", CHILDREN)
@pytest.mark.parametrize(
    "parent",
    [
        calling("inline"),
        calling("sync"),
        acting({"type": "child", "name": "child", "input": {"n": 7}, "result_schema": {}}),
        PYTHON_PARENT,
    ],
    ids=["inline", "sync", "routes", "python"],
)
def test_any_language_starts_any_other_as_a_child(theatre, parent, child):
    assert theatre.output(CHILDREN[child], parent)["noted"] == [{"n": 7}]


@pytest.mark.parametrize("child", CHILDREN)
def test_an_agent_calls_a_workflow_in_any_language(theatre, service, child):
    service.model_says(("child", {"n": 7}), ("__complete__", {"answer": 1}))
    theatre.output(CHILDREN[child], workflow(react({"type": "workflow", "name": "child"})))
    assert '"noted": [{"n": 7}]' in service.prompts[1]


def test_a_process_catches_the_error_of_a_child_in_another_language_by_its_type(theatre):
    child = WFSPEC % "child" + "main: {raise: {error_type: OutOfStock}}"
    rules = [{"code": ["OutOf%"], "goto": "end"}]
    call = {"type": "child", "name": "child", "result_schema": {}}
    assert theatre.output(child, acting(call, on_error=rules))["code"] == "OutOfStock"


@pytest.mark.parametrize("mode", ["inline", "sync"])
def test_a_wfspec_parent_gets_json_across_and_a_misfit_back(theatre, mode):
    assert theatre.output(CHILDREN["steps"], calling(mode, "{n: 2031-03-04}"))["noted"] == [{"n": "2031-03-04"}]
    assert theatre.failure(CHILDREN["routes"], calling(mode, "{n: seven}")).error_type == "engine.input"


def test_definitions_are_published_from_text_listed_by_kind_and_withdrawn(theatre):
    waits = workflow(step("PbotApproval", comment="?"))

    async def publish(board, *documents):
        sources = Sources()
        for number, document in enumerate(documents):
            sources.add_text(json.dumps(document), f"text {number}")
        return await board.publish(sources)

    same_name = waits, http_action("main", "http://x"), table("main", n="integer")
    published = theatre.on_board(lambda board: publish(board, *same_name))
    catalog = theatre.board.catalog
    assert [catalog.current(kind) for kind in ("workflow", "action", "table")] == [[found] for found in published]
    run = theatre.stage.start("main")
    theatre.on_board(lambda board: catalog.withdraw(published[0]))
    theatre.stage.crash_and_restart()
    assert "no workflow 'main'" in theatre.refusal()
    with pytest.raises(callboard.Refused, match="not a workflow"):
        theatre.stage.start("(actions)/main")
    run.send("decision", {"approved": True}, topic="approval")
    assert run.result() == {}
    assert theatre.start(waits).status().version == "2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "a",\r\n "definition": {"actions": [] x}}', "a.json:2:31: not valid JSON"),
        ('{"name": "a", // why\n "definition": {"actions": []}}', "JSON has no comments"),
        ('{"name": "a",\n\t"name": "b", "definition": {"actions": []}}', "a.json:2:2: duplicate key 'name'"),
        ('{"name": "a", "definition": {"actions": [], "x": NaN}}', "NaN is not a finite number"),
        ('// why\n{"name": "a", "definition": {"actions": []}}', "a.json:1:1: not valid JSON"),
        ("{'name': 'a', 'definition': {'actions': []}}", "double quotes"),
        ('{"name": "a", "definition": ' + "[" * 200 + "]" * 200 + "}", "nesting"),
    ],
)
def test_what_is_not_quite_json_is_refused_at_its_place(text, message):
    with pytest.raises(InvalidDocument) as caught:
        compile_document([text], "a.json")
    assert message in str(caught.value)


def test_json_is_read_by_its_own_rules_whatever_the_files_name(theatre):
    text = '\ufeff{\r\n\t"name": "main", "tasks": [{"id": "t", "switch": "end"}], "output": [1e3, "\\ud83d\\ude00"]}'
    assert theatre.output(text) == [1000, "😀"]
    header = {"schema_version": "2.0.0", "workflow_name": "main"}
    assert theatre.output({"header": header, "main": {"set": []}, "output": [1e-7, "😀"]}) == [1e-7, "😀"]


def test_a_folder_brings_its_definitions_and_leaves_data_files_alone(tmp_path):
    files = {"flow": workflow(step("ping")), "ping": http_action("ping", "http://x"), "data": {"tasks": [1], "n": 2}}
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    for source in (tmp_path, tmp_path / "flow.json"):
        assert [found.name for found in Sources.of([source]).publications.values()] == ["main", "ping"]


def test_validate_and_graph_speak_of_steps_and_tasks(cli):
    chain = note() | {"filter": {"condition": {"eq": [1, 1]}}, "onFalse": step("pong")}
    steps = cli.write("s.json", json.dumps(workflow(foreach([], chain), condition={"eq": [1, 1]})))
    assert "unknown step type 'pong'" in cli("validate", steps).refusal
    drawn = cli("graph", steps).out
    assert all(text in drawn for text in ("0 loop<br>for each item", "pong", '|"false"|', "condition_not_met"))
    ask = task("ask", fetch("u"), [{"case": "true", "goto": "end"}, stop("raise", "odd")], on_error=[{"goto": "$ask"}])
    drawn = cli("graph", cli.write("r.json", json.dumps(process(ask)))).out
    assert all(text in drawn for text in ('n2["ask<br>fetch"]', "raise odd", 'n2 -.->|"on any error"| n2'))


@pytest.mark.parametrize("language", ["steps", "routes"])
def test_a_suite_takes_either_dialect_and_ignores_a_broken_neighbour(cli, language):
    case = "input: {n: 7}, expect: {output: [{noted: [{n: 7}]}]}"
    cli.write("child.json", json.dumps(CHILDREN[language]))
    cli.write("broken.json", json.dumps(workflow(step("unheard_of"))))
    cli.write(
        "child.test.yaml", f"test_type: integration-test\nwfspec: {{name: child}}\ntest_cases: [{{id: a, {case}}}]"
    )
    done = cli("test", "child.test.yaml")
    assert done.code == 0, done.out + done.err


@pytest.mark.parametrize("node", [routes_nodes.Process, routes_nodes.Visit, steps_nodes.Act, steps_nodes.Workflow])
def test_a_dialects_frames_are_found_by_whichever_node_comes_first(monkeypatch, node):
    monkeypatch.setattr(kinds, "_KINDS", {})
    task = node(**dict.fromkeys(field.name for field in structs.fields(node) if field.required))

    frame, _ = kinds.kind_of(task)

    assert issubclass(frame, Frame)
