"""Whatever a NATS client sends is an event that can be mailed, or is unreadable for a stated reason."""

import json
from base64 import b64encode

from msgspec import msgpack
from system.fuzz.mutation import ODD_TEXTS, fuzz, shown, spoil_bytes, spoil_text, spoil_tree

from callboard.actors.runtime.partition.router import event_of, topic_and_type
from callboard.actors.runtime.triggers.inbound import UnreadableEvent
from callboard.bus.outside import Incoming
from callboard.spec.values.json_form import json_form

DATA = {"order": 17, "lines": [{"sku": "A-1", "price": 2.5}], "note": None}
ATTRIBUTES = {"specversion": "1.0", "id": "e-1", "source": "/shop", "type": "order.paid"}
CHARSETS = ("utf-8", "utf-16", "utf-7", "latin-1", "unicode_escape", "idna", "punycode", "hex", "zlib", "undefined")


def valid_message(random):
    text_type = f"text/plain; charset={random.choice(CHARSETS)}"
    encoded = {"data_base64": b64encode(rb"\ud800 +2AA- \q").decode(), "datacontenttype": text_type}
    in_headers = {f"ce-{name}": value for name, value in ATTRIBUTES.items()}
    return random.choice(
        (
            (
                {"Nats-Msg-Id": "m-1", "Callboard-Target": "order-17", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"},
                DATA,
            ),
            ({"Content-Type": "application/cloudevents+json"}, ATTRIBUTES | {"data": DATA}),
            ({}, ATTRIBUTES | encoded),
            (in_headers | {"content-type": random.choice(("application/json", text_type, "image/png"))}, DATA),
        )
    )


@fuzz(1500)
def test_a_spoiled_message_is_an_event_or_is_unreadable(random):
    headers, value = valid_message(random)
    if headers and random.random() < 0.4:
        name = random.choice(list(headers))
        headers[name] = random.choice((spoil_text(random, headers[name], '%;="+/'), *ODD_TEXTS[:9], "%ed%a0%80"))
    body = json.dumps(spoil_tree(random, value) if random.random() < 0.7 else value, default=repr).encode()
    if random.random() < 0.4:
        body = random.choice((spoil_bytes(random, body), spoil_text(random, body.decode()).encode()))
    subject = random.choice(("callboard.events.orders.paid", "callboard.events.orders", "callboard.request.é.a.b"))
    incoming = shown(Incoming(subject, headers, body, random.choice((None, "EVENTS")), 1, 1))

    try:
        event, target = event_of(incoming, *topic_and_type(subject), 1, "id")
    except UnreadableEvent as unreadable:
        assert unreadable.reason.encode()  # noqa: PT017 - Either outcome is right.
    else:
        msgpack.encode([event, target])
        json.dumps(json_form(event.as_mapping()), allow_nan=False)
