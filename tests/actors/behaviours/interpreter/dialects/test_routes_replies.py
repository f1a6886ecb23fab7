"""A fetch's `query`, `responses` and reply, and what is left of a process that stops."""

import json
from datetime import UTC, datetime

import pytest
from support.dialect_documents import acting, fetch, process, required, stop, task

import callboard
from callboard.spec.routes import times

SEAT, WHY = required(row="integer"), required(why="string")


def asking(url, responses, **more):
    return {"type": "fetch", "url": url, "responses": responses, **more}


def test_a_query_is_escaped_and_added_to_the_url(theatre, service):
    query = {"q": "a b&c+é", "n": "$: 0.1 + 0.2", "on": True, "none": None, "t": "$: [1, null, 'x,y']", "e": []}
    theatre.output(acting(fetch(service.url + "/?a=1#part", query=query)))
    assert service.calls[0].path == "/?a=1&q=a%20b%26c%2B%C3%A9&n=0.3&on=true&t=1&t=x%2Cy"


def test_a_secret_in_a_query_is_sent_and_not_kept(theatre, service, monkeypatch):
    monkeypatch.setenv("CALLBOARD_MAIN_KEY", "k&y-7f3a9c")
    service.replies["/"] = [lambda call: (400, {"why": call.path})]
    document = acting(asking(service.url, {"200": {}, "400": WHY}, query={"key": "$: config.key"}))
    error = theatre.output(document | {"config_schema": required(key={"type": "string", "secret": True})})
    assert (service.calls[0].path, error["data"]) == ("/?key=k%26y-7f3a9c", {"why": "/?key=***"})


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ((200, {"row": 3, "other": 1}), {"row": 3}),
        ((204, ""), None),
        ((202, "<html>"), None),
        ((201, {"row": 3}), {"code": "http.201"}),
        ((200, ""), {"code": "output.invalid"}),
        ((404, {"why": "gone", "other": 1}), {"code": "http.404", "data": {"why": "gone"}}),
        ((409, [1.5]), {"code": "http.409", "data": [1.5]}),
        ((404, {"why": 1}), {"code": "output.invalid"}),
        ((409, "<html>"), {"code": "output.parse"}),
        ((500, "<html>"), {"code": "http.500"}),
    ],
)
def test_each_status_has_the_body_that_is_declared_for_it(theatre, service, reply, outcome):
    service.replies["/"] = [reply]
    found = theatre.output(acting(asking(service.url, {"200": SEAT, "202, 204": None, "4xx": {}, "404": WHY})))
    assert (found and {key: found[key] for key in found.keys() - {"message", "task"}}) == outcome


def test_accepted_status_overrules_what_is_declared(theatre, service):
    service.replies["/"] = [(404, {"why": "gone"})]
    action = asking(service.url, {"200": SEAT, "404": WHY}, accepted_status="$: ['404']")
    assert theatre.output(acting(action)) == {"why": "gone"}


def test_the_status_and_the_headers_can_be_read_and_routed_by(theatre, service):
    service.replies["/"] = [(202, {}, {"X-Next": "/2"}), (200, {})]
    output = {"seen": "${ self.previous.seen ?? '' }${ self.headers['x-next'] ?? '.' }"}
    switch = [{"case": "self.status == 202", "goto": "$poll"}, {"goto": "end"}]
    document = process(task("poll", fetch(service.url), switch, output=output), output="$: outputs.poll.seen")
    assert theatre.output(document) == "/2."


def handled(codes, expression, **responses):
    call = task("call", asking("u", {"404": WHY, "5xx": WHY} | responses), on_error=[{"code": codes, "goto": "$a"}])
    return process(call, task("a", switch="next"), task("b", output=expression))


@pytest.mark.parametrize("codes", [["http.404"], ["http.404", "http.5%"]])
def test_error_data_is_not_null_where_each_code_has_a_body(theatre, codes):
    theatre.deploy(handled(codes, "${ error.data.why }"))
    assert "no property 'how'" in theatre.refusal(handled(codes, "${ error.data.how }"))


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        (handled(["http.4%"], "${ error.data.why }"), "can be null"),
        (handled(["http.404", "pre.%"], "${ error.data.why }"), "can be null"),
        (handled(["http.400"], "$: error.data"), "no rule that leads here"),
        (handled([], "", **{"404, 410": None}), "404 is declared twice"),
        (handled([], "", **{"200, 400": None}), "mixes successes and failures"),
        (handled([], "", default={}), "is not like 404"),
        (acting(asking("u", {"404": WHY})), "declare no status that it accepts"),
        (process(task("t", asking("u", {"200": SEAT, "204": None}), output="${ self.result.row }")), "can be null"),
        (process(task("t", fetch("u"), output="${ self.headers.link }")), "can be null"),
        (process(task("t", output="$: self.status")), "only a fetch has it"),
        (acting(fetch("u", query={"a": {"b": 1}})), "the parameter 'a'"),
        (acting(fetch("u", query={"a": [[1]]})), "in the parameter 'a'"),
        (acting({"type": "delay", "until": "*:0/60"}), "past the end of its field"),
        (acting({"type": "delay", "for": "9000000h"}), "over 292 years"),
        (acting({"type": "delay", "until": "2031-07-04T06:30Z[Europe/Nowhere]"}), "not an IANA name"),
        (acting(fetch("u"), on_error=[{"retry": {"attempts": 1, "delay": "9000000h"}}]), "over 292 years"),
    ],
)
def test_what_could_go_wrong_is_refused(theatre, document, complaint):
    assert complaint in theatre.refusal(document)


@pytest.mark.parametrize(
    ("written", "zone"),
    [
        ("2031-07-04T06:30:00+01:00[Asia/Tokyo]", "UTC"),
        ("2031-07-04 06:30[Europe/Lisbon]", "-03:00"),
        ("2031-07-04 07:30", "+02"),
        ("2031-07-04 11:00", "+0530"),
    ],
)
def test_a_time_may_name_its_zone_in_several_ways(written, zone):
    moment = datetime(2031, 7, 4, 5, 30, tzinfo=UTC)
    assert times.parse_until(written, times.parse_zone(zone))(moment) == moment


def test_a_retry_waits_as_long_as_the_server_asks(theatre, service):
    service.replies["/"] = [(429, "", {"Retry-After": "900"}), (200, "7")]
    began = theatre.stage.now
    assert theatre.output(acting(fetch(service.url), on_error=[{"retry": 1, "goto": "end"}])) == 7
    assert 900 <= (theatre.stage.now - began).total_seconds() < 960


def stopping(url, way, **more):
    switch = [{"case": "self.result == 'shut'", **stop(way, "shut")}, {"goto": "end"}]
    look = task("look", fetch(url), switch, output="$: self.result", **more)
    return process(task("first", fetch(url + "/first"), "next", output=1), look, output="$: outputs.look")


def test_a_panic_is_retried_from_its_task(theatre, service):
    service.replies["/"] = [(200, json.dumps("shut")), (200, json.dumps("open"))]
    run = theatre.start(stopping(service.url, "panic"))
    assert run.status().variables == {"outputs": {"first": 1, "look": "shut"}}
    run.retry()
    assert run.result() == "open"
    assert [call.path for call in service.calls] == ["/first", "/", "/"]


@pytest.mark.parametrize(("way", "more"), [("raise", {}), ("panic", {"only_once": True})])
def test_a_stop_that_cannot_be_retried_still_keeps_the_variables(theatre, service, way, more):
    service.replies["/"] = [(200, json.dumps("shut"))]
    run = theatre.start(stopping(service.url, way, **more))
    theatre.stage.crash_and_restart()
    with pytest.raises(callboard.Refused):
        theatre.stage.run(run.id).retry()
    assert theatre.stage.run(run.id).status().variables == {"outputs": {"first": 1, "look": "shut"}}
    assert len(service.calls) == 2
