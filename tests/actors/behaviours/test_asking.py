"""`builtin.ask` and `ctx.ask`, answered through the inbox."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import pytest

import callboard
from callboard import Context, NotAsked, Refused, WorkflowError, WrongAnswer
from callboard.actors.behaviours.asking import ANSWER_TOPIC
from callboard.testing import AsyncStage, Stage

REFUND = """
output: '{{ verdict }}'
main:
  task_name: decide
  activity:
    type: builtin.ask
    input:
      title: Refund?
      details: {order: 7}
      assignee: finance
      timeout_sec: 3600
      fields:
        type: object
        required: [cents]
        properties:
          cents: {type: integer, maximum: 500}
          due: {type: string, format: date}
          notify: {type: boolean, default: true}
  output: {as: verdict}
"""


@dataclass
class Verdict:
    way: Literal["cash", "voucher"]
    cents: int = 100

    def __post_init__(self):
        if self.way == "voucher" and self.cents % 100:
            raise ValueError("a voucher is for whole units")


@callboard.workflow
async def refund(ctx: Context) -> str:
    verdict = await ctx.ask(Verdict, title="Refund?", details={"order": 7}, timeout=timedelta(days=2))
    return "no answer" if verdict is None else f"{verdict.cents} as {verdict.way}"


@callboard.workflow
async def two_signatures(ctx: Context) -> list[bool]:
    return await ctx.wait([ctx.ask(bool, title="Sign?", assignee=who) for who in ("legal", "finance")])


@callboard.workflow
async def fails_while_asking(ctx: Context) -> bool:
    question = ctx.ask(bool, title="Go on?")
    await ctx.call(callboard.activity.named("flaky"))
    return await question


@callboard.entity
@dataclass
class Till:
    paid: int = 0

    @callboard.on("claim")
    async def claim(self, ctx: Context) -> None:
        self.paid += (await ctx.ask(Verdict, title="Pay?")).cents


@pytest.fixture
def refund_file(cli):
    return cli.folder / cli.workflow(REFUND, "refund")


def test_a_question_outlives_a_crash_and_its_answer_gets_the_defaults_of_its_schema(refund_file):
    with Stage(refund_file) as stage:
        run = stage.start("refund")
        [question] = run.questions()
        assert (question.title, question.details, question.assignee) == ("Refund?", {"order": 7}, "finance")
        assert (question.step, question.expires_at - question.asked_at) == ("decide", timedelta(hours=1))

        stage.crash_and_restart()
        assert run.questions() == [question]
        run.answer({"cents": 250}, question.id)

        assert run.output == {"cents": 250, "notify": True}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({}, "'cents' is a required property"),
        ({"cents": "3"}, "cents: '3' is not of type 'integer'"),
        ({"cents": 501}, "cents: 501 is greater than the maximum of 500"),
        ({"cents": 1, "due": "soon"}, "due: 'soon' is not a 'date'"),
        (None, "None is not of type 'object'"),
    ],
)
def test_a_wrong_answer_is_refused_and_the_question_goes_on_waiting(refund_file, answer, words):
    with Stage(refund_file) as stage:
        run = stage.start("refund")

        with pytest.raises(WrongAnswer, match=words):
            run.answer(answer)
        assert not [item for item in run.history() if item.event]
        with pytest.raises(WorkflowError, match=words):  # Not through the inbox, so only the run can check it.
            run.request("answer", answer, topic=ANSWER_TOPIC)

        stage.crash_and_restart()
        assert (len(run.questions()), run.status().kept_event_count) == (1, 0)


def test_a_question_that_nobody_answers_gives_null_and_leaves_the_inbox(refund_file):
    with Stage(refund_file) as stage:
        run = stage.start("refund")
        [question] = run.questions()
        stage.advance(hours=1)

        assert run.output is None
        with pytest.raises(NotAsked, match="is completed"):
            run.answer({"cents": 1}, question.id)


async def test_of_two_who_answer_at_once_the_second_is_told_who_decided_what(refund_file):
    async with callboard.memory(refund_file) as board:
        run = await board.start("refund")
        [question] = (await board.inbox.page()).questions

        _, late = await asyncio.gather(
            board.inbox.answer(run.id, question.id, {"cents": 1}, by="the day shift"),
            board.inbox.answer(run.id, question.id, {"cents": 2}, by="the night shift"),
            return_exceptions=True,
        )

        assert isinstance(late, NotAsked)
        assert "the day shift answered that at" in str(late)
        assert str(late).endswith('{"cents": 1}')
        assert (await run.result())["cents"] == 1


async def test_a_page_of_the_inbox_keeps_its_runs_while_earlier_ones_are_answered(refund_file):
    async with callboard.memory(refund_file) as board:
        for number in range(5):
            await board.start("refund", id=f"r-{number}")
        first = await board.inbox.page(limit=2)
        await board.inbox.answer("r-0", None, {"cents": 1})

        second = await board.inbox.page(after=first.after, limit=2)

        assert ([question.run_id for question in second.questions], second.total) == (["r-2", "r-3"], 4)
        assert (await board.inbox.page(after=second.after, limit=2)).after is None


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("{type: whole}", "type: 'whole' is not"),
        ("{cents: {type: integer}}", "put the fields under 'properties'"),
        ("{$ref: 'elsewhere.json'}", "leads to no part of it"),
    ],
)
def test_a_faulty_schema_is_refused_when_it_is_deployed_or_else_when_it_is_computed(cli, fields, words):
    asking = "main: {activity: {type: builtin.ask, input: {title: x, fields: %s}}}"
    with Stage(cli.folder / cli.workflow(f"input: {{given: {fields}}}\n" + asking % "'{{ given }}'")) as stage:
        with pytest.raises(Refused, match=words):
            stage.deploy(cli.folder / cli.workflow(asking % fields, "written"))
        with pytest.raises(WorkflowError, match=words):
            stage.start("flow").result()


def test_python_code_gets_its_class_whose_own_checks_refuse_an_answer_to_the_person():
    with Stage(refund) as stage:
        run = stage.start(refund)
        with pytest.raises(WrongAnswer, match="whole units"):
            run.answer({"way": "voucher", "cents": 150})
        stage.crash_and_restart()
        run.answer({"way": "voucher"})

        assert run.output == "100 as voucher"
        assert stage.start(refund).result() == "no answer"


def test_questions_that_are_awaited_together_are_each_listed_and_answered_by_id():
    with Stage(two_signatures) as stage:
        run = stage.start(two_signatures)
        legal, finance = run.questions()
        assert (legal.assignee, finance.assignee) == ("legal", "finance")

        with pytest.raises(Refused, match="asks 2 questions"):
            run.answer(True)
        run.answer(False, finance.id)
        run.answer(True, legal.id)

        assert run.output == [True, False]


def test_a_retry_asks_again_what_the_failure_had_withdrawn():
    with Stage(fails_while_asking) as stage:
        stage.mock("flaky", callboard.PermanentError("down"), None)
        run = stage.start(fails_while_asking)
        assert (run.status().state, run.questions()) == ("failed", [])

        run.retry()
        run.answer(True)

        assert run.output is True


async def test_an_entity_asks_and_is_answered_after_a_crash():
    async with AsyncStage(Till) as stage:
        till = await stage.start(Till)
        for _ in range(2):
            await till.send("claim")
            await stage.crash_and_restart()
            with pytest.raises(WrongAnswer, match="whole units"):
                await till.answer({"way": "voucher", "cents": 1})
            await till.answer({"way": "cash", "cents": 30})
        await stage.crash_and_restart()

        assert await till.query("paid") == 60
