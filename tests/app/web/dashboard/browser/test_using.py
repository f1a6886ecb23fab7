"""The dashboard in headless Chromium, used as a person would."""

import json

from playwright.async_api import expect
from support.browsing import DOOR, button, next_update, steps

from callboard.client.calls import flush

MARKUP = "<img src=x onerror=\"document.title='x'\"><script>alert(1)</script>'&amp;</textarea></title>/../?#"
TILL = """
import pathlib, callboard

@callboard.activity
async def open_till(key: str) -> str:
    if not pathlib.Path(key).exists():
        raise callboard.PermanentError("the key is not on its hook")
    return "open"
"""


async def test_a_run_is_started_watched_without_a_reload_and_sent_an_event(cli, dashboard):
    async with dashboard(cli.workflow(DOOR, "door")) as (board, page):
        await page.goto("")
        await page.get_by_role("link", name="Start a run").click()
        await page.get_by_label("Run id").fill("door-1")
        await page.get_by_label("Input").fill('{"label": back}')
        await button(page, "Start").click()
        await expect(page.get_by_role("alert")).to_contain_text("The input is not JSON")
        await page.get_by_label("Input").fill('{"label": "back"}')
        await button(page, "Start").click()
        await expect(page.locator(".diagram .here > text")).to_have_text("shut")
        assert (await board.run("door-1").status(variables=True)).variables == {"label": "back"}

        await page.evaluate("window.isSamePage = true")
        await page.get_by_label("Type").fill("ki")
        await board.run("door-1").send("push")
        await expect(page.locator("#machine-state")).to_have_text("ajar")
        await expect(page.locator(".diagram .here > text")).to_have_text("ajar")
        assert await page.evaluate("window.isSamePage")

        await page.keyboard.type("ck")  # What was typed is still there, and so is the focus.
        await page.keyboard.press("Control+Enter")
        await expect(page.locator("#state")).to_have_text("completed")


async def test_approvals_and_forms_are_answered_from_the_inbox(cli, dashboard):
    approval = "PbotApproval", {"comment": "Buy {{input.thing}}?", "request_payload": {"thing": "@input.thing"}}
    flow = cli.write("buy.json", steps("buy", approval, ("PbotForm", {"expected_keys": ["postcode", "count"]})))
    async with dashboard(flow) as (board, page):
        await page.goto("inbox")
        await expect(page.locator("main")).to_contain_text("Nothing waits for you")
        rope = await board.start("buy", {"thing": "rope"})
        await flush(board.session)
        await next_update(page)
        card = page.locator("section", has_text="Buy rope?")
        await card.get_by_label("Comment").press_sequentially("ten metres")
        await card.get_by_label("Comment").press("Enter")  # It decides nothing.
        await board.start("buy", {"thing": "gold"}, id="gold")
        await flush(board.session)
        await next_update(page)
        other_comment = page.locator("section", has_text="Buy gold?").get_by_label("Comment")
        await other_comment.fill("half typed")
        await button(card, "Approve").click()

        await page.get_by_label("postcode", exact=True).fill("0150")
        await page.get_by_label("count", exact=True).fill("3")
        await page.get_by_label("Read count as").select_option("json")
        await button(page, "Submit").click()
        assert await rope.result(timeout=60) == {"postcode": "0150", "count": 3}
        [decision, _] = [item.event["data"] async for item in rope.history() if item.kind == "event_received"]
        assert decision == {"approved": True, "comment": "ten metres"}

        await expect(other_comment).to_have_value("half typed")
        await page.goto("run?id=gold")
        await button(page, "Reject").click()
        await expect(button(page, "Submit")).to_be_visible()
        assert (await board.run("gold").status(variables=True)).variables["__approved"] is False


async def test_a_failed_run_is_found_from_the_overview_and_retried(cli, dashboard):
    body = """
        input: {key: null}
        output: '{{ till }}'
        main: {task_name: unlock, activity: {type: open_till, input: {key: '{{ key }}'}}, output: {as: till}}
        """
    key = cli.folder / "key"
    async with dashboard(cli.workflow(body, "shop"), cli.write("till.py", TILL)) as (board, page):
        await (await board.start("shop", {"key": str(key)}, id="monday")).outcome()
        await flush(board.session)
        await page.goto("")
        await page.get_by_role("link", name="monday").click()
        await expect(page.locator(".alarm")).to_contain_text("the key is not on its hook")
        await expect(page.locator(".diagram .here.failed")).to_contain_text("unlock")

        key.touch()
        await button(page, "Retry").click()
        await expect(page.locator("#output")).to_have_text('"open"')


async def test_on_a_phone_no_table_is_cut_off_and_a_long_name_breaks_between_its_words(cli, dashboard):
    name = "quarterly_supplier_invoice_reconciliation_and_approval"
    lines_of_each_word = """link => [...link.querySelectorAll("wbr")].map(gap => {
        const word = new Range();
        word.selectNode(gap.previousSibling);
        return word.getClientRects().length;
    })"""
    hidden_width = "tables => Math.max(...tables.map(table => table.scrollWidth - table.clientWidth))"
    async with dashboard(cli.workflow(DOOR, name)) as (board, page):
        await board.start(name)
        await flush(board.session)
        await page.set_viewport_size({"width": 360, "height": 640})

        for path in ("", "workflows"):
            await page.goto(path)
            link = page.locator(".counts a").first
            await expect(link).to_have_text(name)
            assert await link.evaluate(lines_of_each_word) == [1] * 5, path
            await expect(page.locator(".counts a.running")).to_be_visible()
            assert await page.locator(".scroll").evaluate_all(hidden_width) == 0, path
        await link.click()
        await expect(page.locator(".source")).to_be_visible()
        assert await page.locator(".scroll").evaluate_all(hidden_width) == 0


async def test_markup_shows_as_text_on_every_page_and_no_page_is_wider_than_a_phone(cli, dashboard, until):
    waiting = {"task_name": MARKUP, "wait_for": {"event": {"event_type": "go"}}}
    document = {
        "header": {
            "schema_version": "2.0.0",
            "workflow_name": "marked",
            "metadata": {"triggers": [{"topic": "t", "match_expression": '{{ event["data"]["absent"] }}'}]},
        },
        "input": {"text": MARKUP},
        "main": {"tasks": [waiting, {"raise": {"message": "{{ text }}"}}]},
    }
    asking = steps("ask", ("PbotApproval", {"comment": "@input.text", "request_payload": {MARKUP: "@input.text"}}))
    files = cli.write("marked.yaml", json.dumps(document)), cli.write("ask.json", asking)
    limited = {
        "schema_version": "2.0.0",
        "workflow_name": "limited",
        "metadata": {"limit": {"key": MARKUP, "running": 1}},
    }
    files += (cli.write("limited.yaml", json.dumps({"header": limited, "main": waiting})),)
    async with dashboard(*files) as (board, page):
        await board.start("limited")
        await until(board.queues)
        run = await board.start("marked", id=MARKUP)
        await run.send(MARKUP, {MARKUP: MARKUP}, topic=MARKUP)
        await run.send("go")
        await board.start("ask", {"text": MARKUP})
        await board.emit("t", MARKUP, {"text": MARKUP})
        await board.schedules.create("nightly", "marked", {"every_sec": 86400, "paused": True, "note": MARKUP})
        await flush(board.session)
        await page.set_viewport_size({"width": 360, "height": 640})

        async def check():
            await expect(page.locator("#pulse")).to_have_text("Live")
            text = await page.locator("main").text_content() + await page.evaluate(
                "document.forms[0]?.input?.value ?? ''"
            )
            assert "<img src=x onerror=" in text, page.url
            assert await page.locator("main img, main script").count() == 0, page.url
            assert await page.evaluate("document.documentElement.scrollWidth") <= 360, page.url

        for path in ("", "inbox", "queues", "schedules", "dead-letters", "runs?state=failed"):
            await page.goto(path)
            await check()
        await page.keyboard.press("j")
        await page.keyboard.press("Enter")
        await expect(page.locator("h1 .id")).to_have_text(MARKUP)
        await expect(page.locator(".alarm")).to_contain_text(MARKUP)
        await check()
        await page.get_by_role("link", name="Run again").click()
        await expect(page.locator("h1")).to_have_text("Start a run")
        await check()
        await page.go_back()
        await button(page, "Give up").click()
        await expect(page.locator("#state")).to_have_text("terminated")
        await page.get_by_role("link", name="marked", exact=True).click()
        await expect(page.locator(".source")).to_be_visible()
        await check()


async def test_a_click_on_a_label_filters_the_list_and_its_runs_are_cancelled_together(cli, dashboard):
    async with dashboard(cli.workflow(DOOR, "door")) as (board, page):
        for number in range(5):
            await board.start("door", id=f"door-{number}", labels={"floor": number % 2, "note": MARKUP})
        await flush(board.session)
        await page.goto("runs")
        await page.get_by_role("link", name="floor=1").first.click()
        await expect(page.locator("table.runs tbody tr")).to_have_count(2)
        await page.get_by_role("link", name="note=").first.click()
        await expect(page.get_by_label("And label").first).to_have_value(f"note={MARKUP}")
        await page.get_by_role("link", name="Cancel all").click()
        await button(page, "Cancel 2 runs").click()

        await expect(page.locator("#tally")).to_have_text("2 done and 0 skipped, of 2 runs.")
        assert [run.id for run in await board.list(state="cancelled")] == ["door-3", "door-1"]
