"""Traces as a real collector receives them, and log lines as a real process writes them."""

import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.threaded_http import JsonHandler, LoopbackServer

WORK = """
    import logging
    import os
    import callboard

    @callboard.activity
    def double(x: int) -> int:
        logging.getLogger("shop").warning("doubling %d\\nforged", x, extra={"sku": "A-1"})
        return 2 * x

    @callboard.activity
    async def crash_once(marker: str) -> None:
        if not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), 9)

    @callboard.activity
    def leak() -> None:
        try:
            raise ValueError(key := callboard.activity.secret("KEY"))
        except ValueError:
            logging.exception("with %s", key, extra={"sent": {"key": key}})

    @callboard.activity
    async def refuse() -> None:
        raise callboard.PermanentError("the password is hunter2", "Declined")
"""
CHILD = "main: {activity: {type: double, input: {x: 1}}}\n"


@pytest.fixture
def collector():
    class Handler(JsonHandler):
        def do_POST(self):  # noqa: N802
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            for scope in (scope for resource in sent.resource_spans for scope in resource.scope_spans):
                server.spans += scope.spans
            attributes = (each for resource in sent.resource_spans for each in resource.resource.attributes)
            server.services |= {each.value.string_value for each in attributes if each.key == "service.name"}
            self.do_GET()

        def do_GET(self):  # noqa: N802
            server.traceparents.append(self.headers["traceparent"])
            self.reply(200, "")

    with LoopbackServer(Handler).serving() as server:
        server.spans, server.traceparents, server.services = [], [], set()
        server.settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": server.url}
        yield server


def family(spans):
    """Each span's name, with its parent's."""
    names = {span.span_id: span.name for span in spans}
    return sorted((span.name, names.get(span.parent_span_id, "")) for span in spans)


def test_a_trace_follows_a_run_through_its_child_its_activities_and_an_http_call(cli, collector):
    cli.workflow(CHILD, "child")
    flow = cli.workflow(f"""
        main:
          tasks:
            - workflow: {{ref: child, mode: sync}}
            - activity: {{type: http.request, input: {{method: GET, url: "{collector.url}/ping"}}}}
    """)

    done = cli("run", flow, "--with", cli.write("work.py", WORK), "--trace", **collector.settings)

    assert done.code == 0, done.err
    assert family(collector.spans) == [
        ("activity double", "workflow child"),
        ("activity http.request", "workflow flow"),
        ("workflow child", "workflow flow"),
        ("workflow flow", ""),
    ]
    assert len({span.trace_id for span in collector.spans}) == 1
    call = next(span for span in collector.spans if span.name == "activity http.request")
    assert collector.traceparents[0] == f"00-{call.trace_id.hex()}-{call.span_id.hex()}-01"


@pytest.mark.parametrize(
    ("child", "expected"),
    [
        ("{ref: child, mode: sync}", []),
        ("{ref: child, mode: sync, options: {enable_otel_trace: true}}", ["activity double", "workflow child"]),
        ("{ref: child, mode: inline, options: {enable_otel_trace: true}}", ["activity double", "workflow flow"]),
    ],
)
def test_only_what_asks_for_a_trace_gets_one(cli, collector, child, expected):
    cli.workflow(CHILD, "child")

    done = cli(
        "run", cli.workflow(f"main: {{workflow: {child}}}"), "--with", cli.write("work.py", WORK), **collector.settings
    )

    assert done.code == 0, done.err
    assert sorted(span.name for span in collector.spans) == expected


@pytest.mark.parametrize(
    ("sampler", "asked", "count"),
    [
        ("always_off", ["--trace"], 0),
        ("parentbased_always_on", [], 3),
        ("parentbased_traceidratio", ["--trace"], 3),
    ],
)
def test_the_sampler_and_the_services_name_are_those_of_the_environment(cli, collector, sampler, asked, count):
    cli.workflow("main: {set: []}", "child")
    flow = cli.workflow("main: {loop: {foreach: n, in: '{{ range(2) }}', do: {workflow: {ref: child, mode: sync}}}}")
    settings = {"OTEL_TRACES_SAMPLER": sampler, "OTEL_TRACES_SAMPLER_ARG": "0"}

    done = cli("run", flow, *asked, OTEL_RESOURCE_ATTRIBUTES="service.name=shop", **settings, **collector.settings)

    assert (done.code, len(collector.spans)) == (0, count)
    assert collector.services == ({"shop"} if count else set())


def test_a_replay_after_a_crash_sends_no_span_again(cli, collector):
    flow = cli.workflow("""
        main:
          tasks:
            - activity: {type: double, input: {x: 1}}
            - activity: {type: crash_once, input: {marker: crashed}}
    """)
    command = ("run", flow, "--with", cli.write("work.py", WORK), "--trace", "--data", "data", "--id", "r")
    assert cli(*command, **collector.settings).code == -9
    collector.spans.clear()

    done = cli(*command, **collector.settings)

    assert done.code == 0, done.err
    assert family(collector.spans) == [("activity crash_once", "workflow flow"), ("workflow flow", "")]


def test_an_attempt_on_a_worker_has_a_span_under_its_runs_if_that_is_traced(cli, collector):
    node = cli.start("serve", "--nats-port", "0", "--data", "d", **collector.settings).ready()
    work = cli.write("work.py", WORK)
    worker = cli.start("worker", work, "--queue", "sums", "--data", "d", **collector.settings).ready()
    assert cli("deploy", cli.workflow(CHILD), "--data", "d").code == 0

    assert [cli("run", "flow", *asked, "--data", "d").code for asked in (["--trace"], [])] == [0, 0]

    for command in (worker, node):
        command.process.terminate()
        assert command.code == 0
    assert family(collector.spans) == [("activity double", "workflow flow"), ("workflow flow", "")]
    assert len({span.trace_id for span in collector.spans}) == 1


def test_a_failed_attempt_gives_its_span_the_type_of_its_error_and_not_the_message(cli, collector):
    flow = cli.workflow("main: {activity: {type: refuse}}")

    assert cli("run", flow, "--with", cli.write("work.py", WORK), "--trace", **collector.settings).code == 1

    attempt, run = sorted(collector.spans, key=lambda span: span.name)
    assert (attempt.status.code, attempt.status.message) == (attempt.status.STATUS_CODE_ERROR, "Declined")
    assert b"hunter2" not in attempt.SerializeToString()
    assert run.status.code == run.status.STATUS_CODE_ERROR


def test_json_logs_carry_the_run_id_also_from_an_activity_in_a_thread(cli):
    arguments = ("run", cli.workflow(CHILD), "--with", cli.write("work.py", WORK), "--id", "order-7")

    done = cli(*arguments, CALLBOARD_LOG_FORMAT="json", CALLBOARD_LOG_LEVEL="info")

    lines = [json.loads(line) for line in done.err.splitlines()]
    assert [(line["run_id"], line["level"], line["message"]) for line in lines] == [
        ("order-7", "info", "run started"),
        ("order-7", "warning", "doubling 1\nforged"),
        ("order-7", "info", "run completed"),
    ]
    assert (lines[1]["logger"], lines[1]["attempt"], lines[1]["sku"]) == ("shop", 1, "A-1")


def test_a_json_log_masks_a_secret_in_its_message_its_fields_and_its_exception(cli):
    arguments = ("run", cli.workflow("main: {activity: {type: leak}}"), "--with", cli.write("work.py", WORK))

    done = cli(*arguments, CALLBOARD_LOG_FORMAT="json", CALLBOARD_SECRET_KEY="opensesame")

    line = json.loads(done.err)
    assert (line["message"], line["sent"]) == ("with ***", "{'key': '***'}")
    assert line["exception"].endswith("ValueError: ***")


def test_a_text_log_names_the_run_and_keeps_a_message_on_one_line(cli):
    done = cli("run", cli.workflow(CHILD), "--with", cli.write("work.py", WORK), "--id", "order-7")

    assert done.err == "[order-7] doubling 1\\nforged\n"


def test_an_unknown_log_format_is_refused(cli):
    done = cli("run", cli.workflow("main: {set: [{x: 1}]}"), CALLBOARD_LOG_FORMAT="xml")

    assert done.refusal == "CALLBOARD_LOG_FORMAT must be one of text, json, not 'xml'\n"


def test_an_event_with_a_traceparent_and_what_it_sets_off_join_the_senders_trace(cli, collector):
    flow = cli.workflow(
        "main: {tasks: [{wait_for: {event: {event_type: go}}}, {activity: {type: double, input: {x: 1}}}]}"
    )
    event = {"at": 0, "event_type": "go", "metadata": {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}}
    events = cli.write("events.jsonl", json.dumps(event))

    done = cli("run", flow, "--with", cli.write("work.py", WORK), "--events", events, **collector.settings)

    assert done.code == 0, done.err
    assert family(collector.spans) == [("activity double", "event go"), ("event go", "")]
    assert {span.trace_id.hex() for span in collector.spans} == {"ab" * 16}
    assert "cd" * 8 in {span.parent_span_id.hex() for span in collector.spans}


def test_an_event_whose_metadata_is_no_mapping_reaches_a_traced_run(cli, collector):
    cli.workflow("main: {wait_for: {event: {}}}", "listener")
    flow = cli.workflow("""
        main:
          tasks:
            - {workflow: {ref: listener, mode: async}, output: {as: listener}}
            - emit_event: {target_workflow_id: '{{ listener }}', metadata: [urgent]}
    """)

    assert cli("run", flow, "--trace", **collector.settings).output == {}


def test_without_opentelemetry_a_traced_run_completes_and_names_the_extra(cli):
    cli.write("opentelemetry.py", "raise ImportError")  # The working folder comes first under `python -m`.
    done = cli("run", cli.workflow("main: {set: []}"), "--trace", OTEL_TRACES_EXPORTER="console")
    assert done.output == {}
    assert "`pip install '.[otel]'` in a clone of Callboard" in done.err
