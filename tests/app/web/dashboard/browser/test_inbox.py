"""Questions, their forms, and the inbox's pages."""

import json

from playwright.async_api import expect
from support.browsing import BUY, button, card, next_update, steps
from support.counterparts import completion, web_server
from support.waiting import eventually

from callboard.client.calls import flush

SURVEY = """
output: '{{ answer }}'
main:
  activity:
    type: builtin.ask
    input:
      title: How did it go?
      details: {site: north}
      assignee: the foreman
      fields:
        type: object
        required: [code, crates, safe]
        properties:
          code: {type: string, pattern: '^[0-9]{4}$', title: Postcode}
          crates: {type: integer, minimum: 1}
          weight: {type: [number, 'null']}
          safe: {type: boolean}
          notify: {type: boolean, default: true}
          grade: {enum: [1, 2, best]}
          tools: {type: array, items: {enum: [saw, axe]}}
          at: {type: string, format: date-time}
          owner: {type: object, required: [name], properties: {name: {type: string}}}
          extra: {}
  output: {as: answer}
"""
REFUND = """
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
import callboard

class Way(Enum):
    CASH = "cash"
    VOUCHER = "voucher"

@dataclass
class Verdict:
    way: Way
    amount: Decimal
    note: str | None = None

    def __post_init__(self):
        if self.way is Way.VOUCHER and self.amount % 1:
            raise ValueError("a voucher is for whole units")

@callboard.workflow
async def refund(ctx) -> str:
    return repr(await ctx.ask(Verdict, title="Refund?"))
"""


async def test_a_schema_gives_a_form_with_typed_fields_and_a_wrong_answer_stays_in_it(cli, dashboard):
    async with dashboard(cli.workflow(SURVEY), timezone_id="Asia/Tokyo") as (board, page):
        run = await board.start("flow")
        await flush(board.session)
        await page.goto("inbox")
        await expect(card(page, "How did it go?")).to_contain_text("For the foreman")

        await page.get_by_label("Postcode").fill("015")
        await page.get_by_role("spinbutton", name="crates").fill("3")
        await page.get_by_label("safe").select_option(label="No")
        await page.get_by_role("checkbox", name="notify").uncheck()
        await page.get_by_label("grade").select_option(label="2")
        await page.get_by_role("checkbox", name="axe").check()
        await page.get_by_label("at", exact=True).fill("2031-03-04T09:30")
        await page.get_by_label("extra").fill('{"a": [1]}')
        await button(page, "Submit").click()
        await expect(page.get_by_role("alert")).to_contain_text("code: '015' does not match")
        assert not [item async for item in run.history() if item.event]

        await page.get_by_label("Postcode").fill("0150")
        await button(page, "Submit").click()
        assert await run.result(timeout=60) == {
            "code": "0150",
            "crates": 3,
            "weight": None,
            "safe": False,
            "notify": False,
            "grade": 2,
            "tools": ["axe"],
            "at": "2031-03-04T09:30:00+09:00",
            "extra": {"a": [1]},
        }


async def test_a_python_class_gives_a_form_on_its_runs_page_and_its_own_check_refuses_an_answer(cli, dashboard):
    async with dashboard(cli.write("refunds.py", REFUND)) as (board, page):
        run = await board.start("refund", id="r")
        await page.goto("run?id=r")

        await page.get_by_label("way").select_option(label="voucher")
        await page.get_by_label("amount").fill("0.10")
        await button(page, "Submit").click()
        await expect(page.get_by_role("alert")).to_contain_text("a voucher is for whole units")
        await page.get_by_label("way").select_option(label="cash")
        await button(page, "Submit").click()

        assert await run.result(timeout=60) == "Verdict(way=<Way.CASH: 'cash'>, amount=Decimal('0.10'), note=None)"


async def test_a_stale_tabs_answer_to_an_agents_first_question_is_not_taken_for_its_second(cli, dashboard, monkeypatch):
    asked = iter(("Keep the socks?", "Burn the shed?"))

    async def model(_):
        turn = {"thought": "unsure", "action": "__pause_for_human__", "action_input": {"question": next(asked)}}
        return completion(content=json.dumps(turn))

    agent = steps("tidy", ("loop", {"mode": "react", "objective": "Tidy up", "model": "m"}))
    async with web_server(model) as address, dashboard(cli.write("tidy.json", agent)) as (board, page):
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CALLBOARD_OPENAI_BASE_URL", f"http://{address}")
        monkeypatch.setenv("CALLBOARD_OPENAI_API_KEY", "unused")
        await board.start("tidy", id="t")
        await eventually(lambda: board.inbox.of_run("t"))
        await page.goto("run?id=t")
        first = page.locator("li", has_text="Keep the socks?")
        await first.get_by_label("Answer").fill("yes")

        await board.inbox.answer("t", None, {"input": "no"}, by="the night shift")
        await eventually(lambda: board.inbox.of_run("t"))
        await button(first, "Answer").click()

        await expect(page.get_by_role("alert")).to_contain_text("the night shift answered that at")
        await expect(page.get_by_role("alert")).to_contain_text('"no"')
        assert [question.title for question in await board.inbox.of_run("t")] == ["Burn the shed?"]


async def test_enter_goes_to_the_next_field_and_sends_no_form_that_is_half_empty(cli, dashboard):
    form = steps("move", ("PbotForm", {"expected_keys": ["street", "town"]}))
    async with dashboard(cli.write("move.json", form)) as (board, page):
        run = await board.start("move", id="m")
        await page.goto("run?id=m")

        await page.get_by_label("Type").press_sequentially("note\n")
        await expect(page.get_by_label("Topic")).to_be_focused()
        await page.get_by_label("street", exact=True).press_sequentially("Mill Lane\n")
        await page.get_by_label("town", exact=True).fill("Ely")
        await page.keyboard.press("Control+Enter")

        assert await run.result(timeout=60) == {"street": "Mill Lane", "town": "Ely"}
        assert len([item async for item in run.history() if item.event]) == 1


async def test_a_long_request_can_be_read_to_its_end_before_it_is_approved(cli, dashboard):
    async with dashboard(cli.write("buy.json", BUY)) as (board, page):
        await board.start("buy", {"thing": "rope " * 600 + "and tar", "lines": [*range(300), "the last line"]})
        huge = await board.start("buy", {"thing": "gold", "terms": "whereas " * 9000 + "the small print"})
        await flush(board.session)
        await page.goto("inbox")

        await expect(card(page, "rope")).to_contain_text("and tar?")
        await expect(card(page, "rope")).to_contain_text("the last line")
        await card(page, "gold").get_by_role("link", name="Read it in full").click()
        await expect(page.locator("main")).to_contain_text("the small print")
        await button(page, "Approve").click()
        await huge.result(timeout=60)


async def test_on_page_2_answering_keeps_what_is_typed_and_the_page_is_never_empty_while_others_wait(cli, dashboard):
    async with dashboard(cli.write("buy.json", BUY)) as (board, page):
        for number in range(22):
            await board.start("buy", {"thing": f"lot {number}"}, id=f"b-{number:02}")
        await flush(board.session)
        await page.goto("inbox")
        await page.get_by_role("link", name="Next").click()
        await page.wait_for_url("**/inbox?after=*")
        comment = card(page, "lot 21?").get_by_label("Comment")
        await comment.fill("half typed")

        await board.inbox.answer("b-00", None, {"approved": True})
        await button(card(page, "lot 20?"), "Approve").click()
        await expect(card(page, "lot 20?")).to_have_count(0)
        await expect(comment).to_have_value("half typed")

        await button(card(page, "lot 21?"), "Reject").click()
        await expect(button(page, "Approve")).to_have_count(19)


async def test_a_card_that_a_colleague_answers_stays_while_it_holds_typed_text(cli, dashboard):
    async with dashboard(cli.write("buy.json", BUY)) as (board, page):
        await board.start("buy", {"thing": "rope"}, id="rope")
        await flush(board.session)
        await page.goto("inbox")
        await page.get_by_label("Comment").fill("a long reason")

        await board.inbox.answer("rope", None, {"approved": False, "comment": "too dear"}, by="purchasing")
        await next_update(page)
        await expect(page.locator(".left").get_by_label("Comment")).to_have_value("a long reason")
        await button(page, "Approve").click()

        await expect(page.get_by_role("alert")).to_contain_text("purchasing rejected that")
