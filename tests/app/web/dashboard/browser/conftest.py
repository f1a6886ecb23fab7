"""One headless Chromium for each file. Each test has a node in memory, which takes only milliseconds to start."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright
from support.browsing import program, tab

_OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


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
def chromium(runner, playwright):
    path = program("chromium", "chromium-browser")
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
