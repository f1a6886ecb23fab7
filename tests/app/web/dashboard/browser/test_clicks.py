"""A click acts once, and only on what the person has seen."""

import pytest
from playwright.async_api import expect
from support.browsing import BUY, WAITER, button, card, middle_of, next_update
from support.waiting import eventually

from callboard.client.calls import flush

THINGS = ("rope", "gold", "salt")


async def three_approvals(board, page):
    for thing in THINGS:
        await board.start("buy", {"thing": thing}, id=thing)
    await flush(board.session)
    await page.goto("inbox")
    await expect(page.locator("#pulse")).to_have_text("Live")


async def waiting(board):
    return [question.run_id for question in (await board.inbox.page()).questions]


async def click_twice(page, target, notice):
    """The first click has had its effect by the second, as with a slow hand or a quick node."""
    await page.mouse.move(*await middle_of(target))
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.locator(".notice")).to_contain_text(notice)
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)


def posts_of(page):
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    return posts


async def settled(page):
    await expect(page.locator("button[aria-disabled]")).to_have_count(0)


async def test_a_double_click_approves_one_of_three(cli, dashboard):
    async with dashboard(cli.write("buy.json", BUY)) as (board, page):
        await three_approvals(board, page)
        posts = posts_of(page)

        await click_twice(page, button(page, "Approve").first, "The run has your answer")

        await settled(page)
        assert (len(posts), await waiting(board)) == (1, ["gold", "salt"])


async def test_a_double_click_pauses_a_schedule_and_does_not_resume_it(cli, dashboard):
    async with dashboard(cli.workflow(WAITER, "waiter")) as (board, page):
        await board.schedules.create("nightly", "waiter", {"every_sec": 86400})
        await page.goto("schedules")
        posts = posts_of(page)

        await click_twice(page, button(page, "Pause"), "The schedule is paused")

        await settled(page)
        assert (len(posts), (await board.schedules.describe("nightly")).paused) == (1, True)


async def test_a_double_click_resends_one_dead_letter(cli, dashboard):
    triggered = "header: {schema_version: 2.0.0, workflow_name: job, metadata: {triggers: [{topic: jobs}]}}\n" + WAITER
    async with dashboard() as (board, page):
        for number in range(3):
            await board.emit("jobs", "job", {"number": number})
        await flush(board.session)
        await board.deploy(cli.folder / cli.write("job.yaml", triggered))
        await page.goto("dead-letters")

        await click_twice(page, button(page, "Resend").first, "Sent again")

        await settled(page)
        assert [letter.event["data"]["number"] async for letter in board.dead_letters] == [1, 2]


async def test_when_a_colleague_answers_a_card_no_other_comes_under_the_pointer(cli, dashboard):
    async with dashboard(cli.write("buy.json", BUY)) as (board, page):
        await three_approvals(board, page)
        place = await middle_of(button(card(page, "gold"), "Approve"))
        await page.mouse.move(*place)

        await board.inbox.answer("rope", None, {"approved": True})
        await next_update(page)
        await expect(card(page, "rope")).to_have_count(0)
        assert await middle_of(button(card(page, "gold"), "Approve")) == place

        await board.inbox.answer("gold", None, {"approved": True})
        await next_update(page)
        await expect(card(page, "gold")).to_have_count(0)
        await page.mouse.click(*place)

        await page.mouse.move(0, 0)
        await next_update(page)
        await expect(page.locator(".gap")).to_have_count(0)
        assert await waiting(board) == ["salt"]


@pytest.mark.parametrize("way", ["click", "key"])
async def test_a_button_whose_meaning_a_colleague_has_just_changed_does_nothing(cli, dashboard, way):
    async with dashboard(cli.workflow(WAITER, "waiter")) as (board, page):
        await board.schedules.create("nightly", "waiter", {"every_sec": 86400})
        await page.goto("schedules")
        await button(page, "Pause").focus()
        await page.mouse.move(*(place := await middle_of(button(page, "Pause"))))
        await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 60"))

        async def has_changed():
            await page.clock.run_for(500)
            return await button(page, "Resume").count()

        await board.schedules.pause("nightly")
        await eventually(has_changed)
        await (page.mouse.click(*place) if way == "click" else page.keyboard.press("Enter"))

        await expect(page.get_by_role("alert")).to_contain_text("nothing was done")
        assert (await board.schedules.describe("nightly")).paused
