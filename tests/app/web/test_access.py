"""Who gets in, and how much they may send."""

import asyncio
import gzip
import os
import pty
import re
import shutil
import socket
import stat
import time

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import async_playwright
from yarl import URL

from callboard.spec.errors import Refused
from callboard.spec.limits import DOCUMENT_SIZE, VALUE_SIZE
from callboard.web import credentials
from callboard.web.address import HttpAddress, parse_http_address
from callboard.web.api import ROUTES

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NO_TOKEN = {"Authorization": None}


async def exchange(api, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(api.url).port)
    writer.write(request.encode())
    status_line = await reader.readline()
    writer.close()
    return int(status_line.split()[1])


async def test_every_route_but_health_needs_the_token(api):
    lines = [f"{route.method} {re.sub(r'{.*?}', 'x', route.path)}" for route in ROUTES]

    let_in = [
        line for line in [*lines, "GET /ui/", "GET /nowhere"] if (await api.raw(line, headers=NO_TOKEN)).status != 401
    ]

    assert let_in == ["POST /hooks/x", "GET /health", "GET /health/ready"]
    assert await api("GET /health/ready", headers=NO_TOKEN) == {"status": "ready"}


@pytest.mark.parametrize(
    "header", ["Bearer", "Bearer wrong", "Bearer {token}x", "Basic {token}", "{token}", "Bearer é"]
)
async def test_a_wrong_token_is_refused(api, header):
    response = await api.raw("GET /workflows", headers={"Authorization": header.format(token=api.token)})

    assert (response.status, response.headers["WWW-Authenticate"]) == (401, 'Bearer realm="callboard"')


async def test_the_link_signs_a_browser_in_and_neither_it_nor_the_cookie_holds_the_token(api):
    response = await api.session.get(api.link, allow_redirects=False)

    assert (response.status, response.headers["Location"]) == (303, "/ui/")
    assert "HttpOnly" in response.headers["Set-Cookie"]
    assert api.token not in api.link + response.headers["Set-Cookie"]
    assert await api("GET /workflows", headers=NO_TOKEN) == []


async def test_a_link_and_a_cookie_expire(api, monkeypatch):
    await api.session.get(api.link)
    later = time.time() + credentials.COOKIE_SEC + 5
    monkeypatch.setattr(credentials, "time", type("Later", (), {"time": lambda: later}))

    assert (await api.session.get(api.link)).status == 401
    assert (await api.raw("GET /workflows", headers=NO_TOKEN)).status == 401


async def test_a_browser_without_a_cookie_gets_a_form_that_takes_the_token(api):
    page = await api.raw("GET /ui/", headers=NO_TOKEN | {"Accept": "text/html"})
    assert (page.status, 'action="/sign-in"' in await page.text()) == (401, True)

    for token, status in (("wrong", 401), (api.token, 303)):
        options = {"headers": NO_TOKEN | {"Origin": api.url}, "data": {"token": token}, "allow_redirects": False}
        assert (await api.raw("POST /sign-in", **options)).status == status
    assert await api("GET /workflows", headers=NO_TOKEN) == []


@pytest.mark.parametrize(
    ("line", "headers", "status"),
    [
        ("POST /events/a/b", {"Sec-Fetch-Site": "same-origin"}, 202),
        ("POST /events/a/b", {"Origin": "{url}"}, 202),
        ("POST /events/a/b", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}, 403),
        ("POST /events/a/b", {"Sec-Fetch-Site": "cross-site", "Origin": "{url}"}, 403),
        ("POST /events/a/b", {"Origin": "http://127.0.0.1:1"}, 403),
        ("POST /events/a/b", {"Origin": "null"}, 403),
        ("POST /events/a/b", {}, 403),
        ("GET /workflows", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"}, 403),
        ("GET /workflows", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("POST /events/a/b", {"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"}, 401),
    ],
)
async def test_a_signed_in_browser_acts_only_from_our_own_pages(api, line, headers, status):
    await api.session.get(api.link)

    response = await api.raw(
        line, headers=NO_TOKEN | {name: text.format(url=api.url) for name, text in headers.items()}
    )

    assert response.status == status
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("path", "limit"), [("/events/a/b", VALUE_SIZE), ("/workflows", DOCUMENT_SIZE), ("/documents", VALUE_SIZE)]
)
async def test_a_body_stated_to_be_too_large_is_refused_before_it_is_sent(api, path, limit):
    headers = f"Host: x\r\nAuthorization: Bearer {api.token}\r\nContent-Type: multipart/form-data; boundary=b\r\n"

    assert await exchange(api, f"POST {path} HTTP/1.1\r\n{headers}Content-Length: {limit.value + 1}\r\n\r\n") == 413


async def test_a_body_that_unpacks_to_too_much_is_refused(api):
    packed = gzip.compress(b" " * (DOCUMENT_SIZE.value + 1))

    refusal = await api("POST /workflows", packed, 413, headers={"Content-Encoding": "gzip"})

    assert DOCUMENT_SIZE.setting in refusal["error"]


@pytest.mark.parametrize("depth", [101, 100_000])
@pytest.mark.parametrize(
    ("line", "template"),
    [
        ("POST /workflows/w/execute", '{"input": {"x": %s}}'),
        ("POST /events/a/b", "%s"),
        ("POST /custom-tables/t/rows", '{"x": %s}'),
        ("POST /webhooks", '{"event": "agent_paused", "url": "http://127.0.0.1:1", "auto_payload": {"x": %s}}'),
        ("POST /workflows", '{"name": "deep", "definition": {"actions": %s}}'),
    ],
)
async def test_a_body_nested_too_deeply_is_refused(api, line, template, depth):
    await api.wfspec("w", "main: {set: [{x: 1}]}")
    await api("POST /custom-tables", {"name": "t", "fields": [{"name": "x", "type": "json"}]}, 201)

    refusal = await api(line, template % ("[" * depth + "]" * depth), 400)

    assert "CALLBOARD_MAX_NESTING" in refusal["error"]


async def test_serve_keeps_its_token_private_and_out_of_all_that_it_prints(cli, served):
    api = await served(CALLBOARD_LOG_LEVEL="debug")
    await api("GET /workflows")
    await api.session.get(f"{api.url}/?token={api.token}")
    assert await exchange(api, f"GET /workflows HTTP/1.1\r\nAuthorization: Bearer {api.token}\x01\r\n\r\n") == 400

    assert stat.S_IMODE((cli.folder / "data" / "http.token").stat().st_mode) == 0o600
    assert cli("token", "--data", "data").out == api.token + "\n"
    fresh_link = cli("token", "--data", "data", "--link").out.strip()
    assert (await api.session.get(fresh_link, allow_redirects=False)).status == 303
    api.command.process.terminate()
    assert api.command.code == 0
    assert api.token not in api.command.out + api.command.err
    assert "?token=" not in api.command.out + api.command.err
    assert "`callboard token --link --data data`" in api.command.out


async def test_on_a_terminal_serve_prints_a_link_that_signs_in(cli, stack):
    ours, theirs = pty.openpty()
    cli.start("serve", "--data", "data", "--nats-port", 0, "--http", "0", stdout=theirs)
    os.close(theirs)

    with os.fdopen(ours) as terminal:
        link = terminal.readline().split("sign in with ")[1].strip()
        async with aiohttp.ClientSession() as browser:
            assert (await browser.get(link, allow_redirects=False)).status == 303


async def test_the_token_can_be_given_in_the_environment(cli, served):
    api = await served(CALLBOARD_HTTP_TOKEN="chosen-by-the-operator")

    assert await api("GET /workflows") == []
    assert not (cli.folder / "data" / "http.token").exists()


def test_a_port_that_was_asked_for_and_is_taken_is_refused(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("serve", "--nats-port", 0, "--http", f"127.0.0.1:{taken.getsockname()[1]}")

    assert "Address already in use; change --http" in done.refusal


def test_an_address_is_loopback_unless_it_names_a_host():
    assert parse_http_address(None) == HttpAddress("127.0.0.1", 8470, may_move=True)
    assert parse_http_address(":80") == parse_http_address("80") == HttpAddress("127.0.0.1", 80)
    assert parse_http_address("[::1]:80").url_at(80) == "http://[::1]:80"
    assert parse_http_address("off") is None
    for text in ("localhost", "http://localhost:80", "localhost:65536"):
        with pytest.raises(Refused, match="HOST:PORT"):
            parse_http_address(text)


@pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")
async def test_in_a_real_browser_a_page_on_another_port_cannot_act_though_its_requests_carry_the_cookie(api, receiver):
    await api.wfspec("w", "main: {set: []}")
    target = f"{api.url}/workflows/w/execute"
    receiver.script = [web.Response(text=f'<form method="post" action="{target}"><button>', content_type="text/html")]
    post = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).then(() => 0, () => 0)"

    async with async_playwright() as playwright:
        offline = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=offline)
        page = await browser.new_page()
        await page.goto(api.link)
        await page.evaluate(post, target)
        await page.goto(receiver.url)
        await page.evaluate(post, target)
        async with page.expect_response(target) as submitted:
            await page.click("button")
        assert (await submitted.value).status == 403
        await browser.close()

    assert len(await api("GET /runs")) == 1
