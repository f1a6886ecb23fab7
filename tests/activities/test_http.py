import asyncio
import gzip
import socket
from datetime import date
from decimal import Decimal

import pytest
from aiohttp import web
from msgspec import Struct, structs
from support.counterparts import web_server

import callboard
from callboard.activities.catalog import builtin_activities
from callboard.activities.common import addresses
from callboard.activities.http import client as http_client
from callboard.spec.errors import PermanentError, WorkflowError

execute = builtin_activities()["http.request"].execute


class Seen(Struct):
    method: str
    target: str
    headers: dict
    body: bytes
    connection: object


class Server:
    """Records each request and gives the next of its replies: a response, or a handler. After those it says "ok"."""

    def __init__(self, replies):
        self.replies = list(replies)
        self.seen = []

    async def start(self, context, tls):
        self.host = await context.enter_async_context(web_server(self.handle, tls))
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        return self

    async def handle(self, request):
        body = await request.read()
        self.seen.append(Seen(request.method, request.raw_path, request.headers, body, request.transport))
        reply = self.replies.pop(0) if self.replies else web.Response(text="ok")
        return reply if isinstance(reply, web.Response) else await reply(request)


def redirect(status, location):
    return web.Response(status=status, headers={"Location": location})


def raw(sent):
    async def reply(request):
        request.transport.write(sent)
        request.transport.close()
        return web.Response()

    return reply


@pytest.fixture
def serve(runner, context):
    return lambda *replies, tls=None: runner.run(Server(replies).start(context, tls))


@pytest.fixture
def call(runner, context):
    return lambda url, method="GET", **fields: runner.run(execute({"method": method, "url": url, **fields}, context))


@pytest.fixture
def failure(call):
    def failing_call(*args, **fields):
        with pytest.raises(WorkflowError) as caught:
            call(*args, **fields)
        return caught.value

    return failing_call


def kind(error):
    return error.error_type, "permanent" if isinstance(error, PermanentError) else "retried"


def test_the_result_has_the_status_lower_case_headers_and_text(serve, call):
    server = serve(web.Response(status=201, text="grüß", headers=[("X-Tag", "a"), ("x-tag", "b")]))

    result = call(server.url, "put")

    assert result.pop("headers")["x-tag"] == "a, b"
    assert result == {"status_code": 201, "is_success": True, "text": "grüß"}
    assert server.seen[0].method == "PUT"


@pytest.mark.parametrize(("charset", "text"), [("latin-1", "é"), ("utf-8", "\ufffd"), ("made-up", "\ufffd")])
def test_text_is_decoded_by_its_declared_charset(serve, call, charset, text):
    server = serve(web.Response(body=b"\xe9", headers={"Content-Type": f"text/plain; charset={charset}"}))

    assert call(server.url)["text"] == text


def test_a_url_keeps_its_escapes_and_gains_those_it_lacks(serve, call):
    server = serve()

    call(f"{server.url}/a%2Fb/é?sig=x%2Fy%3D&q=two words#part")

    assert server.seen[0].target == "/a%2Fb/%C3%A9?sig=x%2Fy%3D&q=two%20words"


@pytest.mark.parametrize(
    ("fields", "content_type", "body"),
    [
        ({"json_data": {"on": date(2031, 5, 4), 1: (Decimal("2.5"),)}}, "json", b'{"on":"2031-05-04","1":["2.5"]}'),
        ({"json_data": False}, "json", b"false"),
        ({"json_data": {}, "headers": {"content-type": "application/merge-patch+json"}}, "merge-patch", b"{}"),
        ({"data": {"a": "x y&", "b": [1, True], "c": None}}, "urlencoded", b"a=x+y%26&b=1&b=true&c="),
        ({"data": "a=1"}, "urlencoded", b"a=1"),
        ({"content": "é", "json_data": None, "output_json": None}, "text/plain", b"\xc3\xa9"),
        ({"content": b"\0\xff", "headers": {"Content-Length": 1}}, "octet-stream", b"\0\xff"),
    ],
)
def test_a_body_is_sent_as_json_a_form_or_as_it_is(serve, call, fields, content_type, body):
    server = serve()

    call(server.url, "POST", **fields)

    assert server.seen[0].body == body
    assert content_type in server.seen[0].headers["Content-Type"]


def test_header_values_become_text_and_null_ones_are_left_out(serve, call):
    server = serve()

    call(server.url, headers={"X-Count": 3, "X-Dry": True, "X-None": None})

    assert [server.seen[0].headers.get(name) for name in ("X-Count", "X-Dry", "X-None")] == ["3", "true", None]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"method": None}, "'method' is required"),
        ({"method": "GET /x"}, "'method'"),
        ({"url": 7}, "$.url"),
        ({"url": "/only/a/path?hush"}, "'url'"),
        ({"url": "ftp://me:hush@127.0.0.1/"}, "'url'"),
        ({"url": "http://me:hush/@127.0.0.1/"}, "'url'"),
        ({"url": "http://[hush/"}, "'url'"),
        ({"output_json": "yes"}, "$.output_json"),
        ({"header": {}}, "did you mean 'headers'"),
        ({"params": None}, "unknown field 'params'"),
        ({"json_data": 1, "content": ""}, "'json_data' and 'content'"),
        ({"content": {"a": 1}}, "'content'"),
        ({"data": {"a": {"b": 1}}}, "'a' in 'data'"),
        ({"headers": {"X-Key": "hush\r\nX-More: 1"}}, "'X-Key' in 'headers'"),
        ({"headers": {"X-Key": "hush\n"}}, "line break"),
        ({"headers": {"X\nKey": "hush"}}, "'headers'"),
        ({"headers": {"X-Key": ["hush"]}}, "'X-Key' in 'headers'"),
        ({"proxy": "socks5://me:hush@127.0.0.1"}, "'proxy'"),
    ],
)
def test_bad_input_names_its_field_and_sends_nothing(serve, failure, fields, named):
    server = serve()

    error = failure(**{"url": server.url} | fields)

    assert kind(error) == ("ValueError", "permanent")
    assert named in str(error)
    assert "hush" not in str(error)
    assert server.seen == []


@pytest.mark.parametrize(
    ("status", "body", "parsed"),
    [(200, '{"a": [1]}', {"a": [1]}), (200, "", None), (404, "[1]", [1]), (502, "<", None)],
)
def test_output_json_gives_json_in_place_of_text(serve, call, status, body, parsed):
    result = call(serve(web.Response(status=status, text=body)).url, output_json=True)

    del result["headers"]
    assert result == {"status_code": status, "is_success": status == 200, "json": parsed}


@pytest.mark.parametrize("body", [b"<html>", b"\xff", b"[" * 100_000], ids=["markup", "binary", "deep"])
def test_a_success_that_is_not_json_fails_under_output_json(serve, failure, body):
    assert kind(failure(serve(web.Response(body=body)).url, output_json=True)) == ("ValueError", "retried")


def test_raise_for_status_fails_from_400_up_and_hides_the_login_and_query(serve, call, failure):
    server = serve(redirect(302, "/elsewhere"), web.Response(status=403))

    assert call(server.url, raise_for_status=True)["status_code"] == 302
    error = failure(f"http://me:hush@{server.host}/box?key=hush", raise_for_status=True)

    assert kind(error) == ("HTTPStatusError", "retried")
    assert str(error) == f"GET {server.url}/box was answered with 403 Forbidden"
    assert error.error_detail == {"status_code": 403}


def test_a_port_that_nobody_listens_on_is_a_connection_error(failure):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        error = failure(f"http://me:hush@127.0.0.1:{held.getsockname()[1]}/?key=hush")

    assert kind(error) == ("ConnectionError", "retried")
    assert "hush" not in str(error)


@pytest.mark.parametrize("method", ["GET", "PUT", "POST"])
@pytest.mark.parametrize("sent", [b"", b"GET /?key=hush\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"])
def test_a_kept_connection_that_breaks_fails_the_attempt_and_is_not_tried_again(serve, call, failure, method, sent):
    server = serve(web.Response(), raw(sent))
    call(server.url)

    error = failure(f"{server.url}/?key=hush", method)

    assert kind(error) == ("ConnectionError", "retried")
    assert "hush" not in str(error)
    assert len(server.seen) == 2


def test_calls_share_no_cookies(serve, call):
    server = serve(web.Response(headers={"Set-Cookie": "visit=1"}))
    by_name = server.url.replace("127.0.0.1", "localhost")  # A cookie jar would ignore a bare address anyway.

    call(by_name)
    call(by_name)

    assert "Cookie" not in server.seen[1].headers


def test_calls_share_connections(serve, call):
    server = serve()

    for _ in range(10):
        call(server.url)

    assert len({seen.connection for seen in server.seen}) < 10


def test_a_wide_fan_out_is_in_flight_all_at_once(serve, runner, context):
    width = 250  # Both ends must fit in the usual limit of 1,024 open files.
    everyone = asyncio.Barrier(width)

    async def wait_for_the_others(request):
        await everyone.wait()
        return web.Response(text="together")

    async def fan_out(url):
        return await asyncio.gather(*(execute({"method": "GET", "url": url}, context) for _ in range(width)))

    results = runner.run(fan_out(serve(*[wait_for_the_others] * width).url))

    assert [result["text"] for result in results] == ["together"] * width


def test_cancelling_a_call_closes_its_connection(serve, runner, context):
    arrived, dropped = asyncio.Event(), asyncio.Event()

    async def never_answer(request):
        arrived.set()
        try:
            await asyncio.Future()
        finally:
            dropped.set()

    async def cancel_midway(url):
        attempt = asyncio.create_task(execute({"method": "GET", "url": url}, context))
        await arrived.wait()
        attempt.cancel()
        await dropped.wait()
        return attempt

    assert runner.run(cancel_midway(serve(never_answer).url)).cancelled()


def test_a_response_over_the_value_limit_is_refused_without_being_read_whole(serve, call, failure, monkeypatch):
    monkeypatch.setattr(http_client, "VALUE_SIZE", structs.replace(http_client.VALUE_SIZE, value=5000))

    async def never_end(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"x" * 5001)
        await asyncio.Future()

    small_until_unpacked = web.Response(body=gzip.compress(b"x" * 1_000_000), headers={"Content-Encoding": "gzip"})
    server = serve(never_end, small_until_unpacked, web.Response(body=b"x" * 5000))

    for error in failure(f"{server.url}/?key=hush"), failure(server.url, output_json=True):
        assert kind(error) == ("ValueError", "permanent")
        assert "CALLBOARD_MAX_VALUE_BYTES" in str(error)
        assert "hush" not in str(error)
    assert len(call(server.url)["text"]) == 5000


@pytest.mark.parametrize(
    ("status", "method", "then"),
    [(301, "POST", "GET"), (302, "PUT", "PUT"), (303, "PUT", "GET"), (307, "POST", "POST"), (308, "PATCH", "PATCH")],
)
def test_a_redirect_keeps_or_drops_the_method_and_body_by_its_status(serve, call, status, method, then):
    server = serve(redirect(status, "../next?page=2"))

    assert call(f"{server.url}/a/b/c", method, json_data=[1], follow_redirects=True)["text"] == "ok"

    last = server.seen[1]
    assert (last.method, last.target) == (then, "/a/next?page=2")
    assert (last.body, last.headers.get("Content-Type")) == (
        (b"", None) if then == "GET" else (b"[1]", "application/json")
    )


def test_credentials_and_custom_headers_stop_at_the_first_other_origin(serve, call):
    home = serve(redirect(307, "/moved"))
    away = serve(redirect(307, home.url))
    home.replies.append(redirect(307, away.url))

    call(f"http://me:p%40ss@{home.host}", headers={"X-Key": "k", "Cookie": "a=1"}, follow_redirects=True)

    sent = [[seen.headers.get(name) for name in ("Authorization", "X-Key", "Cookie")] for seen in home.seen + away.seen]
    assert sent == [["Basic bWU6cEBzcw==", "k", "a=1"]] * 2 + [[None] * 3] * 2


def test_a_redirect_that_loops_or_leaves_http_fails_for_good(serve, failure):
    looping = serve(*(redirect(302, "/") for _ in range(30)))
    leaving = serve(redirect(302, "mailto:nobody"))

    assert kind(failure(looping.url, follow_redirects=True)) == ("TooManyRedirects", "permanent")
    assert kind(failure(leaving.url, follow_redirects=True)) == ("ValueError", "permanent")


def test_the_address_guard_is_asked_about_each_hop_and_each_resolved_address(serve, call, monkeypatch):
    asked = []
    monkeypatch.setattr(addresses, "is_refused", asked.append)
    server = serve()
    server.replies.append(redirect(302, server.url.replace("127.0.0.1", "localhost")))

    call(server.url, follow_redirects=True)

    assert asked[:2] == ["127.0.0.1", "localhost"]
    assert "127.0.0.1" in asked[2:]


def test_a_stated_proxy_outranks_the_environment(serve, call, monkeypatch):
    target, stated, ambient = serve(), serve(), serve()
    monkeypatch.setenv("http_proxy", ambient.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    call(f"{target.url}/box", proxy=f"http://me:p%40ss@{stated.host}")

    assert [len(server.seen) for server in (target, stated, ambient)] == [0, 1, 0]
    assert stated.seen[0].headers["Proxy-Authorization"] == "Basic bWU6cEBzcw=="


def test_the_environments_proxy_is_chosen_anew_for_each_hop(serve, call, monkeypatch):
    far = serve()
    near, proxy = serve(redirect(302, far.url)), serve()
    monkeypatch.setenv("HTTP_PROXY", proxy.host)
    monkeypatch.setenv("no_proxy", near.host)

    call(near.url, follow_redirects=True)

    assert [len(server.seen) for server in (near, proxy, far)] == [1, 1, 0]


def test_a_proxy_that_turns_down_a_tunnel_is_a_connection_error(serve, failure):
    target, proxy = serve(), serve(web.Response(status=407))

    error = failure(f"https://{target.host}/?key=hush", proxy=f"http://me:hush@{proxy.host}")

    assert kind(error) == ("ConnectionError", "retried")
    assert str(error) == f"GET https://{target.host}/ failed: the proxy answered with 407"


def test_logins_in_netrc_are_not_sent(serve, call, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hush")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server = serve()

    call(server.url)

    assert "Authorization" not in server.seen[0].headers


def test_certificates_are_verified_unless_the_call_itself_skips_that(serve, call, failure, tls):
    server = serve(tls=tls)

    assert call(server.url, skip_cert_verify=True)["text"] == "ok"
    error = failure(server.url)

    assert kind(error) == ("ConnectionError", "retried")
    assert "certificate" in str(error)


def test_the_operators_proxy_is_used_but_for_the_hosts_on_its_bypass_list(serve, call, monkeypatch):
    near, far, proxy = serve(), serve(), serve()
    monkeypatch.setenv("CALLBOARD_HTTP_PROXY", proxy.url)
    monkeypatch.setenv("CALLBOARD_HTTP_PROXY_BYPASS", f"*.internal, {near.host}")
    monkeypatch.setenv("CALLBOARD_ALLOWED_HOSTS", f"{near.host},{far.host}")

    call(near.url)
    call(far.url)

    assert [len(server.seen) for server in (near, far, proxy)] == [1, 0, 1]


def test_a_secret_header_replaces_a_stated_one_is_masked_and_stays_at_its_origin(serve, caller, secret):
    secret("KEY", "k-81c2f0e7\n")
    far = serve(web.Response(text="not k-81c2f0e7"))
    near = serve(redirect(307, far.url))
    fetch = caller("http.request", method="GET", url=near.url, follow_redirects=True)

    result = fetch(headers={"x-key": "stated"}, secret_headers={"X-Key": "KEY"})

    assert near.seen[0].headers.getall("X-Key") == ["k-81c2f0e7"]
    assert "X-Key" not in far.seen[0].headers
    assert result["text"] == "not ***"
    assert fetch.failure(secret_headers={"X-Key": "OTHER"}).kind == ("SecretNotFoundError", "permanent")


def test_a_download_follows_redirects_and_keeps_its_bytes(runner, started, serve):
    server = serve(
        redirect(302, "/file"), web.Response(body=b"\xff\0", content_type="image/png"), web.Response(status=404)
    )
    client = started(http_client.open_client())

    assert runner.run(client.download(server.url)) == (b"\xff\0", "image/png")
    with pytest.raises(WorkflowError, match="404"):
        runner.run(client.download(server.url))


def test_an_envelope_becomes_the_bearer_token(runner, started, serve, secret, tmp_path):
    secret("KEY", "k-81c2f0e7")
    server = serve()
    (tmp_path / "call.yaml").write_text(f"""
        header: {{schema_version: 2.0.0, workflow_name: call}}
        main:
          tasks:
            - activity: {{type: builtin.secret.get, input: {{secret_name: KEY}}}}
              output: {{as: token}}
            - activity:
                type: http.request
                input:
                  method: GET
                  url: {server.url}
                  headers: {{authorization: stated}}
                  encrypted_auth_token: '{{{{ token }}}}'
    """)

    runner.run(started(callboard.memory(tmp_path / "call.yaml")).execute("call"))

    assert server.seen[0].headers.getall("Authorization") == ["Bearer k-81c2f0e7"]
