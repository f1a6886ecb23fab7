"""A stage on which every run is saved and reloaded after each message, and a scripted service on loopback."""

import json
import textwrap
import threading
from collections import namedtuple
from contextlib import contextmanager

import pytest
from actors.behaviours.interpreter.conftest import replayer  # noqa: F401
from app.cli.conftest import until  # noqa: F401
from support.determinism import recording
from support.threaded_http import JsonHandler, LoopbackServer
from support.waiting import eventually

import callboard
from callboard.testing.blocking import Stage

Call = namedtuple("Call", "method path headers body")


class Service(LoopbackServer):
    """`replies` has a list for each path, whose last entry repeats.

    An entry is a status, that with a body and any headers, a function of the call that gives either, or "hang up".
    """

    def __init__(self):
        super().__init__(_Handler)
        self.replies, self.calls = {}, []
        self.is_over = threading.Event()

    def calls_to(self, path):
        return [call for call in self.calls if call.path.partition("?")[0] == path]

    def stall(self, _):
        self.is_over.wait()
        return "hang up"

    def model_says(self, *turns):
        """Each is an action and its input, or else the model's very words, or a function."""

        def reply(number, turn):
            if callable(turn):
                return turn
            if not isinstance(turn, str):
                turn = json.dumps({"thought": f"thought {number}", "action": turn[0], "action_input": turn[1]})
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": turn}}
            return 200, {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}

        self.replies["/v1/chat/completions"] = [reply(number, turn) for number, turn in enumerate(turns)]

    @property
    def prompts(self):
        calls = self.calls_to("/v1/chat/completions")
        return ["\n".join(message["content"] for message in json.loads(call.body)["messages"]) for call in calls]


class _Handler(JsonHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode()
        call, path = Call(self.command, self.path, self.headers, body), self.path.partition("?")[0]
        self.server.calls.append(call)
        replies = self.server.replies.get(path, [200])
        reply = replies[min(len(self.server.calls_to(path)), len(replies)) - 1]
        if (reply := reply(call) if callable(reply) else reply) == "hang up":
            return
        status, content, *headers = reply if isinstance(reply, tuple) else (reply, "")
        self.reply(status, content if isinstance(content, str) else json.dumps(content), *headers)

    do_GET = do_POST = do_PUT = answer  # noqa: N815


@pytest.fixture
def service(monkeypatch):
    with Service().serving() as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CALLBOARD_OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("CALLBOARD_OPENAI_MODEL", "scripted")
        yield server
        server.is_over.set()


class Theatre:
    def __init__(self, stage, folder):
        self.stage, self._folder, self._count = stage, folder, 0

    def write(self, document):
        """Text is written as it is, and anything else as JSON."""
        self._count += 1
        is_text = isinstance(document, str)
        suffix = "json" if not is_text else "py" if "@workflow" in document else "yaml"
        path = self._folder / f"file{self._count}.{suffix}"
        path.write_text(textwrap.dedent(document) if is_text else json.dumps(document, indent=1), encoding="utf-8")
        return path

    def deploy(self, *documents):
        self.stage.deploy(
            *(self.write(document) if isinstance(document, str | dict) else document for document in documents)
        )

    def start(self, *documents, given=None, **options):
        """Publishes them, and starts the one named `main`."""
        self.deploy(*documents)
        return self.stage.start("main", given, **options)

    def output(self, *documents, given=None):
        return self.start(*documents, given=given).result()

    def failure(self, *documents, given=None):
        return self.failure_of(self.start(*documents, given=given))

    @staticmethod
    def failure_of(run):
        with pytest.raises(callboard.WorkflowError) as caught:
            run.result()
        return caught.value

    def refusal(self, *documents, given=None):
        with pytest.raises(callboard.Refused) as caught:
            self.start(*documents, given=given)
        return str(caught.value)

    @property
    def board(self):
        return self.stage._inner.board

    def on_board(self, call):
        return self.stage._wait(lambda: call(self.board))

    def crash_when(self, condition):
        """Starts `main`, and kills the node while that run's call is under way."""

        async def begin(board):
            run = await board.start("main")
            await eventually(condition)
            return run.id

        run_id = self.on_board(begin)
        self.stage.crash_and_restart()
        return self.stage.run(run_id)


@pytest.fixture
def theatre_of(tmp_path, replayer):  # noqa: F811
    @contextmanager
    def theatre_of(*, reload):
        with recording(reload=reload, budget=3) as record, Stage(timeout=120) as stage:
            yield Theatre(stage, tmp_path)
        assert record.faults + replayer.differences(record) == []

    return theatre_of


@pytest.fixture
def theatre(theatre_of):
    with theatre_of(reload=True) as theatre:
        yield theatre
