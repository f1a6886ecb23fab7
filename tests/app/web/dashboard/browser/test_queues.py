"""Runs that wait under a limit."""

from playwright.async_api import expect
from support.browsing import button

EXPORT = """
header:
  schema_version: 2.0.0
  workflow_name: export
  metadata: {limit: {running: 1}, on_cancel: release}
functions: {release: {main: {set: []}}}
main: {wait_for: {event: {event_type: go}}}
"""


async def test_a_start_that_has_to_wait_is_seen_in_its_queue_and_can_be_cancelled(cli, dashboard):
    async with dashboard(cli.write("export.yaml", EXPORT)) as (board, page):
        await board.start("export", id="first")
        await page.goto("start")
        for label, text in {"Run id": "second", "Labels": "team=north east", "Priority": "7"}.items():
            await page.get_by_label(label).fill(text)
        await button(page, "Start").click()

        await expect(page.locator("#state")).to_have_text("queued")
        await expect(page.locator(".alarm")).to_contain_text("Its priority is 7")
        await expect(page.locator(".labels")).to_contain_text("team=north east")
        await board.queues()
        await page.get_by_text("See the queues").click()
        await expect(page.locator("tbody tr")).to_contain_text("1 of 1 at once first")
        await page.locator("[data-label=Waiting] a").click()
        await page.get_by_role("link", name="second").click()
        await button(page, "Cancel").click()

        await expect(page.locator("#state")).to_have_text("cancelled")
        assert "on_cancel" not in page.confirmations[0]
