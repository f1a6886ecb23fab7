"""A form sends what it shows, and says what came of it."""

import pytest
from playwright.async_api import expect
from support.browsing import DOOR, WAITER, button

from callboard.client.calls import flush

PICKY = """
header:
  schema_version: 2.0.0
  workflow_name: picky
  metadata: {triggers: [{topic: jobs, workflow_id: '{{ event["data"]["id"] }}'}]}
main: {set: []}
"""
ORDER = """
from dataclasses import dataclass, field
import callboard

@dataclass
class Order:
    item: str
    count: int = 3
    wrap: bool = True
    sizes: list[int] = field(default_factory=lambda: [8])

@callboard.workflow
async def order(ctx, order: Order) -> Order:
    return order
"""


async def started_run(board, page):
    await button(page, "Start").click()
    await page.wait_for_url("**/run?*")
    [run] = await board.list()
    return board.run(run.id)


async def test_after_going_back_start_starts_the_workflow_that_is_shown(cli, dashboard):
    async with dashboard(cli.workflow(WAITER, "first"), cli.workflow(WAITER, "second")) as (board, page):
        await page.goto("start")
        await page.get_by_label("Workflow").select_option(label="second v1")
        await page.wait_for_url("**/start?digest=*")

        await page.go_back()

        await expect(page.locator("option:checked")).to_have_text("first v1")
        assert (await (await started_run(board, page)).status()).workflow == "first"


async def test_after_going_back_the_filter_of_runs_shows_what_the_list_is_filtered_by(cli, dashboard):
    async with dashboard(cli.workflow(WAITER, "first"), cli.workflow(WAITER, "second")) as (board, page):
        await board.start("first", id="Alpha")
        await board.start("second", id="Beta")
        await flush(board.session)
        await page.goto("runs")
        await page.get_by_label("Workflow").select_option("second")
        await expect(page.locator("a.id")).to_have_text(["Beta"])

        await page.go_back()

        await expect(page.locator("a.id")).to_have_count(2)
        await expect(page.get_by_label("Workflow")).to_have_value("")


async def test_the_search_for_an_id_does_not_mind_letter_case(cli, dashboard):
    async with dashboard(cli.workflow(WAITER)) as (board, page):
        for run_id in ("Alpha", "Beta"):
            await board.start("flow", id=run_id)
        await flush(board.session)
        await page.goto("runs")

        await page.get_by_label("Id contains").press_sequentially("aLPH\n")

        await expect(page.locator("a.id")).to_have_text(["Alpha"])


async def test_the_start_form_shows_pythons_defaults_and_leaves_them_as_they_are(cli, dashboard):
    async with dashboard(cli.write("orders.py", ORDER)) as (board, page):
        await page.goto("start")
        box = page.get_by_label("Input")
        text = await box.input_value()
        assert '"count": 3' in text

        await box.fill(text.replace("null", '"hat"'))

        run = await started_run(board, page)
        assert await run.result() == {"item": "hat", "count": 3, "wrap": True, "sizes": [8]}


async def test_number_keys_stay_numbers_in_defaults_that_are_edited_and_in_a_run_that_is_repeated(cli, dashboard):
    body = "input: {rates: {1: low, 2: high}, sizes: {8: small}}\noutput: '{{ [rates[1], rates[2], sizes[8]] }}'\n"
    async with dashboard(cli.workflow(body + "main: {set: []}")) as (board, page):
        await page.goto("start")
        box = page.get_by_label("Input")
        await box.fill((await box.input_value()).replace("high", "dear"))

        assert await (await started_run(board, page)).result() == ["low", "dear", "small"]

        await page.get_by_role("link", name="Run again").click()
        await page.get_by_label("Run id").fill("again")
        await button(page, "Start").click()
        await page.wait_for_url("**/run?id=again*")
        assert await board.run("again").result() == ["low", "dear", "small"]


@pytest.mark.parametrize("length", [3000, 30_000])
async def test_a_resend_that_fails_again_says_so_and_the_box_holds_the_whole_original(cli, dashboard, length):
    data = {"di": "mended", "text": "x" * length + "end"}
    async with dashboard(cli.write("picky.yaml", PICKY)) as (board, page):
        await board.emit("jobs", "job", data)
        await flush(board.session)
        await page.goto("dead-letters")
        await page.get_by_text("Resend with other data").click()
        if length > 20_000:
            await page.get_by_role("link", name="Edit it").click()
            await page.wait_for_url("**/dead-letter?*")
        box = page.get_by_label("Data, as JSON")
        whole = await box.input_value()
        assert 'xend"' in whole

        await box.fill('{"still": "wrong"}')
        await button(page, "Resend with this").click()
        await expect(page.get_by_role("alert")).to_contain_text("It was not delivered")
        assert [letter.event["data"] async for letter in board.dead_letters] == [data]

        await box.fill(whole.replace('"di"', '"id"'))
        await button(page, "Resend with this").click()
        await expect(page.locator(".notice")).to_contain_text("delivered.")
        assert (await board.run("mended").status()).state == "completed"


async def test_a_resend_that_nothing_takes_says_so(dashboard):
    async with dashboard() as (board, page):
        await board.emit("jobs", "job")
        await flush(board.session)
        await page.goto("dead-letters")

        await button(page, "Resend").click()

        await expect(page.get_by_role("alert")).to_contain_text("It was not delivered")


async def test_the_send_form_shows_no_type_that_it_would_not_send_and_says_what_became_of_the_event(cli, dashboard):
    async with dashboard(cli.workflow(DOOR)) as (board, page):
        await board.start("flow", id="d")
        await page.goto("run?id=d")
        assert await page.get_by_label("Type").evaluate("box => [box.placeholder, box.checkValidity()]") == ["", False]

        for event_type, topic, words in (
            ("pull", "default", "The run has dropped the event: no transition took it"),
            ("push", "other", "The run keeps it for later"),
            ("push", "default", "The run has taken the event"),
        ):
            await page.get_by_label("Type").fill(event_type)
            await page.get_by_label("Topic").fill(topic)
            await button(page, "Send").click()
            await expect(page.locator(".notice")).to_contain_text(words)


@pytest.mark.parametrize(
    ("overlap", "words", "count"),
    [
        ("skip", "No run has started: the run", "1 run from 4 fires"),
        ("buffer_all", "this one is queued", "1 run from 4 fires"),
        ("terminate_other", "The schedule has started this run", "4 runs in all"),
    ],
)
async def test_run_now_says_whether_a_run_started_and_skips_are_no_runs(cli, dashboard, overlap, words, count):
    async with dashboard(cli.workflow(WAITER)) as (board, page):
        await board.schedules.create("nightly", "flow", {"every_sec": 86400, "overlap": overlap, "paused": True})
        for _ in range(3):
            await board.schedules.fire("nightly")
        await page.goto("schedules")

        await button(page, "Run now").click()

        await expect(page.locator(".notice")).to_contain_text(words)
        await page.goto("schedules")
        await expect(page.locator("tbody")).to_contain_text(count)
