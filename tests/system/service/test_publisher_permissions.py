"""The NATS permissions that the manual gives a service which only publishes and asks."""

import asyncio
import json
import re
from pathlib import Path

import nats
from support.waiting import eventually

import callboard

MANUAL = Path(__file__).parents[3] / "docs" / "guides" / "people.md"
ECHO = """
header: {schema_version: 2.0.0, workflow_name: echo, metadata: {triggers: [{topic: orders, action: start}]}}
input: {n: 0}
output: '{{ n }}'
main: {wait_for: {timeout_sec: 0}}
"""


async def test_it_can_publish_and_ask_and_is_denied_the_store_and_other_topics(server_with, tmp_path):
    [settings] = re.findall(r"^```conf\n(.*?)^```", MANUAL.read_text(), re.MULTILINE | re.DOTALL)
    address, errors = server_with(settings), []
    (tmp_path / "echo.yaml").write_text(ECHO)

    async def note(error):
        errors.append(str(error))

    async with (
        callboard.serve(tmp_path / "echo.yaml", nats=f"nats://node:NODE_PASSWORD@{address}") as board,
        await nats.connect(f"nats://shop:SHOP_PASSWORD@{address}", inbox_prefix="_INBOX_shop", error_cb=note) as shop,
    ):
        await shop.jetstream().publish("callboard.events.orders.placed", b'{"n": 1}', timeout=60)
        await shop.jetstream().publish("callboard.emit.orders.placed", b'{"n": 2}', timeout=60)
        assert json.loads((await shop.request("callboard.request.orders.placed", b'{"n": 3}', timeout=60)).data) == 3
        runs = await board.list()
        assert sorted(await asyncio.gather(*(board.run(run.id).result() for run in runs))) == [1, 2, 3]
        assert errors == []

        written = ["callboard.mail.0", "callboard.events.approval.x", "$JS.API.STREAM.NAMES", "$KV.callboard_state.x"]
        read = ["callboard.>", "_INBOX.>"]
        for subject in written:
            await shop.publish(subject, b"{}")
        for subject in read:
            await shop.subscribe(subject)
        await eventually(lambda: len(errors) == len(written + read))
        assert all(subject.lower() in error.lower() for subject, error in zip(written + read, errors, strict=True))
