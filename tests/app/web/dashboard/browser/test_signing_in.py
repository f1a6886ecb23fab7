"""Signing in, on a node and through a proxy."""

import re
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from playwright.async_api import expect
from support.browsing import BUY, WAITER, button, card, program, tab
from support.counterparts import certificate, free_port
from support.waiting import wait_until

import callboard
from callboard.web.credentials import token_of

MANUAL = Path(__file__).parents[5] / "docs" / "reference/http.md"
TOKEN = "the-same-on-both"


async def sign_in(page, token):
    await page.get_by_label("Token").fill(token)
    await button(page, "Sign in").click()


async def test_signing_in_leads_to_the_page_that_was_asked_for_also_after_a_wrong_token(cli, site, chromium):
    async with site(cli.workflow(WAITER)) as (board, served), tab(chromium, served.url) as page:
        await board.start("flow", id="a&b")
        await page.goto("run?id=a%26b")

        await sign_in(page, "wrong")
        await expect(page.get_by_role("alert")).to_be_visible()
        await sign_in(page, token_of(cli.folder))

        await expect(page.locator("h1 .id")).to_have_text("a&b")


@pytest.mark.parametrize("address", ["//127.0.0.1/ui/", "/runs", "/ui/\r\nX: y"])
async def test_signing_in_leads_only_to_the_dashboard(cli, site, chromium, address):
    async with site() as (_, served), tab(chromium, served.url) as page:
        form = {"token": token_of(cli.folder), "next": address}

        response = await page.request.post("/sign-in", form=form, headers={"Origin": served.url}, max_redirects=0)

        assert response.headers["location"] == "/ui/"


@contextmanager
def nginx(folder, nodes):
    """With the manual's settings. Gives its URL."""
    [settings] = re.findall(r"^```nginx\n(.*?)^```", MANUAL.read_text(), re.MULTILINE | re.DOTALL)
    port, (cert, key) = free_port(), certificate(folder)
    for written, own in zip(
        ("10.0.0.1:8470", "10.0.0.2:8470", "443 ssl", "/etc/ssl/callboard.crt", "/etc/ssl/callboard.key"),
        (*nodes, f"127.0.0.1:{port} ssl", cert, key),
        strict=True,
    ):
        assert written in settings
        settings = settings.replace(written, str(own))
    temporary = "".join(f"{use}_temp_path {folder};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    logging = f"log_format node $upstream_addr; access_log {folder}/asked node;"
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ {temporary} {logging} {settings} }}"
    )

    def listens():
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True
        return server.poll() is not None

    with subprocess.Popen([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]) as server:
        try:
            wait_until(listens)
            yield f"https://127.0.0.1:{port}"
        finally:
            server.kill()


async def test_behind_nginx_with_tls_two_nodes_share_a_sign_in_and_refuse_a_late_answer(
    cli, server_with, chromium, tmp_path_factory
):
    url, folder = f"nats://{server_with('')}", tmp_path_factory.mktemp("nginx")
    serving = "serve", cli.write("buy.json", BUY), "--nats", url, "--http", "0"
    commands = [cli.start(*serving, CALLBOARD_HTTP_TOKEN=TOKEN).ready() for _ in range(2)]
    nodes = [re.search(r"API on http://([^;]+);", command.out)[1] for command in commands]
    async with callboard.connect(url) as board:
        run = await board.start("buy", {"thing": "rope"})
        await board.listing.catch_up()
        with nginx(folder, nodes) as proxy:
            async with tab(chromium, proxy, ignore_https_errors=True) as page:
                await page.goto("inbox")
                await sign_in(page, TOKEN)
                await card(page, "Buy rope?").get_by_label("Comment").fill("too dear")
                assert [cookie["secure"] for cookie in await page.context.cookies()] == [True]

                colleague = await page.context.new_page()
                await colleague.goto("inbox")
                await button(colleague, "Approve").click()
                await run.result(timeout=60)
                await button(page, "Reject").click()

                await expect(page.get_by_role("alert")).to_contain_text("admin approved that")
    assert set(nodes) <= set((folder / "asked").read_text().split())
