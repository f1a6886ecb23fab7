"""The inbox over HTTP and from the command line, on a real node."""

ASKING = """
output: '{{ answer }}'
main:
  activity: {type: builtin.ask, input: {title: 'Crates?', assignee: dock, fields: {type: integer}}}
  output: {as: answer}
"""


async def test_a_question_is_listed_refuses_a_misfit_and_is_answered_once(api):
    await api.wfspec("count", ASKING)
    run_id = await api.start("count")
    await api.reaches(run_id, "paused")
    [question] = (await api("GET /inbox"))["questions"]
    assert (question["assignee"], question["fields"]) == ("dock", {"type": "integer"})
    assert await api(f"GET /inbox/{run_id}") == [question]
    answering = f"POST /inbox/{run_id}/{question['id']}"

    assert "is not of type 'integer'" in (await api(answering, {"answer": "3"}, 400))["error"]
    assert (await api(answering, {"answer": 3}))["status"] == "completed"
    assert "admin answered" in (await api(answering, {"answer": 4}, 409))["error"]


async def test_the_command_line_answers_a_question_that_a_killed_node_had_asked(cli, served):
    flow = cli.workflow(ASKING, "count")
    api = await served(flow)
    await api.start("count", id="c")
    api.command.kill()
    await served(flow)

    def inbox(*arguments):
        return cli("inbox", *arguments, CALLBOARD_DATA="data")

    [question] = inbox("list").output
    assert "does not fit" in inbox("answer", "c", "--data", "true").refusal
    assert inbox("answer", "c", "--data", "3", "--by", "the dock").code == 0
    assert "the dock answered" in inbox("answer", "c", question["id"], "--data", "4").refusal
    assert cli("result", "c", CALLBOARD_DATA="data").output == 3
