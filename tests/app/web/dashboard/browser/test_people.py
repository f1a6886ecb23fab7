"""What the dashboard offers to each role."""

from playwright.async_api import expect
from support.browsing import WAITER, button, card, tab

ASKING = """
input: {assignee: null}
main: {activity: {type: builtin.ask, input: {title: 'Pay, {{ assignee }}?', assignee: '{{ assignee }}'}}}
"""


async def sign_in(page, token):
    await page.goto("")
    await page.get_by_label("Token").fill(token)
    await button(page, "Sign in").click()


async def test_an_approver_sees_only_their_items_approves_one_is_named_and_can_do_nothing_else(cli, site, chromium):
    async with site(cli.workflow(ASKING)) as (board, served), tab(chromium, served.url) as page:
        kims, _ = [await board.start("flow", {"assignee": name}, id=name) for name in ("kim", "lee")]
        await board.listing.catch_up()
        await sign_in(page, (await board.tokens.create("kim", "approver")).token)

        await expect(page.locator("section.card")).to_have_count(1)
        await expect(page.locator("a:not(.brand, [href^='#'])")).to_contain_text(["Inbox"])
        await expect(page.locator("a:not(.brand, [href^='#'])")).to_have_count(1)
        await card(page, "Pay, kim?").get_by_role("button").click()
        await kims.result(timeout=60)
        await expect(page.locator("section.card form")).to_have_count(0)
        for address in ("runs", "run?id=kim", "workflows", "start", "schedules", "dead-letters"):
            assert (await page.goto(address)).status == 403

        [cookie] = await page.context.cookies()
        await button(page, "Sign out").click()
        await expect(page.get_by_label("Token")).to_be_visible()
        await page.context.add_cookies([cookie])
        assert (await page.goto("inbox")).status == 401

        await sign_in(page, (await board.tokens.create("lee", "viewer")).token)
        await page.goto("run?id=kim")
        await expect(page.locator("main")).to_contain_text("by kim")


async def test_a_viewer_is_offered_no_action(cli, site, chromium):
    files = cli.workflow(ASKING), cli.workflow(WAITER, "waiter")
    async with site(*files) as (board, served), tab(chromium, served.url) as page:
        await board.start("flow", id="a")
        await board.schedules.create("beat", "waiter", {"every_sec": 3600})
        await board.emit("nobody", "listens")
        await board.listing.catch_up()
        await sign_in(page, (await board.tokens.create("kim", "viewer")).token)

        for address in ("", "runs?workflow=flow", "run?id=a", "inbox", "workflows", "schedules", "dead-letters"):
            assert (await page.goto(address)).status == 200
            offers = page.locator("main form[method=post], a[href*='/start'], a[href*='bulk/new'], a[href*='letter?']")
            assert await offers.all_inner_texts() == [], address
