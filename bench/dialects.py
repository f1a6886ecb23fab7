"""Times the steps and routes languages against the same work in wfspec, and a goto loop's state as it goes round.

It runs in memory and counts processor time, so it measures the interpreter and not the store.
"""

import argparse
import asyncio
import json
import time
from typing import Any

import callboard
from callboard.actors.runtime.protocol.clock import SkippingClock
from callboard.actors.runtime.storage.stored_runs import StoredRuns
from callboard.host.hosting import IN_MEMORY, hosting
from callboard.sources.files import Sources

INTEGER = {"type": "integer"}
COUNTED = {"type": "object", "properties": {"count": INTEGER}, "required": ["count"]}


@callboard.activity
async def increment(x: int) -> int:
    return x + 1


def wfspec(name: str, do: dict[str, Any], **loop: Any) -> dict[str, Any]:
    return {
        "header": {"schema_version": "2.0.0", "workflow_name": name},
        "input": {"count": 0},
        "context": {"total": 0},
        "output": "{{ total }}",
        "main": {"loop": {"in": "{{ range(count) }}", "do": do, **loop}},
    }


def routes(name: str, output: str, action: dict[str, Any] | None) -> dict[str, Any]:
    switch = [{"case": "self.output < input.count", "goto": "$round"}, {"goto": "end"}]
    task = {"id": "round", "action": action, "output": output, "switch": switch}
    return {"name": name, "input_schema": COUNTED, "tasks": [task], "output": "$: outputs.round"}


def steps(name: str, concurrency: int) -> dict[str, Any]:
    call = {"type": "increment", "properties": {"x": "@item", "outputKey": "total"}}
    loop = {"mode": "foreach", "items_path": "@input.items", "actions_to_execute": [call]}
    loop |= {"max_concurrency": concurrency, "collect_results": True}
    return {"name": name, "definition": {"actions": [{"type": "loop", "properties": loop}]}}


CALL = {"type": "activity", "name": "increment", "input": {"x": "$: outputs.round ?? 0"}, "result_schema": INTEGER}
COUNT = "$: (self.previous ?? 0) + 1"
CALLING = (
    wfspec("wfspec", {"activity": {"type": "increment", "input": {"x": "{{ total }}"}}, "output": {"as": "total"}}),
    steps("steps", 1),
    steps("steps-100-at-once", 100),
    routes("routes", "$: self.result", CALL),
)
COUNTING = (wfspec("wfspec-set", {"set": [{"total": "{{ total + 1 }}"}]}), routes("routes-goto", COUNT, None))
POLLER = routes("poller", COUNT, {"type": "delay", "for": 1000})


def name_of(document: dict[str, Any]) -> str:
    return document.get("name") or document["header"]["workflow_name"]


def node_with(document: dict[str, Any]) -> Any:
    sources = Sources.of([increment])
    sources.add_text(json.dumps(document), "bench.json")
    return hosting(sources, SkippingClock(), IN_MEMORY)


async def rate(document: dict[str, Any], count: int) -> float:
    given = {"items": list(range(count))} if "definition" in document else {"count": count}
    async with node_with(document) as hosted:
        began = time.process_time()
        output = await hosted.board.execute(name_of(document), given)
        spent = time.process_time() - began
    assert (output["results"][-1]["result"]["total"] if "definition" in document else output) == count
    return count / spent


async def compare(title: str, documents: tuple[dict[str, Any], ...], count: int) -> None:
    print(f"{title}, a second:")
    first = None
    for document in documents:
        small, full = await rate(document, count // 10), await rate(document, count)
        first = first or full
        print(
            f"  {name_of(document):18} {full:9,.0f} at {count:,} ({full / first:.2f}x wfspec), {small:9,.0f} at a tenth"
        )


async def goto_state(rounds: int) -> None:
    async with node_with(POLLER) as hosted:
        board = hosted.board
        run, began_us = await board.start("poller", {"count": 2 * rounds}), board.clock.now_us()
        for seconds in (rounds // 100, rounds // 10, rounds):
            reached = asyncio.get_running_loop().create_future()
            board.clock.alarm(began_us + seconds * 10**6 + 500_000, lambda reached=reached: reached.set_result(None))
            board.clock.hurry(reached)
            await reached
            done = (await run.status(variables=True)).variables["outputs"]["round"]
            slot = await StoredRuns(board.store, board.catalog).load(run.id)
            print(f"goto loop: {len(slot.snapshot())} bytes of state after {done:,} rounds")


async def main(count: int) -> None:
    await compare("Activity calls in one run", CALLING, count // 5)
    await compare("Rounds with no call", COUNTING, count)
    await goto_state(count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100_000)
    asyncio.run(main(parser.parse_args().rounds))
