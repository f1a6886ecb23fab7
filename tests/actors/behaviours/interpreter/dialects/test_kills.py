"""Both dialects on a real server, with the process killed in the middle."""

import json

from support.dialect_documents import fetch, foreach, process, react, step, table, task, workflow


def killed_and_picked_up(cli, until, condition, documents, given):
    for document in documents:
        cli.write(f"{document.get('name') or document['action_name']}.json", json.dumps(document))
    command = "run", "main.json", "--data", "data", "--id", "one", "--input", json.dumps(given)
    first = cli.start(*command)
    until(lambda: condition() or first.process.poll() is not None)
    assert first.process.poll() is None, first.err
    first.kill()
    return cli(*command).output


def test_a_killed_agent_repeats_no_finished_turn_and_no_table_write(cli, service, until):
    def on_table(name, operation, **more):
        return {"action_name": name, "kind": "custom-table", "table": "strays", "operation": operation, **more}

    flow = workflow(
        step("matcher", left="@input.lent", right="@input.back", matchOn=["book"], outputUnmatchedLeft="missing"),
        foreach("@missing", step("file_stray", fields={"book": "@item.book"})),
        react("list_strays", "file_stray", include_trace=True),
        step("list_strays", outputKey="rows"),
    )
    files = flow, table("strays", book="text"), on_table("file_stray", "write"), on_table("list_strays", "read")
    turns = ("list_strays", {}), ("file_stray", {"fields": {"book": "found by the agent"}})
    service.model_says(*turns, service.stall, ("__complete__", {"answer": "two are out"}))
    given = {"lent": [{"book": name} for name in "ABC"], "back": [{"book": "B"}]}

    output = killed_and_picked_up(cli, until, lambda: len(service.prompts) == 3, files, given)

    assert [row["book"] for row in output["rows"]] == ["A", "C", "found by the agent"]
    assert [turn["action"] for turn in output["agent_result"]["trace"]] == ["list_strays", "file_stray", "__complete__"]
    assert [prompt.count("Observation:") for prompt in service.prompts] == [0, 1, 2, 2]


def test_a_poller_killed_after_its_fourteenth_poll_goes_on_with_the_fifteenth(cli, service, until):
    service.replies["/job"] = [202] * 19 + [(200, "19")]
    poll = fetch(service.url + "/job?poll=${ (outputs.rest ?? 0) + 1 }", method="GET", accepted_status=["200"])
    # The fourteenth rest is a call that hangs, which holds the run there for as long as the kill takes.
    service.replies["/rest"] = [200] * 13 + [service.stall, 200]
    tasks = (
        task("submit", fetch(service.url + "/submit"), "next"),
        task("poll", poll, output="$: self.result", on_error=[{"code": ["http.202"], "goto": "$nap"}]),
        task("nap", {"type": "delay", "for": 1}, "next"),
        task("rest", fetch(service.url + "/rest"), "$poll", output="$: (self.previous ?? 0) + 1"),
    )
    poller = process(*tasks, output="$: [outputs.poll, outputs.rest]")

    output = killed_and_picked_up(cli, until, lambda: len(service.calls_to("/rest")) == 14, [poller], {})

    assert output == [19, 19]
    assert [call.path for call in service.calls_to("/job")] == [f"/job?poll={n}" for n in range(1, 21)]
    assert len(service.calls_to("/submit")) == 1
