"""What the tests of the dashboard do in a browser."""

import json
import os
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


def program(*names):
    """The path of the first of these that is installed. Debian keeps servers off a user's PATH."""
    path = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


@asynccontextmanager
async def tab(browser, url, **options):
    """It fails if a script fails, if the content policy stops anything, or if anything is fetched from elsewhere."""
    context, faults = await browser.new_context(base_url=f"{url}/ui/", **options), []
    try:
        page = await context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.confirmations = []

        async def answer(dialog):
            (page.confirmations if dialog.type == "confirm" else faults).append(dialog.message)
            await dialog.accept()

        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((url, "data:")) or faults.append(request.url))
        page.on("dialog", answer)
        yield page
    finally:
        await context.close()
    assert faults == []


async def next_update(page):
    """Spares a test the wait until the page fetches itself again."""
    await page.clock.fast_forward(2000)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def card(page, text):
    return page.locator("section.card", has_text=text)


async def middle_of(locator):
    box = await locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def steps(name, *actions):
    return json.dumps({"name": name, "definition": {"actions": [{"type": t, "properties": p} for t, p in actions]}})


BUY = steps("buy", ("PbotApproval", {"comment": "Buy {{input.thing}}?", "request_payload": "@input"}))
DOOR = """
input: {label: front}
main:
  state_machine:
    initial_state: shut
    states: [{name: shut}, {name: ajar}, {name: gone, is_terminal: true}]
    transitions:
      - {from_state: shut, to_state: ajar, trigger: {event_type: push}}
      - {from_state: ajar, to_state: gone, trigger: {event_type: kick}}
"""
WAITER = "main: {task_name: linger, wait_for: {event: {event_type: go}}}"
