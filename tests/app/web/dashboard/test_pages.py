import html
import re
from contextlib import asynccontextmanager

import aiohttp
import pytest

from callboard.bus.broker import Keyspace
from callboard.client.calls import flush
from callboard.web.credentials import token_of

PAGES = ("", "runs", "inbox", "workflows", "queues", "schedules", "dead-letters", "start")
WAITER = "main: {task_name: linger, wait_for: {event: {event_type: go}}}"
PICKY = """
header:
  schema_version: 2.0.0
  workflow_name: picky
  metadata: {triggers: [{topic: jobs, workflow_id: '{{ event["data"]["id"] }}'}]}
main: {set: []}
"""
CODE = """
import callboard

@callboard.workflow
async def nap(ctx: callboard.Context) -> None:
    await ctx.sleep(3600)
"""


class Visitor:
    def __init__(self, session):
        self.session = session

    async def __call__(self, path, form=None, status=200):
        async with self.session.request("GET" if form is None else "POST", path, data=form) as response:
            self.page = await response.text()
            assert response.status == status, self.text
        return self.text

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.page.partition("</header>")[2])).split())

    def links(self, pattern):
        return [html.unescape(found) for found in re.findall(rf'(?:href|action)="/ui/({pattern}[^"]*)"', self.page)]


@pytest.fixture
def visiting(cli, site):
    @asynccontextmanager
    async def visiting(*files, **settings):
        async with site(*files, **settings) as (board, served):
            headers = {"Authorization": f"Bearer {token_of(cli.folder)}"}
            async with aiohttp.ClientSession(f"{served.url}/ui/", headers=headers) as session:
                yield board, Visitor(session)

    return visiting


async def test_each_empty_page_says_so_and_allows_nothing_inline_or_from_outside(visiting):
    async with visiting() as (_, visit):
        for path in PAGES:
            assert re.search("Nothing|No ", await visit(path))
            async with visit.session.get(path) as response:
                policy = response.headers["Content-Security-Policy"]
                assert policy.startswith("default-src 'none'")
                assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'"}
                assert "unsafe" not in policy


async def test_runs_are_filtered_and_paged(cli, visiting):
    async with visiting(cli.workflow(WAITER, "waiter"), cli.workflow("main: {set: []}", "quick")) as (board, visit):
        for number in range(60):
            await board.start("waiter", id=f"w-{number}")
        await board.execute("quick", id="q-1")
        await flush(board.session)

        assert "1–50 of 60 runs" in await visit("runs?workflow=waiter&in_state=&q=")  # noqa: RUF001
        following = visit.links(r"runs\?[^\"]*after")[0]
        await board.start("waiter", id="Late", labels={"site": "a&b"})
        await flush(board.session)
        assert "52–61 of 61 runs" in await visit(following)  # noqa: RUF001
        assert visit.links(r"run\?") == [f"run?id=w-{number}" for number in range(9, -1, -1)]
        await visit("runs?q=-1&state=completed")
        assert visit.links(r"run\?") == ["run?id=q-1"]
        assert "No run matches" in await visit("runs?waiting_over=1h")
        await visit("runs?q=lATE&started_after=1h&version=1&namespace=default&label=")
        await visit(visit.links(r"runs\?[^\"]*label")[-1])
        assert visit.links(r"run\?") == ["run?id=Late"]


async def test_a_bulk_action_acts_once_and_on_no_more_runs_than_were_shown(cli, visiting):
    async with visiting(cli.workflow(WAITER, "waiter")) as (board, visit):
        runs = [await board.start("waiter", id=f"w-{number}") for number in range(3)]
        await runs[0].pause()
        await flush(board.session)
        await visit("runs")
        assert visit.links("bulk/new") == []
        await visit("runs?state=running")
        assert "Send an event to 2 runs?" in await visit(visit.links(r"bulk/new\?action=send")[0])
        [address] = visit.links("bulk/new")
        form = dict(re.findall(r'name="(id|at_most)" value="([^"]*)"', visit.page)) | {"event_type": "go"}
        await board.start("waiter", id="late")

        await runs[0].resume()
        assert "3 runs pass the filter now, and not 2" in await visit(address, form, 400)
        await runs[0].pause()
        for _ in range(2):
            await visit(address, form)
        await board.bulk.job(form["id"]).wait()

        assert "2 done and 0 skipped, of 2 runs" in await visit(f"bulk/report?id={form['id']}")
        assert [run.id for run in await board.list(state="running")] == ["late"]
        await visit("bulk")
        assert visit.links("bulk/report") == [f"bulk/report?id={form['id']}"]


@pytest.mark.parametrize(
    ("path", "form", "status", "words"),
    [
        ("runs?state=sleepy", None, 400, "'sleepy'"),
        ("runs?stat=failed", None, 400, "did you mean 'state'"),
        ("runs?label=site", None, 400, "NAME=TEXT"),
        ("runs?offset=-1", None, 400, "offset"),
        ("runs?waiting_over=soon", None, 400, "'soon' is not a duration"),
        ("run", None, 400, "`id`"),
        ("run?id=nobody", None, 404, "nobody"),
        ("run?id=w&before=x", None, 400, "before"),
        ("workflow?digest=0", None, 404, "No such workflow"),
        ("nowhere", None, 404, "no such page"),
        ("run/cancel?id=w", None, 405, "Method Not Allowed"),
        ("run/retry?id=w", {}, 400, "only a failed or parked run"),
        ("run/send?id=w", {"data": "{"}, 400, "The data is not JSON"),
        ("answer?id=w&question=0", {"approved": "true"}, 409, "does not ask that question"),
        ("dead-letters/purge", {}, 400, "no dead letter"),
        ("schedules/pause?id=default/none", {}, 404, "default/none"),
    ],
)
async def test_a_mistake_gets_a_page_that_names_it(cli, visiting, path, form, status, words):
    async with visiting(cli.workflow(WAITER, "waiter")) as (board, visit):
        await board.start("waiter", id="w")

        assert words in await visit(path, form, status)


async def test_pages_that_poll_force_no_checkpoint(cli, visiting):
    async with visiting(cli.workflow(WAITER, "waiter"), checkpoint_sec=3600) as (board, visit):
        await flush(board.session)
        before = await board.store.read_last(Keyspace.META, "partition.0")
        for number in range(20):
            await board.start("waiter", id=f"w-{number}")
        for path in (*PAGES, "badges", "run?id=w-1"):
            await visit(path)

        assert await board.store.read_last(Keyspace.META, "partition.0") == before
        await visit("run/cancel?id=w-1", {})
        assert "Running 19" in await visit("runs")


async def test_a_large_or_odd_value_makes_a_small_page(cli, visiting):
    values = {"text": "x" * 10**6, "rows": [[n] * 50 for n in range(5000)], "odd": {(1, 2): {3}, None: b"\xff"}}
    async with visiting(cli.workflow(WAITER, "waiter")) as (board, visit):
        run = await board.start("waiter", values | {"huge": 10**4000, "nan": float("nan")}, id="..")
        await run.send("note", values)

        assert "4,9" in await visit("run?id=..")
        assert len(visit.page) < 150_000


async def test_a_run_shows_the_version_that_it_runs_and_links_to_its_family(cli, visiting):
    parent = cli.workflow("main: {workflow: {ref: waiter, mode: sync}}", "parent")
    async with visiting(cli.workflow(WAITER, "waiter"), parent, cli.write("nap.py", CODE)) as (board, visit):
        await board.start("parent", id="p")
        await flush(board.session)
        await board.deploy(cli.folder / cli.workflow(WAITER.replace("linger", "dawdle"), "waiter"))

        await visit("run?id=p")
        text = await visit(visit.links(r"run\?id=waiter")[0])
        assert "Parent p" in text
        assert "linger wait for go (running here)" in text
        assert "dawdle" not in text
        assert "waiter 2 and 1 older" in await visit("workflows")

        await board.start("nap", id="n")
        assert "its timer is due in" in await visit("run?id=n")
        assert "Python function" in await visit(visit.links(r"workflow\?")[0])


async def test_a_parked_run_says_why_and_can_be_terminated(cli, visiting):
    async with visiting(cli.write("nap.py", CODE)) as (board, visit):
        board.catalog.functions.clear()
        await board.start("nap", id="n")

        assert "is not loaded on this node" in await visit("run?id=n")
        assert visit.links("run/[rt]") == ["run/retry?id=n", "run/terminate?id=n"]
        assert "n terminated" in await visit("run/terminate?id=n", {})


async def test_dead_letters_are_paged_resent_with_other_data_and_purged(cli, visiting):
    async with visiting(cli.write("picky.yaml", PICKY)) as (board, visit):
        for number in range(53):
            await board.emit("jobs", "job", {"number": number})
        await flush(board.session)

        await visit("dead-letters")
        assert '{"number": 52}' in await visit(visit.links(r"dead-letters\?after")[0])
        await visit(visit.links(r"dead-letters/resend\?id")[0], {"data": '{"id": "mended"}'})
        assert (await board.run("mended").status()).state == "completed"
        await visit(visit.links(r"dead-letters/purge\?id")[0], {})
        assert [letter.event["data"]["number"] async for letter in board.dead_letters] == [*range(50), 52]
        assert "No dead letters" in await visit("dead-letters/purge?all=true", {})


async def test_a_schedule_is_paused_resumed_fired_and_deleted(cli, visiting):
    async with visiting(cli.workflow(WAITER, "waiter")) as (board, visit):
        await board.schedules.create("nightly", "waiter", {"every_sec": 86400})

        await visit("schedules/pause?id=default/nightly", {})
        assert (await board.schedules.describe("nightly")).paused
        assert "every 1d in " in await visit("schedules/resume?id=default/nightly", {})
        assert "In linger" in await visit("schedules/trigger?id=default/nightly", {})
        assert "No schedules" in await visit("schedules/delete?id=default/nightly", {})


@pytest.mark.parametrize(
    "fields",
    [
        {"$ref": "#/$defs/node", "$defs": {"node": {"properties": {"next": {"$ref": "#/$defs/node"}}}}},
        {"properties": {"loop": {"$ref": "#/properties/loop"}, "any": True, "none": False, "": {"enum": []}}},
        {"properties": {"<b>/": {"oneOf": [{"const": 1, "title": "one"}, {"type": "null"}], "default": None}}},
        {"type": ["string", "integer"]},
    ],
)
async def test_an_odd_schema_or_detail_does_not_break_the_inbox(cli, visiting, fields):
    asking = "main: {activity: {type: builtin.ask, input: '{{ asked }}'}}"
    async with visiting(cli.workflow("input: {asked: null}\n" + asking)) as (board, visit):
        details = {"huge": 10**5000, (1, 2): b"\xff", "many": range(10**12)}
        await board.start("flow", {"asked": {"title": "Well?", "details": details, "fields": fields}})
        await flush(board.session)

        assert "Well?" in await visit("inbox")
        assert "Submit" in await visit(visit.links(r"question\?")[0])
