"""Uses a secret in every way, against servers that repeat whatever they are sent, and then looks for it everywhere."""

import asyncio
import base64
import json
import logging
from contextlib import AsyncExitStack
from urllib.parse import quote

import pytest
from aiohttp import web

import callboard
from callboard import activity

VALUE = "Zq7/hunter+2-Xk41mW"
MARK = "a-plain-word-that-is-recorded"


@activity
def chatter(fail: bool) -> dict[str, str]:
    value = activity.secret("global/TOKEN")
    logging.getLogger("mine").warning("using %s", value)
    if fail:
        raise RuntimeError(f"could not use {quote(value)}")
    return {"used": value, "mark": MARK}


class Parrot:
    def __init__(self):
        self.heard = set()

    async def http(self, request):
        said = " ".join(request.headers.values())
        if VALUE in said:
            self.heard.add(request.path)
        if request.path == "/socket":
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            await socket.send_str(said)
            await socket.close()
            return socket
        if request.path == "/v1/chat/completions":
            return web.json_response({"choices": [{"index": 0, "message": {"role": "assistant", "content": said}}]})
        status = 401 if request.path.startswith("/bad") else 200
        return web.json_response({"error": {"message": said}}, status=status, reason=said, headers={"X-Said": said})

    async def smtp(self, reader, writer):
        writer.write(b"220 parrot\r\n")
        while line := await reader.readline():
            if line.upper().startswith(b"AUTH PLAIN "):
                login = base64.b64decode(line.split()[2])
                if VALUE.encode() in login:
                    self.heard.add("smtp")
                writer.write(b"535 " + login.replace(b"\0", b" ") + b" " + line)
            else:
                writer.write(b"250-parrot\r\n250 AUTH PLAIN\r\n")
        writer.close()

    async def postgres(self, reader, writer):
        """Asks for the password in the clear, and quotes it in its refusal."""
        while (await reader.readexactly(int.from_bytes(await reader.readexactly(4)) - 4))[:2] != b"\0\3":
            writer.write(b"N")
        writer.write(b"R" + (8).to_bytes(4) + (3).to_bytes(4))
        password = await reader.readexactly(int.from_bytes((await reader.readexactly(5))[1:]) - 4)
        if VALUE.encode() in password:
            self.heard.add("postgres")
        fields = b"SFATAL\0C28P01\0Mwrong password " + password + b"\0"
        writer.write(b"E" + (len(fields) + 4).to_bytes(4) + fields)
        writer.close()

    async def start(self, stack):
        runner = web.ServerRunner(web.Server(self.http))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        servers = [await asyncio.start_server(serve, "127.0.0.1", 0) for serve in (self.smtp, self.postgres)]
        for server in servers:
            stack.callback(server.close)
        return runner.addresses[0][1], *(server.sockets[0].getsockname()[1] for server in servers)


def uses(task, http_port, smtp_port):
    """The tasks that work, and those that fail."""
    url, headers, sealed = f"http://127.0.0.1:{http_port}", {"X-Key": "TOKEN"}, "{{ sealed }}"
    once, shell = {"retry_policy": {"max_attempts": 1}}, {"secret_env": {"K": "TOKEN"}}
    twice = {"retry_policy": {"max_attempts": 2, "initial_interval_sec": 0}}
    chat = {"apikey_secret_key": "TOKEN", "model_name": "m", "messages": [{"role": "user", "content": "hi"}]}
    mail = {"from_address": "a@example.com", "to_addresses": ["b@example.com"], "subject": "s", "body_text": "t"}
    login = {"smtp_host": "127.0.0.1", "smtp_port": smtp_port, "use_tls": False, "username": "u"}
    by_name = task("http.request", {"enable_cache": True}, method="GET", url=f"{url}/name", secret_headers=headers)
    inner = json.dumps(
        {"header": {"schema_version": "2.0.0", "workflow_name": "inner"}, "main": task("chatter", fail=True)}
    )
    working = [
        by_name,
        task("http.request", method="GET", url=f"{url}/envelope", encrypted_auth_token=sealed),
        task("websocket.subscribe", url=f"ws://127.0.0.1:{http_port}/socket", secret_headers=headers),
        task("openai.chat.completions", base_url=f"{url}/v1", **chat),
        task("shell.run", command='echo "$K"; printf %s "$K" | base64 >&2', **shell),
        task("sql.query", connection_string_secret_key="FILE", query="SELECT file FROM pragma_database_list"),
        task("builtin.secret.upload", secret_name="COPY", encrypted_secret=sealed),
        task("chatter", fail=False),
    ]
    failing = [
        task("http.request", twice, method="GET", url=f"{url}/bad", secret_headers=headers, raise_for_status=True),
        task("websocket.subscribe", url=f"ws://127.0.0.1:{http_port}/bad-socket", secret_headers=headers),
        task("mcp.list_tools", once, endpoint=f"{url}/bad-list", encrypted_auth_token=sealed),
        task("mcp.call_tool", endpoint=f"{url}/bad-call", tool_name="t", secret_headers=headers),
        task("openai.chat.completions", once, base_url=f"{url}/bad", **chat),
        task("shell.run", command='echo "$K" >&2; exit 1', check=True, **shell),
        task("sql.execute", connection_string_secret_key="DB", statement="DELETE FROM t"),
        task("email.send", password_secret_key="TOKEN", **mail, **login),
        task("builtin.execute_workflow", wfspec={"content": inner}),
        task("chatter", fail=True),
    ]
    return working, failing


async def test_a_secret_is_in_no_file_history_or_log_after_every_kind_of_use(
    flows, tmp_path, caplog, capfd, monkeypatch
):
    monkeypatch.setenv("CALLBOARD_ALLOW_SHELL", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    caplog.set_level(logging.DEBUG)
    parrot, data, shown = Parrot(), tmp_path / "data", []
    async with AsyncExitStack() as stack:
        http_port, smtp_port, postgres_port = await parrot.start(stack)
        board = await stack.enter_async_context(callboard.serve(chatter, data=data))
        await board.secrets.put("TOKEN", VALUE)
        await board.secrets.put("global/TOKEN", VALUE)
        await board.secrets.put("DB", f"postgresql://app:{quote(VALUE, safe='')}@127.0.0.1:{postgres_port}/shop")
        await board.secrets.put("FILE", f"sqlite:///{tmp_path}/shop.db")
        get = flows.task("builtin.secret.get", None, "sealed", secret_name="TOKEN")
        working, failing = uses(flows.task, http_port, smtp_port)

        shown.append(await flows.run(board, get, *working))
        for task in failing:
            try:
                await flows.run(board, get, task)
            except callboard.WorkflowError as error:
                shown.append((error.error_type, error.error_message, error.error_detail))
        for summary in await board.list():
            run = board.run(summary.id)
            shown.append(([item async for item in run.history()], await run.status()))
        states = sorted(summary.state for summary in await board.list())

    assert states == ["completed"] + ["failed"] * len(failing)
    assert parrot.heard == {
        *("/name", "/envelope", "/socket", "/v1/chat/completions", "smtp", "postgres"),
        *("/bad", "/bad-socket", "/bad-list", "/bad-call", "/bad/chat/completions"),
    }
    places = {str(path): path.read_bytes() for path in data.rglob("*") if path.is_file()}
    assert any(MARK.encode() in content for content in places.values())  # So the files can be searched this way.
    assert "using ***" in caplog.text
    places |= {
        "shown": repr(shown).encode(),
        "log": caplog.text.encode(),
        "printed": "".join(capfd.readouterr()).encode(),
    }
    traces = [b"hunter", *(base64.b64encode(VALUE.encode()[start:])[:12] for start in range(3))]
    assert [place for place, content in places.items() if any(trace in content for trace in traces)] == []


async def test_a_secret_that_an_activity_has_kept_is_masked_in_later_attempts_of_any_activity(flows):
    kept = {}

    @activity
    def connect() -> None:
        kept.update(key=activity.secret("KEY"), pin=activity.secret("PIN"))

    @activity
    def describe() -> dict[str, str]:
        return {"mime": base64.encodebytes(kept["key"].encode()).decode(), "same by chance": kept["pin"]}

    @activity
    def fetch() -> None:
        raise callboard.WorkflowError(f"GET /v1?key={kept['key']}&pin={kept['pin']}", error_detail=kept)

    async with callboard.memory(connect, describe, fetch) as board:
        await board.secrets.put("KEY", "kept-" + "Qm9x" * 20)
        await board.secrets.put("PIN", "p9q7")
        await flows.run(board, flows.task("connect"))

        assert await flows.run(board, flows.task("describe")) == [{"mime": "***\n", "same by chance": "p9q7"}]
        with pytest.raises(callboard.WorkflowError) as raised:
            await flows.run(board, flows.task("fetch", {"retry_policy": {"max_attempts": 1}}))

    assert raised.value.error_message == "GET /v1?key=***&pin=***"
    assert raised.value.error_detail == {"key": "***", "pin": "***"}
