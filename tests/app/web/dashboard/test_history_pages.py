import random

import pytest

import callboard
from callboard.actors.behaviours.messages import Wake
from callboard.actors.runtime.protocol.filing import LogEnd, LogPiece, Place, Whereabouts
from callboard.actors.runtime.protocol.formats import dump, encoded
from callboard.actors.runtime.protocol.records import Entry
from callboard.actors.runtime.storage.log_reader import LogReader
from callboard.actors.runtime.storage.pack_store import PackStore
from callboard.actors.runtime.storage.packs import dump_pack
from callboard.bus.broker import Keyspace
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.client.calls import flush

MONITOR = """
header:
  schema_version: 2.0.0
  workflow_name: monitor
  metadata:
    triggers: [{topic: default, workflow_id: m, action: start_or_deliver}]
input: {shift: 0}
main:
  state_machine:
    initial_state: open
    states: [{name: open}, {name: shut, is_terminal: true}]
    transitions:
      - trigger: {event_type: tick, action: {set: []}}
      - {to_state: shut, trigger: {event_type: shut}}
"""


class CountingBroker(MemoryBroker):
    reads = 0

    async def read_next(self, *arguments):
        self.reads += 1
        return await super().read_next(*arguments)


async def stored_log(chunks, most_between):
    """One entry a piece, among other runs' pages."""
    broker, choose = CountingBroker(), random.Random(1)
    store = Store(broker)
    end = LogEnd()
    for serial in range(1, chunks + 1):
        piece = LogPiece("r", end, serial - 1, [encoded(Entry(serial, serial, Wake(0)))])
        end = end.then(await store.append(Keyspace.LOG, "pages.0", dump_pack({"r": dump(piece)})))
        for _ in range(choose.randint(0, most_between)):
            await store.append(Keyspace.LOG, "pages.0", dump_pack({}))
    return broker, LogReader(PackStore(store, 0), "r", Whereabouts(Place(1, 1, end.head), []))


@pytest.mark.parametrize("most_between", [0, 8])
@pytest.mark.parametrize("before", [5001, 2500, 30])
async def test_a_page_anywhere_in_a_long_log_takes_few_reads(most_between, before):
    broker, reader = await stored_log(5000, most_between)

    entries, has_earlier = await reader.latest(lambda e: e.serial >= before, lambda e: e.serial == before - 20)

    assert [entry.serial for entry in entries] == list(range(before - 1, before - 21, -1))
    assert has_earlier
    assert broker.reads < 90


@pytest.mark.parametrize("checkpoints", [0, 1, 9], ids=["in the journal", "riding in its record", "in the log"])
async def test_the_pages_from_the_end_add_up_to_the_history(cli, checkpoints):
    async with callboard.memory(cli.folder / cli.write("monitor.yaml", MONITOR)) as board:
        run = await board.start("monitor", id="m")
        for number in range(30):
            await run.send("tick", number)
            if number % 3 == 0 and number // 3 < checkpoints:
                await flush(board.session)
        pages = [await run.history_page(limit=7)]
        while pages[-1].before is not None:
            pages.append(await run.history_page(before=pages[-1].before, limit=7))

        assert len(pages) > 5
        assert [item for page in reversed(pages) for item in page.items] == [item async for item in run.history()]


async def test_the_beginning_of_a_run_is_its_own_and_not_that_of_an_earlier_run_of_its_id(cli):
    async with callboard.memory(cli.folder / cli.write("monitor.yaml", MONITOR)) as board:
        run = await board.start("monitor", {"shift": 1}, id="m")
        assert (await run.beginning((await run.status()).started_at)).input == {"shift": 1}
        await flush(board.session)
        await run.send("shut")
        await flush(board.session)
        await board.emit("default", "tick", {"shift": 2})
        await flush(board.session)
        await run.send("tick")

        assert (await run.beginning((await run.status()).started_at)).input == {"shift": 2}
