"""What a page shows is so."""

import asyncio

import pytest
from playwright.async_api import expect
from support.browsing import DOOR, WAITER, button, card, next_update

from callboard.client.calls import flush

LOOP = """
main:
  tasks:
    - {task_name: count, loop: {in: '{{ range(300) }}', do: {tasks: [{set: [{n: 1}]}]}}}
    - {task_name: linger, wait_for: {event: {event_type: go}}}
"""
FRAGILE = "main: {tasks: [{wait_for: {event: {event_type: go}}}, {raise: {message: broken}}]}"
SEAT = """
header: {schema_version: 2.0.0, workflow_name: seat, metadata: {on_cancel: release}}
functions: {release: {main: {wait_for: {event: {event_type: released}}}}}
main: {wait_for: {event: {event_type: go}}}
"""
BAGGAGE = """
main:
  rules_engine:
    input: {facts: {kilos: 24}}
    rules:
      - {id: heavy, if: {with_facts: [kilos], expression: '{{ kilos > 20 }}'}, then: {set_facts: [{fee: 9}]}}
      - {id: light, if: {with_facts: [kilos], expression: '{{ kilos < 5 }}'}, then: {set_facts: [{fee: 0}]}}
"""


async def test_a_loop_of_300_items_shows_as_completed_while_its_run_goes_on_and_afterwards(cli, dashboard):
    async with dashboard(cli.workflow(LOOP)) as (board, page):
        run = await board.start("flow", id="l")
        await page.goto("run?id=l")
        await expect(page.locator(".task.completed", has_text="count")).to_be_visible()
        assert await page.locator(".task.running").count() == 0

        await run.send("go")
        await page.reload()

        await expect(page.locator("#state")).to_have_text("completed")
        assert await page.get_by_text("cut short").count() == 0


async def test_the_overview_shows_the_newest_failure_though_its_run_is_the_oldest(cli, dashboard):
    async with dashboard(cli.workflow(FRAGILE)) as (board, page):
        runs = [await board.start("flow", id=f"f-{number}") for number in range(8)]
        for run in (*runs[1:], runs[0]):
            await run.send("go")
            await flush(board.session)

        await page.goto("")

        await expect(card(page, "Parked and failed").locator("a.id")).to_have_text(["f-0", "f-7", "f-6", "f-5", "f-4"])


async def test_counts_and_their_links_keep_namespaces_and_versions_apart(cli, dashboard):
    async with dashboard(file := cli.workflow(WAITER)) as (board, page):
        await board.start("flow", id="old")
        [staged] = await board.deploy(cli.folder / file, namespace="staging")
        for number in range(3):
            await board.start(staged.ref, id=f"staged-{number}")
        [newest] = await board.deploy(cli.folder / cli.workflow(WAITER.replace("linger", "dawdle")))
        await board.start("flow", id="new")
        await flush(board.session)

        for path, counts in (("", ["3", "2"]), ("workflows", ["2", "3"]), (f"workflow?digest={newest.digest}", "11")):
            await page.goto(path)
            await expect(page.locator(".counts a.running")).to_have_text(list(counts))
        await page.locator(".counts a.running").last.click()
        await expect(page.locator("a.id")).to_have_text(["old"])


async def test_a_trigger_that_is_paused_or_of_an_old_version_is_shown_not_to_be_live(cli, dashboard):
    text = "header: {schema_version: 2.0.0, workflow_name: job, metadata: {triggers: [{topic: %s}]}}\n" + WAITER
    async with dashboard() as (board, page):
        for topic in ("old", "new"):
            [newest] = await board.deploy(cli.folder / cli.write("job.yaml", text % topic))
        await page.goto(f"workflow?digest={newest.digest}")
        await expect(card(page, "any event on new")).not_to_contain_text("not live")
        await board.pause_triggers("job")
        await page.reload()
        await expect(card(page, "any event on new")).to_contain_text("Paused")

        await page.get_by_role("link", name="1", exact=True).click()

        await expect(card(page, "any event on old")).to_contain_text("not live")


async def test_triggers_are_paused_and_resumed_and_a_workflow_is_undeployed_from_its_page(cli, dashboard, until):
    text = "header: {schema_version: 2.0.0, workflow_name: job, metadata: {triggers: [{topic: jobs}]}}\n" + WAITER
    async with dashboard() as (board, page):
        [job] = await board.deploy(cli.folder / cli.write("job.yaml", text))
        await page.goto(f"workflow?digest={job.digest}")
        await button(page, "Pause").click()
        await expect(card(page, "any event on jobs")).to_contain_text("Paused")
        await board.emit("jobs", "due")
        assert await board.list() == []

        await button(page, "Resume").click()
        await until(board.list)
        await expect(button(page, "Pause")).to_be_visible()
        await button(page, "Undeploy").click()

        await expect(page.locator(".notice")).to_contain_text("undeployed")
        assert (await board.triggers(), [run.state for run in await board.list()]) == ([], ["running"])
        assert [entry.action for entry in await board.audit.entries(action="trigger")] == [
            "trigger.resume",
            "trigger.pause",
        ]


async def test_live_is_not_shown_while_the_page_is_held_or_the_store_hangs(cli, dashboard, monkeypatch):
    async with dashboard(cli.workflow(WAITER)) as (board, page):
        await page.goto("runs")
        pulse = page.locator("#pulse")
        await expect(pulse).to_have_text("Live")

        await page.locator(".empty strong").select_text()
        await expect(pulse).to_have_text("Held")
        await page.evaluate("getSelection().removeAllRanges()")
        await expect(pulse).to_have_text("Live")

        is_asked, goes_on, read_next = asyncio.Event(), asyncio.Event(), board.store.read_next

        async def hanging(*arguments):
            is_asked.set()
            await goes_on.wait()
            return await read_next(*arguments)

        monkeypatch.setattr(board.store, "read_next", hanging)
        await next_update(page)
        await is_asked.wait()
        await page.clock.fast_forward(3000)
        await expect(pulse).to_have_text("No answer")
        goes_on.set()
        await expect(pulse).to_have_text("Live")


async def test_cancel_promises_only_a_clean_up_that_exists_and_one_that_is_under_way_shows(cli, dashboard):
    async with dashboard(cli.workflow(WAITER), cli.write("seat.yaml", SEAT)) as (board, page):
        for name, state in (("flow", "cancelled"), ("seat", "cancelling")):
            await board.start(name, id=name)
            await page.goto(f"run?id={name}")
            await button(page, "Cancel").click()
            await expect(page.locator("#state")).to_have_text(state)

        assert ["on_cancel" in asked for asked in page.confirmations] == [False, True]
        await page.goto("runs")
        await expect(page.locator("tr", has_text="seat").locator(".state")).to_have_text("cancelling")


@pytest.fixture
def family(cli):
    child = cli.workflow("main:\n  tasks:\n    - {task_name: snap, raise: {message: broken}}", "child")
    calling = "main: {task_name: delegate, workflow: {ref: child, mode: %s}}"
    return child, *(cli.workflow(calling % mode, mode) for mode in ("sync", "inline"))


async def test_a_childs_failure_links_to_the_child(dashboard, family):
    async with dashboard(*family) as (board, page):
        await (await board.start("sync", id="p")).outcome()
        await page.goto("run?id=p")
        await expect(page.locator(".diagram .here.failed")).to_contain_text("delegate")
        await expect(page.locator(".task.failed a.id")).to_contain_text("child:")

        await page.locator(".alarm a.id").click()

        await expect(page.locator(".diagram .here.failed")).to_contain_text("snap")


async def test_the_line_of_an_inline_childs_task_opens_the_childs_source(dashboard, family):
    async with dashboard(*family) as (board, page):
        await (await board.start("inline", id="p")).outcome()
        await page.goto("run?id=p")

        await page.locator(".task.failed", has_text="snap").get_by_role("link", name="line 4").click()

        await expect(page.locator(".source :target")).to_contain_text("task_name: snap")


async def test_the_diagram_of_a_rules_engine_marks_the_rules_that_fired(cli, dashboard):
    async with dashboard(cli.workflow(BAGGAGE)) as (board, page):
        await board.execute("flow", id="b")

        await page.goto("run?id=b")

        await expect(page.locator(".diagram .fired > text")).to_have_text(["heavy"])


async def test_on_a_phone_the_list_shows_the_machine_state(cli, dashboard):
    async with dashboard(cli.workflow(DOOR), viewport={"width": 360, "height": 640}) as (board, page):
        await board.start("flow")
        await flush(board.session)

        await page.goto("runs")

        await expect(page.locator("tbody").get_by_text("shut").filter(visible=True)).to_have_count(1)
