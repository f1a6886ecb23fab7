"""A command that only looks changes nothing. Each new command has to be put in one of the lists below."""

import asyncio
import base64
import json
import shlex
import threading
from contextlib import AsyncExitStack

import click
import nats
import pytest
from click.testing import CliRunner
from msgspec import structs

from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.mail import QUERIES, load_mail
from callboard.actors.runtime.protocol.partition_records import load_partition_state
from callboard.actors.runtime.protocol.settings import Pace, Settings
from callboard.bus.address import ServerAddress
from callboard.bus.broker import Item
from callboard.bus.store.frames import unframe
from callboard.cli import callboard, process
from callboard.host.hosting import hosting
from callboard.sources.files import Sources
from callboard.spec.errors import CallboardError, Unavailable

_RESTORED = {"CALLBOARD_PROFILE": None}  # A command sets it, and the processes of later tests would inherit it.

READING = {
    "activity list": "",
    "audit": "",
    "backup": "copy.backup",
    "deploy": "--dry-run changed",
    "doc audit": "{doc}",
    "doc describe": "{doc}",
    "doc download": "{doc}",
    "doc list": "",
    "doc read": "{doc}",
    "doc usage": "",
    "doctor": "",
    "nodes": "",
    "publish": "--dry-run changed",
    "replay": "coded flows/coded.py",
    "schedule declared": "waits",
    "secret list": "",
    "state get": "colour",
    "state list": "",
    "state namespaces": "",
    "table audit": "loans",
    "table list": "",
    "table rows": "loans",
    "test": "suites",
    "token list": "",
    "trigger list": "",
}
ASKING_A_NODE = {
    "activity result": "coded",
    "bulk list": "",
    "bulk status": "{bulk}",
    "bulk wait": "{bulk}",
    "dead-letters list": "",
    "history": "waiting",
    "inbox list": "",
    "list": "",
    "query": "asked progress",
    "queues": "",
    "result": "coded",
    "schedule describe": "yearly",
    "schedule list": "",
    "status": "waiting --vars",
}
WITHOUT_A_SERVER = """
    config get, config set, config show, config unset, graph, init, namespace, profile create, profile delete,
    profile list, profile use, schema, secret new-key, server install, url, validate
"""
WRITING = """
    activity cancel, activity run, activity start, activity terminate, bulk stop, cancel, dead-letters purge,
    dead-letters resend, demo, doc add-version, doc delete, doc update, doc upload, emit, inbox answer, pause, request,
    restore, resume, retry, run, schedule create, schedule delete, schedule pause, schedule resume, schedule trigger,
    schedule update, secret delete, secret encrypt, secret reset, secret rotate, secret upload, send, serve, start,
    state delete, state set, state upload, table drop, table insert, terminate, token create, token revoke,
    trigger pause, trigger resume, undeploy, upgrade, worker
"""

WAITS = """
header:
  schema_version: 2.0.0
  workflow_name: waits
  metadata: {triggers: [{topic: doors, event_type: opened}]}
main: {wait_for: {timeout_sec: 86400}}
"""
CODED = """
from callboard import workflow

@workflow
async def coded(ctx) -> int:
    return 7

@workflow
async def asked(ctx) -> None:
    ctx.on_query("progress", lambda: 1)
    await ctx.sleep(86400)
"""
FILES = {
    "flows/waits.yaml": WAITS,
    "flows/coded.py": CODED,
    "flows/loans.json": '{"name": "loans", "fields": [{"name": "isbn", "type": "text"}]}',
    "changed/waits.yaml": WAITS.replace("86400", "5"),
    "changed/loans.json": '{"name": "loans", "fields": [{"name": "isbn", "type": "json"}]}',
    "suites/waits.test.yaml": """
test_type: integration-test
wfspec: {name: waits}
test_cases: [{id: it-ends, input: {}, expect: {assert: ['{{ True }}']}}]
""",
    "note.txt": "hello",
}
FILLING = (
    "start waits --id waiting",
    "start coded --id coded",
    "result coded",
    "start asked --id asked",
    "emit nowhere lost",
    "schedule create yearly waits --cron '0 0 1 1 *'",
    "schedule pause yearly",
    "state set colour '\"red\"'",
    "secret upload key value",
    """table insert loans '{"isbn": "1"}'""",
)
MEMBERS, MAIL, META = "callboard_roll", "callboard_mail_", "KV_callboard_meta"


def names_of(group, words=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield from names_of(command, (*words, name)) if isinstance(command, click.Group) else [" ".join((*words, name))]


def test_every_command_is_classed_once():
    others = [" ".join(name.split()) for name in f"{WITHOUT_A_SERVER},{WRITING}".split(",")]
    assert sorted([*READING, *ASKING_A_NODE, *others]) == sorted(names_of(callboard))


class Bench:
    """Commands run in this thread, which has the signals. The node and the onlooker have another."""

    def __init__(self, url):
        self.url = url
        self.doc = "doc_000000000000"
        self.bulk = "none"
        self.mail = []
        self.node = AsyncExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._client = self.wait(nats.connect(url))
        self.wait(self._client.subscribe("callboard.mail.*", cb=self._note_mail))

    def wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self):
        self.wait(self.node.aclose())
        self.wait(self._client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def start_node(self):
        # It checkpoints only when a command makes it, so that nothing moves by itself but its heartbeats.
        settings = Settings(partitions=2, pace=Pace(interval_sec=1e6))
        node = hosting(Sources.of(["flows"]), Clock(), settings, server=ServerAddress(self.url), data="data")
        self.wait(self.node.enter_async_context(node))

    def attempt(self, line):
        arguments = [*shlex.split(line.replace("{doc}", self.doc).replace("{bulk}", self.bulk)), "--nats", self.url]
        result = CliRunner(env=_RESTORED).invoke(callboard, arguments)
        assert isinstance(result.exception, CallboardError | SystemExit | None), result.exc_info
        return result

    def run(self, line):
        result = self.attempt(line)
        assert result.exit_code == 0, (line, result.exception, result.output)
        return result.stdout

    def streams(self):
        return self.wait(self._streams())

    async def _streams(self):
        """Each one's settings, state and messages. Consumers are not part of what it stores."""
        found = {}
        for stream in json.loads((await self._client.request("$JS.API.STREAM.LIST", b"", 30)).data)["streams"] or ():
            name, state, messages, sequence = stream["config"]["name"], stream["state"], [], 0
            del state["consumer_count"]
            while message := await self._message_after(name, sequence):
                messages.append(message)
                sequence = message["seq"]
            found[name] = stream["config"], stream["created"], state, messages
        return found

    async def _message_after(self, stream, sequence):
        query = json.dumps({"seq": sequence + 1, "next_by_subj": ">"}).encode()
        reply = json.loads((await self._client.request(f"$JS.API.STREAM.MSG.GET.{stream}", query, 30)).data)
        return reply.get("message")

    async def _note_mail(self, message):
        self.mail.append(load_mail(unframe(Item(0, message.data))))


@pytest.fixture
def bench(any_server, server_with, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "configure_logging", lambda: None)
    monkeypatch.setattr("callboard.bus.nats.inspection.DISCOVERY_SEC", 0)
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "data").mkdir()
    bench = Bench(f"nats://{server_with('')}")
    yield bench
    bench.close()


def without_the_traces_of_questions(streams):
    """A partition saves how far it has read its mail, and from whom."""
    kept = {name: stream for name, stream in streams.items() if name != MEMBERS and not name.startswith(MAIL)}
    config, created, _, messages = kept[META]
    values = {message["subject"]: message for message in messages}
    for subject, message in values.items():
        if ".partition." in subject:
            state = load_partition_state(unframe(Item(0, base64.b64decode(message["data"]))))
            values[subject] = structs.replace(state, mail_cursor=0, senders={})
    return kept | {META: (config, created, values)}


def test_reading_commands_leave_every_stream_as_it_was(bench):
    for name, arguments in READING.items():
        bench.attempt(f"{name} {arguments}")
    for name, arguments in ASKING_A_NODE.items():
        assert isinstance(bench.attempt(f"{name} {arguments} --timeout 0.01").exception, Unavailable), name
    assert json.loads(bench.run("state list")) == []
    assert bench.streams() == {}

    bench.start_node()
    for line in FILLING:
        bench.run(line)
    bench.doc = json.loads(bench.run("doc upload note.txt"))["id"]
    bench.bulk = json.loads(bench.run("send tick --id waiting --yes"))["id"]
    for _ in range(2):  # The first checkpoint leaves work for the next.
        bench.run("list")
    before = without_the_traces_of_questions(bench.streams())
    bench.mail.clear()
    for name, arguments in (READING | ASKING_A_NODE).items():
        bench.run(f"{name} {arguments}")
    assert without_the_traces_of_questions(bench.streams()) == before
    sent = {type(envelope.content) for batch in bench.mail for envelope in batch.envelopes}
    assert sent
    assert sent <= QUERIES

    bench.wait(bench.node.aclose())
    before = bench.streams()
    for name, arguments in READING.items():
        if name != "backup":
            bench.run(f"{name} {arguments}")
    assert bench.streams() == before

    # It has to say on the roll that it is there, since a node may start meanwhile.
    bench.run("backup another.backup")
    assert bench.streams() | {MEMBERS: None} == before | {MEMBERS: None}


def test_reading_makes_no_data_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "configure_logging", lambda: None)
    result = CliRunner(env=_RESTORED).invoke(callboard, ["state", "list", "--data", str(tmp_path / "mistyped")])
    assert (result.exit_code, json.loads(result.stdout)) == (0, [])
    assert not list(tmp_path.iterdir())
