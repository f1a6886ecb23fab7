"""Steps, loops, approvals, forms and registered actions."""

import json
import re

import pytest
from support.dialect_documents import foreach, http_action, note, step, table, workflow

import callboard
from callboard.activities.steps.documents import Documents
from callboard.spec.steps.conditions import compile_condition
from callboard.spec.steps.references import compile_value, excerpt, paths_in

CONTEXT = {"n": 2, "text": "héllo", "box": {"length": 9}, "pairs": [{"a": {"x": 1}, "b": {"x": 2, "y": None}}]}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (["@text.length", "@box.length", "@n.length", "@pairs.length"], [5, 9, None, 1]),
        (["@pairs.0.x", "@pairs.0.b.x", "@pairs.-1", "@pairs.7.x"], [1, 2, None, None]),
        (["@ 5", "@n.", "@@n", "@@{{n}}"], ["@ 5", "@n.", "@n", "@2"]),
        ({"@n": "{{ @n }}/{{n + 1}}/\\{{n}}"}, {"@n": "2/{{n + 1}}/{{n}}"}),
        ("{{pairs.0.b}}", '{"x":2,"y":null}'),
    ],
)
def test_a_value_resolves_the_same_in_the_context_and_in_its_excerpt(written, value):
    assert compile_value(written)(CONTEXT) == value
    assert compile_value(written)(excerpt(CONTEXT, paths_in(written))) == value


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ({}, True),
        ({"equal": [[1, {"k": 2}], [1.0, {"k": 2.0}]]}, True),
        ({"equal": [[1], [True]]}, False),
        ({"in": [1, [True, "1"]]}, False),
        ({"not": [{"hasKey": "pairs.0.y"}]}, False),
        ({"greaterOrEqual": ["0.30", 0.3]}, True),
        ({"lessThan": ["1e1", 50]}, False),
        ({"equal": [{"length": "@box"}, 0]}, True),
        ({"matches": ["@n", "2"]}, False),
    ],
)
def test_a_condition_converts_nothing_but_decimal_strings(condition, holds):
    assert compile_condition(condition)(CONTEXT) is holds


@pytest.mark.parametrize(
    ("document", "word"),
    [
        (workflow(step("loop", mode="while")), "unknown mode 'while'"),
        (workflow(step("custom-table", table="t", operation="drop")), "'drop'"),
        (workflow(foreach([], failure_strategy="shrug")), "'shrug'"),
        (workflow(foreach([], item_variable_name="input")), "'input' is reserved"),
        (workflow(foreach([], max_concurrency=0)), "max_concurrency"),
        (workflow(foreach([], step("nested_nonsense"))), "nested_nonsense"),
        (workflow(note() | {"filter": {"condition": {}}, "onFalse": step("else_nonsense")}), "else_nonsense"),
        (workflow(note() | {"filter": {"equal": [1, 2]}}), "under 'condition'"),
        (workflow(note() | {"outputKey": "__x"}), "'__x' is reserved"),
        (workflow(step("matcher", left=[], right=[], matchOn=[], outputMatched="now")), "'now' is reserved"),
        (workflow(step("matcher", left=[], right=[], matchOn=[], rules=[{"near": [1, 2]}])), "'near'"),
        (workflow(step("matcher", left=[], right=[])), "'matchOn' is required"),
        (workflow(step("PbotApproval")), "'comment' is required"),
        (workflow(step("PbotForm")), "'expected_keys' is required"),
        (workflow(step("slack_post", text="hi")), "'channel'"),
        (workflow({"type": "matcher"}), "'properties' is required"),
        (workflow(step("loop", mode="react", objective="x", tools=["ghost"])), "unknown tool 'ghost'"),
        (workflow(step("loop", mode="react", objective="x", on_stuck={"action": "nap"})), "'nap'"),
        (workflow(condition={"equal": [1]}), "'equal' takes an array of 2 operands"),
        (workflow(condition={"matches": ["a", "("]}), "no regular expression"),
        (workflow(schedule={"every": "0m"}), "'0m'"),
        (workflow(schedule={"every": "1d", "at": "24:00"}), "'24:00'"),
        (workflow(schedule={"every": "1d", "timezone": "Mars/Base"}), "'Mars/Base'"),
        (workflow(schedule={"at": "02:00"}), "'every' is required"),
        (http_action("a", "http://x", "YEET"), "'YEET'"),
        (http_action("loop", "http://x"), "built-in"),
        ({"action_name": "a", "kind": "ftp"}, "'ftp'"),
        ({"action_name": "a", "kind": "db", "datasource": "x", "query": "SELECT {{id}}"}, "'params'"),
        (table("t", c="blob"), "'blob'"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_its_word(theatre, document, word):
    refusal = theatre.refusal(document)
    assert word in refusal
    assert re.search(r"\.json:\d+:\d+: ", refusal)


def test_the_engines_names_are_read_anywhere_and_stored_nowhere(theatre):
    inner = note(step="@__step", run="@__run_id", at="@now")
    run = theatre.start(workflow(note(), foreach([0], inner, collect_results=True)), id="r-1")
    [seen] = run.result()["results"][0]["result"]["noted"]
    assert (seen["step"], seen["run"]) == (1, "r-1")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", seen["at"])
    assert run.output.keys() == {"results", "noted", "matched", "unmatchedRight"}


def test_an_output_key_inside_the_properties_wins_and_a_function_is_a_step(theatre):
    @callboard.activity(retry=callboard.Retry(max_attempts=5))
    def double(n: int) -> int:
        return 6 // (3 - n)

    first = step("double", n=1, outputKey="inside") | {"outputKey": "beside"}
    assert theatre.output(double, workflow(first, step("double", n=2))) == {"inside": 3}
    failed = theatre.start(workflow(step("double", n=3)))
    assert failed.status().state == "failed"  # With no wait for a retry.


def waiting(run):
    return [wait.asks["step_id"] for wait in run.status().waiting]


def decide(run, approved, step_id=None, **more):
    metadata = step_id and {"step_id": step_id}
    return run.request("decision", {"approved": approved, **more}, topic="approval", metadata=metadata)


def refusal_code(call, *arguments):
    with pytest.raises(callboard.WorkflowError) as caught:
        call(*arguments)
    return caught.value.error_detail["code"]


def unconsumed(run):
    return [item.detail for item in run.history() if item.kind == "unconsumed"]


def test_items_wait_side_by_side_up_to_the_limit_and_keep_their_writes_apart(theatre):
    body = step("PbotApproval", comment="Ship {{item}}?"), note(item="@item", ok="@__approved")
    loop = foreach(list("abcd"), *body, max_concurrency=3, collect_results=True)
    run = theatre.start(workflow(loop, note(after="@__approved")))
    assert waiting(run) == ["0.0.0", "0.1.0", "0.2.0"]
    assert run.status().waiting[1].asks["comment"] == "Ship b?"
    assert refusal_code(decide, run, True, "0.3.0") == 409
    assert decide(run, False, "0.2.0") == {"step_id": "0.2.0"}
    assert waiting(run) == ["0.0.0", "0.1.0", "0.3.0"]
    assert [decide(run, True)["step_id"] for _ in range(3)] == ["0.0.0", "0.1.0", "0.3.0"]
    output = run.result()
    assert [entry["result"]["noted"][0]["ok"] for entry in output["results"]] == [True, True, False, True]
    assert output["noted"] == [{"after": None}]


def test_a_step_in_nested_loops_has_both_items_and_a_dotted_id(theatre):
    inner = foreach("@row", note(), step("PbotApproval", comment="{{row.length}}:{{item}}"), max_concurrency=2)
    run = theatre.start(workflow(note(), foreach([[], ["x", "y"]], inner, item_variable_name="row")))
    assert [(wait.asks["step_id"], wait.asks["comment"]) for wait in run.status().waiting] == [
        ("1.1.0.0.1", "2:x"),
        ("1.1.0.1.1", "2:y"),
    ]


def test_a_failing_item_cancels_those_in_progress_and_a_retry_repeats_no_finished_one(theatre, service):
    service.replies["/2"] = [500, 200]
    gate = step("PbotApproval", comment="?") | {"filter": {"condition": {"equal": ["@item", 0]}}}
    loop = foreach([0, 1, 2, 3], gate, step("call", n="@item"), max_concurrency=2)
    run = theatre.start(http_action("call", service.url + "/{{n}}"), workflow(loop))
    assert run.status().state == "failed"
    assert [call.path for call in service.calls] == ["/1", "/2"]
    run.retry()
    decide(run, True)
    assert run.result() == {}
    assert [call.path for call in service.calls] == ["/1", "/2", "/2", "/3", "/0"]


def test_a_failed_items_entry_holds_its_error_and_anything_but_an_array_fails_the_loop(theatre):
    loop = foreach([7, []], foreach("@item"), failure_strategy="continue_on_error", collect_results=True)
    error = {"error_type": "ValidationError", "error_message": "'items_path' must be an array, not 7"}
    assert theatre.output(workflow(loop))["results"] == [
        {"index": 0, "success": False, "error": error},
        {"index": 1, "success": True, "result": {}},
    ]


def test_a_decision_that_no_step_waits_for_is_dropped_and_not_saved(theatre):
    run = theatre.start(workflow(step("PbotForm", expected_keys=["a"]), step("PbotApproval", comment="?")))
    run.send("decision", {"approved": True}, topic="approval")
    run.send("submit", {"b": 1}, topic="form")
    run.send("submit", {"a": None, "input": 1, "__approved": True, "now": 2}, topic="form")
    assert refusal_code(decide, run, "yes") == 400
    assert unconsumed(run) == ["no step is waiting for it", "it lacks 'a'", "'approved' must be true or false"]
    status = run.status()
    assert (status.kept_event_count, status.variables) == (0, {"input": {}, "a": None})
    assert status.waiting[0].task == "1 PbotApproval"


def test_the_older_form_of_a_decision_is_understood(theatre):
    run = theatre.start(
        workflow(step("PbotApproval", comment="?"), note(said="@__comment", cap="@__approval_data.cap"))
    )
    decide(run, True, comments="fine", data={"cap": 5})
    assert run.result()["noted"] == [{"said": "fine", "cap": 5}]


def test_a_form_reminds_without_changing_anything_and_expires_on_time_across_a_crash(theatre):
    form = step("PbotForm", expected_keys=["a"], ttl_seconds=100, reminder_intervals=[60, 30, 500])
    run, stage = theatre.start(workflow(form)), theatre.stage
    stage.advance(45)
    stage.crash_and_restart()
    stage.advance(54)
    assert run.status().state == "running"
    stage.advance(1)
    assert run.status().reason == "TimeoutError: the form of step 0 expired"
    began, *reminders = [item.at for item in run.history() if item.kind == "started" or item.name == "reminder"]
    assert [round((at - began).total_seconds()) for at in reminders] == [30, 60]


def test_values_stay_text_in_a_url_and_the_other_properties_become_the_query_or_the_body(theatre, service):
    url = service.url + "/r/{{id}}?by={{input.by}}"
    properties = {"id": "a/b c?", "n": 2, "outputKey": "x", "__hidden": 1}
    actions = http_action("get", url, "GET"), http_action("put", url, "PUT", headers={"X-N": "n={{n}}"})
    theatre.output(*actions, workflow(step("get", **properties), step("put", **properties)), given={"by": "k&m"})
    get, put = service.calls
    assert get.path == "/r/a%2Fb%20c%3F?by=k%26m&n=2"
    assert (json.loads(put.body), put.headers["X-N"]) == ({"n": 2}, "n=2")
    assert "'input.by'" in theatre.failure(workflow(step("get", id=1))).error_message
    assert "path" in theatre.failure(workflow(step("get", id="..")), given={"by": 1}).error_message


def test_only_the_authors_own_text_names_a_secret_and_none_is_stored(theatre, service):
    theatre.on_board(lambda board: board.secrets.put("erp:key", "hunter-two"))
    service.replies["/"] = [lambda call: (200, {"echo": call.headers["Authorization"]})]
    headers = {"Authorization": "Token orgconfig:erp:key", "X-Data": "@input.parts"}
    action = http_action("call", service.url + "/", headers=headers, passthrough=True)
    given = {"text": "orgconfig:erp:key", "parts": {"parts": [{"secret": "erp:key"}]}}
    run = theatre.start(action, workflow(step("call", own=["orgconfig:erp:key"], data="{{input.text}}")), given=given)
    assert run.result() == {"call": {"echo": "Token ***"}}
    [call] = service.calls
    assert call.headers["Authorization"] == "Token hunter-two"
    assert "hunter" not in call.headers["X-Data"]
    assert json.loads(call.body) == {"own": ["hunter-two"], "data": "orgconfig:erp:key"}
    assert "hunter" not in repr(run.history())


def test_an_activity_that_is_a_step_gets_the_secrets_that_its_author_names(theatre):
    theatre.on_board(lambda board: board.secrets.put("erp:key", "hunter-two"))
    (code := theatre.write("").with_suffix(".py")).write_text(
        "from callboard import activity\n"
        "@activity\n"
        "def sign(headers: dict[str, str], data: str) -> list:\n"
        "    return [headers['key'] == 'Token hunter' + '-two', headers['key'], data]\n"
    )
    signing = step("sign", headers={"key": "Token orgconfig:erp:key"}, data="@input.text", outputKey="signed")
    run = theatre.start(code, workflow(signing), given={"text": "orgconfig:erp:key"})
    assert run.result() == {"signed": [True, "Token ***", "orgconfig:erp:key"]}
    assert "hunter" not in repr(run.history())


def test_an_llm_action_fills_its_template_from_the_properties_and_then_the_context(theatre, service):
    service.model_says("a short poem")
    action = {"action_name": "poem", "kind": "llm", "template": "On {{topic}}, for {{input.who}}"}
    assert theatre.output(action, workflow(step("poem", topic="rain")), given={"who": "Ada"}) == {
        "poem": "a short poem"
    }
    assert service.prompts == ["On rain, for Ada"]


def test_a_db_action_takes_its_parameters_from_the_file_or_from_the_step(theatre, tmp_path):
    source = f"sqlite:///{tmp_path}/d.db"
    action = {"action_name": "q", "kind": "db", "datasource": source, "query": "SELECT $1 AS v", "params": ["@input.v"]}
    steps = step("q", outputKey="own"), step("q", params=["'; --"], outputKey="given")
    assert theatre.output(action, workflow(*steps), given={"v": 4}) == {"own": [{"v": 4}], "given": [{"v": "'; --"}]}


def test_a_document_is_followed_where_it_is_written_and_as_data_only_for_records(theatre):
    uploaded, _ = theatre.on_board(lambda board: Documents(board.store).upload(b"k\n1\n2\n", "keys.csv"))
    reference = f"doc:{uploaded['id']}"
    steps = (
        step("matcher", left="@input.doc", right=reference, matchOn=["k"], outputMatched="pairs"),
        foreach("@input.doc", collect_results=True),
        note(written=reference, data="@input.doc"),
    )
    output = theatre.output(workflow(*steps), given={"doc": reference})
    assert (len(output["pairs"]), len(output["results"])) == (2, 2)
    assert output["noted"] == [{"written": [{"k": "1"}, {"k": "2"}], "data": reference}]
    assert "doc_none" in theatre.failure(workflow(foreach("doc:doc_none"))).error_message


def test_a_step_uses_the_action_that_is_newest_when_it_begins_also_on_replay(theatre, service):
    steps = step("call"), step("PbotApproval", comment="?"), step("call")
    run = theatre.start(http_action("call", service.url + "/old"), workflow(*steps))
    theatre.deploy(http_action("call", service.url + "/new"))
    theatre.stage.crash_and_restart()
    decide(run, True)
    assert run.result() == {}
    assert [call.path for call in service.calls] == ["/old", "/new"]


@pytest.mark.parametrize(("method", "state", "calls"), [("GET", "completed", 2), ("POST", "failed", 1)])
def test_a_call_cut_short_by_a_crash_is_made_again_only_if_that_is_safe(theatre, service, method, state, calls):
    service.replies["/"] = [service.stall, 200]
    theatre.deploy(http_action("call", service.url + "/", method), workflow(step("call")))
    assert theatre.crash_when(lambda: service.calls).status().state == state
    assert len(service.calls) == calls


def test_the_history_shows_each_step_once_and_no_skipped_one(theatre):
    skipped = note() | {"filter": {"condition": {"or": []}}}
    run = theatre.start(workflow(skipped, foreach([1], note())))
    assert [(item.kind, item.name) for item in run.history() if item.kind.startswith("task_")] == [
        ("task_started", "1 loop"),
        ("task_started", "1.*.0 matcher"),
        ("task_completed", "1.*.0 matcher"),
        ("task_completed", "1 loop"),
    ]
