"""React loops, against a scripted model."""

import json

import pytest
from support.dialect_documents import http_action, note, react, step, table, workflow

DONE = ("__complete__", {"answer": "tidy"})


def trace_of(output):
    return [(turn["action"], turn["success"]) for turn in output["agent_result"]["trace"]]


def test_the_model_sees_the_objective_the_tools_and_each_earlier_turn(theatre, service):
    service.replies["/shelf/3"] = [(200, {"books": 12})]
    service.model_says(("look", {"n": 3}), ("__complete__", {"answer": 12, "confidence": 0.5, "summary": "counted"}))
    look = http_action("look", service.url + "/shelf/{{n}}", "GET", description="Counts a shelf", outputKey="shelf")
    output = theatre.output(look, workflow(react("look", result_key="count")), given={"room": "the den"})
    assert output == {"count": {"answer": 12, "confidence": 0.5, "summary": "counted"}}
    assert all(text in service.prompts[1] for text in ("Tidy the den", "Counts a shelf", '"books": 12', "thought 0"))


def test_a_bad_call_uses_up_a_turn_and_comes_back_as_a_failed_observation(theatre, service):
    service.replies["/broken"] = [500]
    turns = ("secret", {}), "no JSON", ("broken", {}), ("__run_workflow__", {"workflow_name": "main"})
    service.model_says(*turns, ("__complete__", {"answer": 1, "confidence": 7}), DONE)
    actions = [http_action(name, f"{service.url}/{name}") for name in ("secret", "broken")]
    output = theatre.output(*actions, workflow(react({"type": "action", "name": "broken"}, include_trace=True)))
    assert [success for _, success in trace_of(output)] == [False] * 5 + [True]
    assert [turn["iteration"] for turn in output["agent_result"]["trace"]] == [1, 2, 3, 4, 5, 6]
    assert output["agent_result"]["confidence"] == 1
    assert service.calls_to("/secret") == []


def test_notes_last_for_the_agents_run_and_a_large_observation_is_cut_short(theatre, service):
    service.replies["/big"] = [(200, ["x" * 100_000])]
    notes = ("__store_memory__", {"key": "k", "value": [1]}), ("__retrieve_memory__", {"key": "k"})
    service.model_says(*notes, ("__log_progress__", {"message": "half way"}), ("big", {}), DONE)
    run = theatre.start(http_action("big", service.url + "/big"), workflow(react("big", include_trace=True)))
    trace = run.result()["agent_result"]["trace"]
    assert trace[1]["observation"] == [1]
    assert len(trace[3]["observation"]) < 10_000
    assert "half way" in [item.detail for item in run.history()]


def test_what_the_model_writes_is_data_and_cannot_turn_a_reading_tool_into_a_writing_one(theatre, service):
    reader = {"action_name": "read", "kind": "custom-table", "table": "t", "operation": "read"}
    literal = {"a": "@input.pin", "b": "{{input.pin}}", "c": "orgconfig:key", "d": "doc:doc_1"}
    service.model_says(("read", {"operation": "write", "fields": {"n": 1}}), ("post", literal), DONE)
    after = step("read", outputKey="rows")
    files = table("t", n="integer"), reader, http_action("post", service.url + "/post")
    assert theatre.output(*files, workflow(react("read", "post"), after), given={"pin": 7})["rows"] == []
    assert json.loads(service.calls_to("/post")[0].body) == literal


def test_a_pause_waits_for_a_person_and_does_not_count_against_the_time_limit(theatre, service):
    service.model_says(("__pause_for_human__", {"question": "Bin it?", "context": {"what": "a sock"}}), DONE)
    run = theatre.start(workflow(react(timeout_ms=600_000)))
    theatre.stage.advance(days=3)
    [wait] = run.status().waiting
    assert (wait.asks["kind"], wait.asks["question"], wait.asks["context"]) == ("agent", "Bin it?", {"what": "a sock"})
    run.send("resume", {"input": "keep the sock"}, topic="agent")
    assert run.result()["agent_result"]["answer"] == "tidy"
    assert "keep the sock" in service.prompts[1]


def test_the_time_limit_cancels_the_tool_that_is_running(theatre, service):
    service.model_says(("slow", {}))
    slow = workflow(step("PbotForm", expected_keys=[]), name="slow")
    run = theatre.start(slow, workflow(react({"type": "workflow", "id": "slow"}, timeout_ms=600_000)))
    [child] = run.status().variables["__agent"]["triggered_runs"]
    assert "timeout_ms" in theatre.failure_of(run).error_message
    theatre.stage.advance()
    assert theatre.stage.run(child).status().state == "cancelled"


def call(key, thought=None):
    return json.dumps({"thought": thought or "", "action": "__retrieve_memory__", "action_input": {"key": key}})


@pytest.mark.parametrize(
    ("turns", "error_type", "count"),
    [
        ([call("a")], "AgentStuck", 3),
        ([call("a"), call("b")] * 3, "AgentStuck", 4),
        ([call(key, "hmm") for key in "abc"], "AgentStuck", 3),
        ([call(key) for key in "aabccdeff"], "MaxIterationsReached", 6),
    ],
)
def test_an_agent_that_gets_nowhere_fails_the_run(theatre, service, turns, error_type, count):
    service.model_says(*turns)
    assert theatre.failure(workflow(react(max_iterations=6))).error_type == error_type
    assert len(service.prompts) == count


def test_a_hint_joins_the_prompt_and_resets_the_count(theatre, service):
    service.model_says(*[call("a")] * 3, DONE)
    theatre.output(workflow(react(on_stuck={"iterations": 2, "action": "retry_with_hint", "hint": "Try the attic"})))
    assert [prompt.count("Try the attic") for prompt in service.prompts] == [0, 0, 1, 1]


def test_an_escalation_shows_the_trace_and_passes_on_the_persons_guidance(theatre, service):
    service.model_says(*[call("a")] * 4, DONE)
    run = theatre.start(workflow(react(on_stuck={"action": "escalate"})))
    assert len(run.status().waiting[0].asks["trace"]) == 3
    run.send("resume", {"input": "Stop looking"}, topic="agent")
    assert run.result()["agent_result"]["answer"] == "tidy"
    assert "Stop looking" in service.prompts[3]


def test_an_agent_starts_workflows_with_or_without_waiting(theatre, service):
    runs = [("__run_workflow__", {"workflow_name": "echo", "input": {"n": n}, "wait": n == 1}) for n in (1, 2)]
    service.model_says(*runs, DONE)
    echo = workflow(note(n="@input.n"), name="echo")
    output = theatre.output(echo, workflow(react("__run_workflow__", include_trace=True)))
    waited, left, _ = output["agent_result"]["trace"]
    assert waited["observation"]["noted"] == [{"n": 1}]
    assert theatre.stage.run(left["observation"]["run_id"]).result()["noted"] == [{"n": 2}]


def test_agents_start_each_other_at_most_five_runs_deep(theatre, service):
    service.model_says(*[("__run_workflow__", {"workflow_id": "main"})] * 5, DONE)
    theatre.output(workflow(react("__run_workflow__")))
    assert "at most 5 runs deep" in service.prompts[5]
    assert len(service.prompts) == 10


def test_a_retry_after_the_models_outage_repeats_no_turn(theatre, service):
    service.model_says(("post", {}), lambda _: 400, DONE)
    run = theatre.start(http_action("post", service.url + "/post"), workflow(react("post", include_trace=True)))
    theatre.stage.advance(days=1)
    run.retry()
    assert trace_of(run.result()) == [("post", True), ("__complete__", True)]
    assert len(service.calls_to("/post")) == 1


def test_a_model_can_narrow_the_rows_that_an_action_selects_but_not_reach_others(theatre, service):
    action = {"action_name": "mine", "kind": "custom-table", "table": "t", "where": {"owner": "{{input.user}}"}}
    rows = [{"owner": owner, "n": n} for owner, n in (("ada", 1), ("ada", 2), ("bo", 2))]
    writes = [step("custom-table", table="t", operation="write", fields=row) for row in rows]
    calls = {"where": {"n": 2}}, {"where": {}, "input": {"user": "bo"}}, {"where": {"owner": "bo"}}
    theirs = {"operation": "upsert", "keys": ["owner"], "values": ["bo"]}
    service.model_says(*(("mine", {"operation": "read"} | call) for call in (*calls, theirs)), DONE)
    files = table("t", owner="text", n="integer"), action, workflow(*writes, react("mine", include_trace=True))
    trace = theatre.output(*files, given={"user": "ada"})["agent_result"]["trace"]
    assert [turn["observation"] for turn in trace[:2]] == [rows[1:2], rows[:2]]
    assert "sets 'where.owner' itself" in trace[2]["observation"]
    assert "sets 'where' itself" in trace[3]["observation"]


def test_a_model_gives_only_those_parameters_of_a_query_that_its_file_leaves_open(theatre, service, tmp_path):
    query = {"kind": "db", "datasource": f"sqlite:///{tmp_path}/d.db", "query": "SELECT $1 AS who, $2 AS year"}
    actions = query | {"action_name": "own", "params": ["@input.user", "@year"]}, query | {"action_name": "any"}
    other = {"params": ["bo", 1]}
    service.model_says(("own", {"year": 2030}), ("own", other), ("any", other), DONE)
    output = theatre.output(*actions, workflow(react("own", "any", include_trace=True)), given={"user": "ada"})
    own, refused, free, _ = (turn["observation"] for turn in output["agent_result"]["trace"])
    assert (own, free) == ([{"who": "ada", "year": 2030}], [{"who": "bo", "year": 1}])
    assert "sets 'params' itself" in refused
    assert '["year"]' in service.prompts[0]
