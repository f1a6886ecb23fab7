"""One headless Chromium for each file. Each test has a node in memory, which takes only milliseconds to start."""

import asyncio
import shlex
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright
from support.browsing import program, tab

_OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
# For each new window, Chromium would render pages of its own for the address bar, which costs more than most tests do.
# It heeds only one --disable-features, so this script adds to Playwright's.
_WITHOUT_ADDRESS_BAR = """#!/bin/sh
unused=WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,SpareRendererForSitePerProcess
for argument; do
    case $argument in --disable-features=*) argument=$argument,$unused ;; esac
    shift
    set -- "$@" "$argument"
done
"""


@pytest.fixture(scope="module")
def runner():
    """The browser outlives a test, so its event loop must too."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield runner


@pytest.fixture(scope="module")
def playwright(runner):
    started = runner.run(async_playwright().start())
    yield started
    runner.run(started.stop())


@pytest.fixture(scope="module")
def chromium(runner, playwright, tmp_path_factory):
    path = tmp_path_factory.mktemp("chromium") / "chromium"
    path.write_text(_WITHOUT_ADDRESS_BAR + f'exec {shlex.quote(program("chromium", "chromium-browser"))} "$@"\n')
    path.chmod(0o755)
    browser = runner.run(playwright.chromium.launch(executable_path=path, args=["--disable-gpu", *_OFFLINE]))
    yield browser
    runner.run(browser.close())


@pytest.fixture
def dashboard(site, chromium):
    """`async with dashboard(*files) as (board, page)`: a tab that is signed in, and whose clock a test can move."""

    @asynccontextmanager
    async def dashboard(*files, **options):
        async with site(*files) as (board, served), tab(chromium, served.url, **options) as page:
            await page.clock.install()
            await page.context.request.get(served.link, max_redirects=0)
            yield board, page

    return dashboard
