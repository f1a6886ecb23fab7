"""What the tests of triggers and requests share: a program that has only nats-py, and workflows for it to drive."""

import json
import textwrap

RECORDER = """
    context: {seen: []}
    output: '{{ seen }}'
    main:
      state_machine:
        event_source_topic: log
        initial_state: open
        states: [{name: open}, {name: closed, is_terminal: true}]
        transitions:
          - trigger: {event_type: add, action: {set: [{seen: '{{ seen + [event["data"]["n"]] }}'}]}}
          - trigger: {event_type: read, action: {emit_event: {reply_to: '{{ event }}', data: '{{ seen }}'}}}
          - trigger: {event_type: break, action: {raise: {type: error, error_type: Broken, message: on purpose}}}
          - {to_state: closed, trigger: {event_type: close}}
"""
ONE_PER_KEY = """{topic: log, action: start_or_deliver, workflow_id: 'log:{{ event["data"]["key"] }}'}"""

ECHO = """
    input: {n: 0}
    output: '{{ n }}'
    main: {set: [{_done: true}]}
"""


def triggered(cli, name, body, *triggers):
    """Writes a workflow whose first trigger is on line 6."""
    header = f"header:\n  schema_version: 2.0.0\n  workflow_name: {name}\n  metadata:\n    triggers:\n"
    listed = "".join(f"      - {trigger}\n" for trigger in triggers) or "      []\n"
    return cli.write(f"{name}.yaml", header + listed + textwrap.dedent(body))


class Outsider:
    def __init__(self, client, prefix):
        self.client = client
        self.js = client.jetstream(timeout=60)
        self._prefix = prefix

    @classmethod
    async def of(cls, node, prefix="callboard"):
        return cls(await node.nats(), prefix)

    async def publish(self, topic_and_type, data=None, **headers):
        return await self.store(f"{self._prefix}.events.{topic_and_type}", data, **headers)

    async def emit(self, topic_and_type, data=None, **headers):
        return await self.store(f"{self._prefix}.emit.{topic_and_type}", data, **headers)

    async def store(self, subject, data=None, **headers):
        return await self.js.publish(subject, _body(data), headers=_headers(**headers))

    async def flood(self, topic_and_type, values):
        """Without waiting for each acknowledgement. The last one vouches for those before it."""
        for index, data in enumerate(values):
            if index % 1000 == 0 or index == len(values) - 1:
                await self.publish(topic_and_type, data)
            else:
                await self.client.publish(f"{self._prefix}.events.{topic_and_type}", _body(data))

    async def ask(self, topic_and_type, data=None, **headers):
        """The response's data, or else the error's code and message."""
        subject = f"{self._prefix}.request.{topic_and_type}"
        response = await self.client.request(subject, _body(data), timeout=30, headers=_headers(**headers))
        if "Nats-Service-Error-Code" in (response.headers or {}):
            return int(response.headers["Nats-Service-Error-Code"]), response.headers["Nats-Service-Error"]
        return json.loads(response.data)


def _body(data):
    return data if isinstance(data, bytes) else json.dumps(data).encode()


def _headers(message_id=None, target=None, **others):
    named = {"Nats-Msg-Id": message_id, "Callboard-Target": target}
    named |= {name.replace("_", "-"): value for name, value in others.items()}
    return {name: value for name, value in named.items() if value is not None} or None


async def dead_letters(board, count=0):
    """All of them, if there are at least that many."""
    letters = [letter async for letter in board.dead_letters]
    return letters if len(letters) >= count else None


async def outputs(board, workflow, count):
    """Those of its completed runs, sorted, if there are at least that many."""
    runs = await board.list(workflow=workflow, state="completed")
    return sorted([await board.run(run.id).result() for run in runs]) if len(runs) >= count else None


async def recorded(board, key, count):
    """What the recorder of that key has seen, if that is at least so many."""
    if f"log:{key}" not in [run.id for run in await board.list(state="running")]:
        return None
    seen = await board.run(f"log:{key}").request("read", topic="log")
    return seen if len(seen) >= count else None
