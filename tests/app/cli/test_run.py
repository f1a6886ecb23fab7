import json
import signal

import pytest
import yaml

ECHO = "input: {value: null}\noutput: '{{ value }}'\nmain: {set: []}"
TWO_EVENTS = """
    output: '{{ seen }}'
    context: {began: '{{ now() }}'}
    main:
      loop:
        in: [1, 2]
        do:
          wait_for: {event: {topic: door}}
          output: {data: ['{{ _["data"] }}', '{{ round((now() - began).total_seconds() / 3600) }}']}
      output: {as: seen}
"""


def test_only_the_result_goes_to_standard_output(cli):
    done = cli("run", cli.workflow("output: {n: '{{ n }}'}\nmain: {set: [{n#: 4}]}"))
    assert (done.code, done.out, done.err) == (0, '{"n": 4}\n', "n: 4\n")


def test_a_failure_shows_its_task_line_and_cause(cli):
    flow = cli.workflow("""
        main:
          tasks:
            - set: [{shelf: {}}]
            - task_name: find-flour
              set: [{bag: '{{ shelf["flour"] }}'}]
    """)
    done = cli("run", flow)
    assert done.failure["error_type"] == "KeyError"
    place, source, cause = done.err.splitlines()
    assert place == "flow.yaml:5:7: find-flour failed"
    assert source.endswith("- task_name: find-flour")
    assert cause.startswith("KeyError: ")
    assert "flour" in cause


@pytest.mark.parametrize("key", ["context", "output"])
def test_a_failure_outside_the_tasks_shows_the_line_of_its_key(cli, key):
    line = key + ": {ratio: '{{ 1 / 0 }}'}"
    place, source, _ = cli("run", cli.workflow("main: {set: []}\n" + line)).err.splitlines()
    assert (place, source) == (f"flow.yaml:3:1: {key} failed", f"    3 | {line}")


@pytest.mark.parametrize(
    ("expression", "hint"), [("vlaue + 1", "did you mean 'value'?"), ("input.value", "so write only its name")]
)
def test_an_unknown_name_in_an_expression_gets_a_likely_fix(cli, expression, hint):
    flow = cli.workflow(ECHO.replace("{{ value", "{{ " + expression))
    assert cli("run", flow).failure["error_message"].endswith(hint)


def test_an_exception_in_an_activity_is_shown_once_with_its_own_line(cli):
    code = """\
        import json
        from callboard import Retry, activity

        @activity(retry=Retry(max_attempts=3))
        def weigh():
            return json.loads("heavy")
    """
    arguments = "run", cli.workflow("main: {activity: {type: weigh}}"), "--with", cli.write("scales.py", code)
    done = cli(*arguments, "--skip-time")
    assert done.failure["error_type"] == "JSONDecodeError"
    assert done.err.count("scales.py:6: weigh raised JSONDecodeError\n") == 1
    assert 'return json.loads("heavy")' in cli(*arguments, "--skip-time", CALLBOARD_LOG_LEVEL="debug").err


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ({"valeu": 1}, "warning: flow declares no input 'valeu'; did you mean 'value'?\n"),
        ({"value": 1, "values": 2}, ""),
        ({"colour": 1}, ""),
    ],
)
def test_only_an_input_that_looks_like_an_omitted_one_is_warned_of(cli, given, warning):
    done = cli("run", cli.workflow(ECHO), "-i", json.dumps(given))
    assert (done.output, done.err) == (given.get("value"), warning)


def test_a_file_named_without_its_ending_is_suggested(cli):
    cli.workflow(ECHO)
    done = cli("run", "flow")
    assert done.code == 3
    assert done.err.endswith("Did you mean the file flow.yaml?\n")


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("in.json", '{"value": 1e3}', 1000),
        ("in.json", '\ufeff{\r\n"value": "Åse"}\r\n', "Åse"),
        ("in.yaml", "value: [1, two]", [1, "two"]),
        ("in.txt", '{"value": "{{ 1 + 1 }}"}', "{{ 1 + 1 }}"),
    ],
)
def test_input_is_read_from_a_json_or_yaml_file_and_never_evaluated(cli, name, text, value):
    assert cli("run", cli.workflow(ECHO), "--input", "@" + cli.write(name, text)).output == value


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("{value: 1}", "--input:1:2: this is not JSON"),
        ("value=1", """as in '{"name": "value"}'"""),
        ("rye", """as in '"text"'"""),
        ("[1]", "must be a mapping"),
        ("@absent.json", "absent.json: No such file"),
        ("in.json", "write @in.json"),
        ("@", "a file's name"),
        ('{"value": 1, "value": 2}', "'value' is given twice"),
    ],
)
def test_bad_input_is_refused_with_its_cause(cli, written, message):
    assert message in cli("run", cli.workflow(ECHO), "-i", written).refusal


@pytest.mark.parametrize(("name", "read"), [("out.json", json.loads), ("out.yaml", yaml.safe_load), ("out.txt", str)])
def test_a_result_is_written_in_the_form_that_the_file_name_asks_for(cli, name, read):
    done = cli("run", cli.workflow(ECHO), "-i", '{"value": "no: é"}', "-o", name)
    assert (done.code, done.out) == (0, "")
    assert read((cli.folder / name).read_text(encoding="utf-8")) == "no: é"


def test_a_result_that_cannot_be_written_is_printed(cli):
    done = cli("run", cli.workflow(ECHO), "-i", '{"value": 5}', "-o", "absent/out.json")
    assert (done.code, done.out) == (2, "5\n")
    assert "absent/out.json" in done.err


def test_scripted_events_arrive_at_their_times_whatever_their_order_in_the_file(cli):
    events = '{"at": 7200, "topic": "door", "data": "b"}\r\n\r\n{"at": 3600, "topic": "door", "data": "a"}'
    done = cli("run", cli.workflow(TWO_EVENTS), "--events", cli.write("e.jsonl", events), "--skip-time")
    assert done.output == [["a", 1], ["b", 2]]


def test_scripted_events_that_are_never_taken_are_warned_of(cli):
    lines = '{"at": 1, "event_type": "knok"}', *['{"at": 2, "topic": "door"}'] * 2, '{"at": 99, "topic": "door"}'
    done = cli("run", cli.workflow(TWO_EVENTS), "--events", cli.write("e.jsonl", "\n".join(lines)), "--skip-time")
    assert done.code == 0
    assert done.err.splitlines() == [
        "warning: the event 'knok' on topic 'default' at 1 s was not taken: the run ended before taking it",
        "warning: the event on topic 'door' at 99 s was not sent: the run had ended",
    ]


def test_a_run_that_ends_at_once_warns_of_its_events_but_not_when_its_result_is_asked_for_again(cli):
    command = "run", cli.workflow(ECHO), "--events", cli.write("e.jsonl", '{"at": 60}'), "--data", "data", "--id", "r"
    assert "at 60 s was not sent" in cli(*command).err
    assert "warning" not in cli(*command).err


def test_a_run_that_is_stuck_names_the_scripted_events_that_it_has_left_lying(cli):
    done = cli("run", cli.workflow(TWO_EVENTS), "--events", cli.write("e.jsonl", '{"topic": "dor"}'))
    assert done.code == 3
    assert "the event on topic 'dor' at 0 s was not taken" in done.err


def test_two_equal_lines_are_two_events(cli):
    events = cli.write("e.jsonl", '{"topic": "door", "data": 1}\n' * 2)
    assert cli("run", cli.workflow(TWO_EVENTS), "--events", events, "--skip-time").output == [[1, 0], [1, 0]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"at": -1}', "at"),
        ('{"type": "x"}', "`type`"),
        ("{at: 1}", "not JSON"),
        ('[{"at": 1}]', "one JSON object on each line"),
        ('{\n"at": 1\n}', "one JSON object on each line"),
    ],
)
def test_a_bad_event_is_refused_with_its_line(cli, line, message):
    refusal = cli("run", cli.workflow(ECHO), "--events", cli.write("e.jsonl", "{}\n" + line)).refusal
    assert refusal.startswith("e.jsonl:2:")
    assert message in refusal


def test_a_run_that_outlasts_its_timeout_exits_with_3(cli):
    done = cli("run", cli.workflow("main: {wait_for: {timeout_sec: 3600}}"), "-t", "100ms")
    assert (done.code, done.out) == (3, "")
    assert "has not ended after 0.1 s" in done.err


@pytest.mark.parametrize("options", [[], ["--skip-time"]])
def test_a_run_in_memory_that_can_never_end_says_what_it_waits_for(cli, options):
    done = cli("run", cli.workflow("main:\n  wait_for: {event: {event_type: knock}}"), *options)
    assert (done.code, done.out) == (3, "")
    assert "flow.yaml:3:3" in done.err
    assert "knock" in done.err


def test_an_endless_loop_can_be_interrupted(cli, until):
    flow = cli.workflow("main: {tasks: [{set: [{began#: 1}]}, {loop: {in: '{{ range(10**15) }}', do: {set: []}}}]}")
    running = cli.start("run", flow)
    until(lambda: "began" in running.err)
    running.process.send_signal(signal.SIGINT)
    assert (running.code, running.out, running.err) == (130, "", "began: 1\n")


def test_memory_and_a_data_folder_exclude_each_other(cli):
    assert "--in-memory" in cli("run", cli.workflow(ECHO), "--in-memory", "--data", "data").refusal


def test_a_missing_server_is_refused_with_the_way_to_get_one(cli):
    refusal = cli("run", cli.workflow(ECHO), "--data", "data", CALLBOARD_NATS_SERVER="absent-server").refusal
    assert "absent-server" in refusal
    assert "callboard server install" in refusal
