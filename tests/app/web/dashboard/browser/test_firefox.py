"""Firefox counts clicks and restores forms in its own ways."""

from support.browsing import BUY, WAITER
from support.firefox import firefox

from callboard.client.calls import flush


async def test_a_double_click_approves_one_of_three_and_after_going_back_the_workflow_shown_starts(
    cli, site, tmp_path_factory
):
    files = cli.write("buy.json", BUY), cli.workflow(WAITER, "waiter")
    async with site(*files) as (board, served), firefox(tmp_path_factory.mktemp("profile")) as browser:
        for thing in ("rope", "gold", "salt"):
            await board.start("buy", {"thing": thing}, id=thing)
        await flush(board.session)
        await browser.goto(served.link)
        await browser.goto(f"{served.url}/ui/inbox")

        await browser.click("button[value=true]", 150)
        await browser.until("!!document.querySelector('.gap') && !document.querySelector('[aria-disabled]')")
        assert [question.run_id for question in (await board.inbox.page()).questions] == ["gold", "salt"]

        await browser.goto(f"{served.url}/ui/start")
        choose = "(box => [box.selectedIndex = 1, box.dispatchEvent(new Event('change', {bubbles: true}))])"
        await browser.value_of(f"{choose}(document.querySelector('select'))")
        await browser.until("location.search.includes('digest') && document.readyState == 'complete'")
        await browser.value_of("history.back()")
        await browser.until("!location.search && document.querySelector('select').selectedIndex == 0")
        await browser.until("document.querySelector('#pulse').textContent == 'Live'")
        await browser.click("form button.primary")
        await browser.until("location.pathname == '/ui/run'")
        assert [run.workflow for run in await board.list()] == ["buy"] * 4
