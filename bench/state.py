"""What state, secrets and the result cache cost on JetStream, in wall and processor time of the node's process.

python bench/state.py [ENTRIES]
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import callboard

FLOW = """
header: {{schema_version: 2.0.0, workflow_name: {name}}}
input: {{count: 0}}
main:
  loop:
    in: '{{{{ range(count) }}}}'
    foreach: i
    execute_mode: parallel
    do: {{activity: {call}}}
"""
CALLS = {
    "plain-activity": "{type: idle, input: {i: '{{ i }}'}}",
    "set-state": "{type: builtin.state.set_state, input: {namespace: n, key: 'k{{ i }}', value: '{{ i }}'}}",
    "get-state": "{type: builtin.state.get_state, input: {namespace: n, key: 'k{{ i }}'}}",
    "cache-miss": "{type: idle, input: {i: '{{ i }}'}, options: {enable_cache: true}}",
    "cache-hit": "{type: idle, input: {i: '{{ i }}'}, options: {enable_cache: true}}",
    "use-secret": "{type: use_secret}",
    "execute-workflow": "{type: builtin.execute_workflow, input: {wfspec: {name: plain-activity}}}",
}


@callboard.activity
async def idle(i: int) -> int:
    return i


@callboard.activity
async def use_secret() -> str:
    return "sent " + await callboard.activity.fetch_secret("TOKEN")


async def timed(name: str, count: int, work) -> None:
    wall, processor = time.perf_counter(), time.process_time()
    await work
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    print(f"{name:<18} {count:>7,} {count / wall:>10,.0f} /s {processor / count * 1e6:>9,.0f} µs of processor each")


async def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        flows = [Path(folder, f"{name}.yaml") for name in CALLS]
        for flow in flows:
            flow.write_text(FLOW.format(name=flow.stem, call=CALLS[flow.stem]))
        async with callboard.serve(idle, use_secret, *flows, data=Path(folder, "data")) as board:
            await board.secrets.put("TOKEN", "an-ordinary-token-0123456789")
            for name in CALLS:
                calls = count // 10 if name == "execute-workflow" else count
                await timed(name, calls, board.execute(name, {"count": calls}))
            await timed("list entries", count, board.state.entries("n"))
            await timed("delete namespace", count, board.state.delete_all("n"))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 2000))
