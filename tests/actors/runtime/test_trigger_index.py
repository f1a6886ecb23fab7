"""An index of the triggers' conditions changes nothing but the cost of an event."""

import json
from random import Random

import pytest
from support.match_expressions import random_condition, random_data

from callboard.actors.behaviours.messages import Event
from callboard.actors.runtime.catalog.live_triggers import LiveTriggers, TriggerSet
from callboard.actors.runtime.triggers.matching import dispatches
from callboard.spec.languages import compile_document
from callboard.spec.program.refs import Ref
from callboard.spec.values import codec


def deployed(written):
    written = [{"action": "deliver", "workflow_id": f"run-{number}"} | one for number, one in enumerate(written)]
    header = {"schema_version": "2.0.0", "workflow_name": "sink", "metadata": {"triggers": written}}
    document = compile_document([json.dumps({"header": header, "main": {"set": []}})], "sink.yaml")
    triggers = LiveTriggers()
    triggers.replace(Ref("sink"), None, None, document.entry.triggers, 1, [0] * len(written))
    return triggers


def event_with(data):
    return Event("default", "add", codec.to_payload(data), codec.EMPTY_MAPPING, "id", None, 0)


def outcomes(triggers, event):
    return [(live.key, named, outcome) for live, named, outcome in dispatches(triggers, event, 0, bytes)]


@pytest.mark.parametrize("seed", range(8))
def test_an_event_has_the_outcomes_that_each_trigger_would_give_it_alone(seed):
    random = Random(seed)
    on_stream = [{"stream": "S", "subject": "a.*"}, {"stream": "S", "subject": "a.b", "as": {"topic": "renamed"}}]
    sources = on_stream if seed % 2 else [{"topic": "default"}, {"topic": "default", "event_type": "add"}]
    values = ["1", "2", "'a'", "True", "None", "'renamed'", "unknown"]
    triggers = deployed(
        [random.choice(sources) | {"match_expression": random_condition(random, values)} for _ in range(40)]
    )
    for number in range(40):
        if number % 10 == 9:
            random.choice(triggers.all()).breaker.note_stored(random.choice(["it ran away", "it ran away", None]))
        found = triggers.on_subject("S", "a.b") if seed % 2 else triggers.on_topic("default", "add")
        wanted = triggers.all()[number % 3 :]
        found = found.where(lambda live, keys={live.key for live in wanted}: live.key in keys)
        event = event_with(random_data(random))

        assert outcomes(found, event) == [one for live in wanted for one in outcomes(TriggerSet([live]), event)]


@pytest.mark.parametrize(
    "condition",
    [
        '{{ event["data"]["id"] == N }}',
        '{{ N == event.get("data", {}).get("id") and len(event["data"]) > 0 }}',
        '{{ event["data"]["id"] in [N, "N"] }}',
        '{{ "id" in event["data"] and event["topic"] == "default" and event["data"]["id"] == N }}',
    ],
)
def test_only_the_trigger_with_the_event_s_value_is_evaluated(condition):
    triggers = deployed([{"topic": "default", "match_expression": condition.replace("N", str(n))} for n in range(9)])

    assert triggers.on_topic("default", "add").candidates(event_with({"id": 7})) == [triggers.all()[7]]
