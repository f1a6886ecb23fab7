import json
from base64 import b64encode

import pytest

from callboard.actors.runtime.triggers.inbound import Inbound, UnreadableEvent, read_event
from callboard.bus.outside import Incoming
from callboard.spec.limits import NESTING
from callboard.spec.values.storable import keep

ATTRIBUTES = {"specversion": "1.0", "id": "7", "source": "/till", "type": "sold"}
BINARY = {f"Ce-{name}": value for name, value in ATTRIBUTES.items()}
STRUCTURED = {"Content-Type": "Application/CloudEvents+JSON; charset=utf-8"}


def read(body, headers=None, event_type=None):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return read_event(Incoming("shop.x", headers or {}, data, "SHOP", 4), "shop", event_type)


def nested(levels):
    return b"[" * levels + b"]" * levels


def test_a_plain_message_gives_its_json_and_its_headers_in_any_letter_case():
    headers = {"NATS-MSG-ID": "e1", "callboard-target": "ü x"}
    metadata = {"nats": {"subject": "shop.x", "headers": headers, "stream": "SHOP", "sequence": 4}}
    assert read({"n": 1}, headers, "paid") == Inbound("shop", "paid", {"n": 1}, metadata, "e1", "e1", "ü x")


def test_a_bare_core_message_is_null_under_its_subject():
    metadata = {"nats": {"subject": "a.b", "headers": {}, "stream": None, "sequence": None}}
    assert read_event(Incoming("a.b", {}, b""), "t", None) == Inbound("t", "a.b", None, metadata, None, None, None)


@pytest.mark.parametrize(
    "value", [10**30, "{{ 1 }}", {**ATTRIBUTES, "id": 7}, {"specversion": "1.0"}, [{"a": "[{"}] * 300]
)
def test_json_that_is_no_cloudevent_is_the_data_even_after_a_byte_order_mark(value):
    event = read(b"\xef\xbb\xbf" + json.dumps(value).encode())
    assert (event.data, list(event.metadata)) == (value, ["nats"])


@pytest.mark.parametrize(
    ("body", "headers"), [([1], BINARY), ({**ATTRIBUTES, "data": [1]}, STRUCTURED), ({**ATTRIBUTES, "data": [1]}, {})]
)
def test_a_cloudevent_reads_the_same_in_each_mode(body, headers):
    event = read(body, headers)
    assert (event.data, event.event_type, event.event_id, event.metadata["cloudevent"]) == (
        [1],
        "sold",
        "7",
        ATTRIBUTES,
    )
    assert event.dedupe_key == read(b"", BINARY).dedupe_key


def test_a_given_type_and_a_message_id_outrank_a_cloudevents_own():
    event = read(ATTRIBUTES, {"Nats-Msg-Id": "m"}, "given")
    assert (event.event_type, event.event_id, event.dedupe_key) == ("given", "m", "m")


def test_cloudevents_are_repeats_only_if_both_source_and_id_agree():
    pairs = [("a", "b:c"), ("a:b", "c"), ("a", "c"), ("b", "c")]
    assert len({read({**ATTRIBUTES, "source": source, "id": id_}).dedupe_key for source, id_ in pairs}) == 4


def test_attributes_in_headers_are_percent_decoded():
    assert read(b"", {**BINARY, "ce-subject": "%C3%BC%20x"}).metadata["cloudevent"]["subject"] == "ü x"


@pytest.mark.parametrize(
    ("content_type", "content", "data"),
    [
        ("application/vnd.till+json", b'{"a":1}', {"a": 1}),
        ("text/plain", b"12", "12"),
        ('text/csv; charset="latin-1"', b"\xfc", "ü"),
        ("application/xml", b"<a/>", "<a/>"),
        ("image/png", b"\x89\xff", b"\x89\xff"),
    ],
)
def test_a_cloudevents_data_follows_its_content_type(content_type, content, data):
    envelope = {**ATTRIBUTES, "datacontenttype": content_type, "data_base64": b64encode(content).decode()}
    assert read(envelope).data == data
    for name in ("content-type", "ce-datacontenttype"):
        assert read(content, {**BINARY, name: content_type}).data == data


def test_base64_data_of_no_stated_type_is_bytes():
    assert read({**ATTRIBUTES, "data_base64": "MTI="}).data == b"12"


def test_data_may_nest_as_deep_as_a_stored_value_whatever_its_envelope():
    deepest = json.loads(nested(NESTING.value))
    assert keep(read(deepest).data) == read({**ATTRIBUTES, "data": deepest}).data == deepest


@pytest.mark.parametrize(
    ("body", "headers", "reason"),
    [
        (b"{", {}, "not JSON"),
        (b"NaN", {}, "not JSON"),
        (b"1e999", {}, "not JSON"),
        (b"9" * 5000, {}, "not JSON"),
        (b"\xef\xbb\xbf" * 2 + b"1", {}, "not JSON"),
        (b'"\xff"', {}, "UTF-8"),
        (nested(NESTING.value + 1), {}, "CALLBOARD_MAX_NESTING"),
        (nested(100_000), BINARY, "CALLBOARD_MAX_NESTING"),
        ({**ATTRIBUTES, "extra": json.loads(nested(NESTING.value))}, {}, "CALLBOARD_MAX_NESTING"),
        (b"1", {"ce-specversion": "1.0"}, "'id'"),
        ({**ATTRIBUTES, "source": ""}, STRUCTURED, "'source'"),
        ([], STRUCTURED, "JSON object"),
        ([], {"Content-Type": "application/cloudevents-batch+json"}, "one CloudEvent"),
        ({**ATTRIBUTES, "data_base64": "ü"}, {}, "Base64"),
        ({**ATTRIBUTES, "data_base64": 1}, {}, "Base64"),
        ({**ATTRIBUTES, "data_base64": "", "data": 1}, {}, "both"),
        (b"\xff", {**BINARY, "Content-Type": "text/plain"}, "utf-8"),
        (b"a", {**BINARY, "Content-Type": "text/plain; charset=zlib"}, "zlib"),
        (rb"\q", {**BINARY, "Content-Type": "text/plain; charset=unicode_escape"}, "unicode_escape"),
        (b"1", {"Callboard-Target": ""}, "Callboard-Target"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_message_is_refused_with_the_reason(body, headers, reason):
    with pytest.raises(UnreadableEvent, match=reason):
        read(body, headers)


FORM = "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("content_type", "body", "data"),
    [
        ("text/plain", b"door open", "door open"),
        ("text/plain", b"12.50", "12.50"),
        ("text/plain", b"[door] open", "[door] open"),
        ("text/csv; charset=latin-1", b"Zo\xeb", "Zoë"),
        ("text/plain;charset=UTF-8", b'{"a": 1}', {"a": 1}),
        (
            FORM,
            b"cmd=%2Fgo&text=web+1&tag=a&tag=b&note=",
            {"cmd": "/go", "text": "web 1", "tag": ["a", "b"], "note": ""},
        ),
        (FORM, b'{"sum": "1+1=2"}', {"sum": "1+1=2"}),
        (FORM, b'"a=b"', "a=b"),
        (FORM, b"", None),
    ],
)
def test_a_body_is_read_as_it_is_declared_unless_it_is_plainly_json(content_type, body, data):
    assert read(body, {"Content-Type": content_type}).data == data


@pytest.mark.parametrize(("body", "said"), [(b'{"a=": ', "not JSON"), (b"hello", "not JSON"), (b"a=%ff", "UTF-8")])
def test_broken_json_does_not_pass_for_a_form(body, said):
    with pytest.raises(UnreadableEvent, match=said):
        read(body, {"Content-Type": FORM})
