import asyncio

import pytest
from aiohttp import web
from support.counterparts import free_port

import callboard

HEADER = "header: {schema_version: 2.0.0, workflow_name: feed}\n"


def speaking(script, **options):
    async def handler(request):
        socket = web.WebSocketResponse(**options)
        await socket.prepare(request)
        await script(socket, request)
        await socket.close()
        return socket

    return handler


@pytest.fixture
def subscribe(caller, site):
    return lambda script, **options: caller("websocket.subscribe", url=f"ws://{site(speaking(script, **options))}/")


@pytest.fixture
def workflow(started, tmp_path):
    def workflow(body):
        (tmp_path / "feed.yaml").write_text(HEADER + body)
        return started(callboard.memory(tmp_path / "feed.yaml"))

    return workflow


@pytest.mark.parametrize(
    ("parse_json", "relayed"),
    [(True, ["hello", {"to": 1}, [2], b"\xff"]), (False, ["hello", '{"to": 1}', "[2]", b"\xff"])],
)
def test_frames_are_relayed_until_the_server_closes(subscribe, context, parse_json, relayed):
    async def echo(socket, request):
        for _ in range(2):
            await socket.send_str(await socket.receive_str())
        await socket.send_bytes(b"[2]")
        await socket.send_bytes(b"\xff")

    assert subscribe(echo)(init_messages=["hello", {"to": 1}], parse_json=parse_json) == {"stopped": True}
    assert context.relayed == relayed


def test_headers_and_subprotocols_are_sent_and_a_secret_is_masked_in_frames(subscribe, context, secret):
    async def tell(socket, request):
        await socket.send_json([socket.ws_protocol, request.headers["X-Key"], request.headers["X-Key"][:2]])

    secret("KEY", "k-90ab17ce")
    subscribe(tell, protocols=["v2"])(subprotocols=["v1", "v2"], secret_headers={"X-Key": "KEY"})

    assert context.relayed == [["v2", "***", "k-"]]


def test_a_broken_connection_fails_the_activity_after_the_frames_that_came(subscribe, context):
    async def vanish(socket, request):
        await socket.send_str("last")
        request.transport.close()

    async def complain(socket, request):
        await socket.close(code=1011, message=b"overloaded")

    assert subscribe(vanish).failure().kind == ("ConnectionError", "retried")
    assert context.relayed == ["last"]
    assert "1011 overloaded" in str(subscribe(complain).failure())


def test_a_connection_that_does_not_open_fails_the_activity(caller, site, tls):
    paths = []

    async def answer(request):
        paths.append(request.path)
        return web.Response(status=int(request.path[1:]), headers={"Location": "/200"})

    failure, host = caller("websocket.subscribe").failure, site(answer)

    assert "403" in str(failure(url=f"ws://{host}/403"))
    assert "redirect" in str(failure(url=f"ws://{host}/302"))
    assert "certificate" in str(failure(url=f"wss://{site(answer, tls)}/200"))
    assert failure(url=f"ws://127.0.0.1:{free_port()}").kind == ("ConnectionError", "retried")
    assert failure(url=f"ftp://{host}").kind == ("ValueError", "permanent")
    assert paths == ["/403", "/302"]


def test_a_run_gets_every_frame_in_order_and_then_the_activitys_end(runner, site, workflow):
    async def count(socket, request):
        for number in range(4500):
            await socket.send_json(number)

    board = workflow("""
input: {url: null}
output: '{{ got }}'
main:
  tasks:
    - activity:
        type: websocket.subscribe
        input: {url: '{{ url }}', relay_topic: feed, relay_event_type: tick}
        options: {async_mode: true, async_event_topic: feed}
    - loop:
        in: '{{ range(4501) }}'
        do:
          wait_for: {event: {topic: feed}}
          output: {data: '{{ [_["data"], _["event_type"], _["source"]] }}'}
      output: {as: got}
""")

    *ticks, end = runner.run(board.execute("feed", {"url": f"ws://{site(speaking(count))}"}, id="reader"))

    assert ticks == [[number, "tick", "reader"] for number in range(4500)]
    assert end[0] == {"stopped": True}


def test_a_refused_frame_fails_a_relay_whose_stream_is_quiet_and_closes_it(runner, site, workflow):
    closed = asyncio.Event()

    async def one_frame(socket, request):
        try:
            await socket.send_str("anyone?")
            await socket.receive()
        finally:
            closed.set()

    board = workflow("""
input: {url: null}
main:
  activity: {type: websocket.subscribe, input: {url: '{{ url }}', target_workflow_id: absent}}
""")

    with pytest.raises(callboard.WorkflowError, match="there is no run 'absent'") as caught:
        runner.run(board.execute("feed", {"url": f"ws://{site(speaking(one_frame))}"}))

    assert caught.value.error_type == "EventDeliveryError"
    runner.run(closed.wait())
