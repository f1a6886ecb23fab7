"""What `bus/nats/wire.py` assumes of the NATS client."""

import ast
from pathlib import Path

from nats.aio.client import Client

from callboard.bus.nats import wire

PRIVATE_NAMES = {"_pending", "_process_msg", "_ps", "_remove_sub", "_sid", "_transport"}


def test_the_library_has_each_private_name_that_is_used_and_no_other_is_used():
    nodes = list(ast.walk(ast.parse(Path(wire.__file__).read_text())))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)} | set(vars(wire.SturdyClient))
    theirs = {name for name in dir(Client()) if name.startswith("_") and not name.endswith("__")}

    assert used & theirs == PRIVATE_NAMES


async def test_a_flush_does_not_overtake_what_was_published_before_it(server, open_broker):
    connection = (await open_broker(server.url, provision=False)).connection
    heard = []
    await connection.listen("news", lambda message: heard.append(message.data))

    await connection.publish("news", b"queued")
    await connection.client.publish_all("news", [b"behind it", b"last"])
    await connection.client.flush()

    assert heard == [b"queued", b"behind it", b"last"]


def test_a_line_that_is_not_a_header_is_left_out():
    client, heard = wire.SturdyClient(), []
    client._receivers[1] = heard.append

    block = b"NATS/1.0\r\nA:  b: c \r\nno colon\r\ntwo words: x\r\n\xff: x\r\n: x\r\nText: \xff\r\n\r\n"
    client.hand_over(1, b"news", b"", b"", block)

    assert heard[0].headers == {"A": "b: c", "Text": "\ufffd"}


async def test_a_repeated_header_keeps_all_its_values(server, open_broker):
    connection = (await open_broker(server.url, provision=False)).connection
    heard = []
    await connection.listen("news", lambda message: heard.append(message.headers))

    # The client has no way to repeat a name, but a name's trailing space is no part of it.
    await connection.client.flush()
    assert connection.client.publish_now("news", b"", headers={"Tag": "urgent", "Tag ": "billing"})
    await connection.client.flush()

    assert heard[-1] == {"Tag": "urgent, billing"}
