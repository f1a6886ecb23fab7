import logging
import math
import random
from dataclasses import dataclass, field, make_dataclass
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any, Literal

import pydantic
import pytest
from msgspec import Struct
from support.determinism import replay_differences

import callboard
from callboard import Cancelled, Context, Event, Refused, WorkflowError, activity, entity, on, on_timer
from callboard.testing import AsyncStage

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


class Reading(Struct):
    bar: float


@activity
def page(text: str) -> str:
    return f"paged {text}"


@entity(triggers=[{"topic": "pumps", "action": "start_or_deliver", "workflow_id": 'pump:{{ event["data"]["id"] }}'}])
@dataclass
class Pump:
    id: int
    state: str = "new"
    bar: float = 0.0
    notes: list[str] = field(default_factory=list)

    @on("reading")
    async def reading(self, ctx: Context, reading: Reading) -> None:
        self.bar, self.state = reading.bar, "normal"
        ctx.set_timer("silence", 60)
        if self.bar > 8:
            self.state = "high"
            self.notes.append(await ctx.call(page, ctx.workflow_id))
        if self.bar < 0:
            raise ArithmeticError("a vacuum")

    @on_timer("silence")
    async def silence(self, ctx: Context) -> None:
        self.state = "silent"
        self.notes.append(await ctx.call(page, "silence"))

    @on("level")
    async def level(self, ctx: Context) -> float:
        return self.bar

    @on("service")
    async def service(self, ctx: Context, seconds: float) -> list[str]:
        async def part(name: str) -> None:
            await ctx.sleep(seconds)
            self.notes.append(await ctx.call(page, name))

        try:
            await ctx.wait([ctx.spawn(part("seal")), ctx.spawn(part("valve"))], timeout=1000)
        except Cancelled:
            await ctx.call(page, "called off")
            raise
        return self.notes

    @on("mute")
    async def mute(self, ctx: Context) -> None:
        ctx.cancel_timer("silence")

    @on("misuse")
    async def misuse(self, ctx: Context, how: str) -> object:
        self.notes.append(how)
        match how:
            case "field":
                self.bar = "high"
            case "timer":
                ctx.set_timer("unknown", 1)
            case "receive":
                await ctx.receive()
            case "ask itself":
                await ctx.request(ctx.workflow_id, "level")
        return object()

    @on("retire")
    async def retire(self, ctx: Context, event: Event[str]) -> None:
        ctx.finish({"why": event.data, "topic": event.topic})


async def pump_on(scene, bar=1):
    await scene.deploy(Pump)
    await scene.emit("pumps", "reading", {"id": 7, "bar": bar, "state": "not for the entity"})
    return scene.run("pump:7")


async def fields(run):
    return (await run.status()).variables


async def reasons(scene):
    return [letter.reason for letter in await scene.dead_letters()]


async def test_a_trigger_starts_it_and_its_fields_are_its_state(scene, record):
    pump = await pump_on(scene, bar=9)

    assert await fields(pump) == {"id": 7, "state": "high", "bar": 9, "notes": ["paged pump:7"]}
    assert await pump.request("level") == await pump.query("bar") == 9
    assert [run.id for run in await scene.board.list(in_state="high")] == ["pump:7"]

    await pump.send("retire", "worn")
    assert await pump.output == {"why": "worn", "topic": "default"}
    assert await replay_differences(record.publications, record.logs, True) == []


async def test_a_timer_is_replaced_by_name_and_can_be_cancelled(scene):
    pump = await pump_on(scene)
    await scene.advance(59)
    await pump.send("reading", {"bar": 2})
    await scene.advance(59)
    assert (await pump.status()).machine_state == "normal"
    assert (await pump.status()).waiting[0].until == scene.now + timedelta(seconds=1)

    await scene.advance(1)
    assert (await pump.status()).machine_state == "silent"

    await pump.send("reading", {"bar": 2})
    await pump.send("mute")
    await scene.advance(600)
    assert await fields(pump) == {"id": 7, "state": "normal", "bar": 2, "notes": ["paged silence"]}


@pytest.mark.parametrize(("reading_at", "silences"), [(30, 0), (70, 1)])
async def test_handlers_take_turns_and_timers_keep_their_place_among_events(scene, record, reading_at, silences):
    pump = await pump_on(scene)
    await pump.send("service", 100)
    await scene.advance(reading_at)
    await pump.send("reading", {"bar": 3})
    assert (await fields(pump))["bar"] == 1
    assert [wait.waits_for for wait in (await pump.status()).waiting] == ["2 of 2", "a timer", "a timer"]

    await scene.advance(100 - reading_at)

    notes = ["paged seal", "paged valve", *["paged silence"] * silences]
    assert await fields(pump) == {"id": 7, "state": "normal", "bar": 3, "notes": notes}
    assert await replay_differences(record.publications, record.logs, True) == []


@pytest.mark.parametrize(
    ("event_type", "data", "code", "words"),
    [
        ("reading", {"bar": "high"}, 400, "the data of 'reading' does not fit"),
        ("reading", {"bar": -1}, 500, r"the handler reading failed at test_entities.py:\d+: ArithmeticError: a vacuum"),
        ("raeding", None, 409, "Pump has no handler for 'raeding'"),
        ("misuse", "reply", 500, "the reply is not JSON"),
        ("misuse", "timer", 500, "the timer 'unknown' has no handler"),
        ("misuse", "ask itself", 500, "ctx.request to its own run is for workflow functions"),
        ("misuse", "receive", 500, "ctx.receive is for workflow functions"),
    ],
)
async def test_a_bad_event_is_a_dead_letter_and_leaves_fields_and_timers_alone(scene, event_type, data, code, words):
    pump = await pump_on(scene)
    before = await fields(pump)
    await scene.advance(30)

    with pytest.raises(WorkflowError, match=words) as refused:
        await pump.request(event_type, data)

    assert refused.value.error_detail["code"] == code
    assert [letter.event["event_type"] for letter in await scene.dead_letters()] == [event_type]
    await pump.send("level")
    assert await fields(pump) == before
    await scene.advance(30)
    assert (await pump.status()).machine_state == "silent"


async def test_a_field_that_could_not_be_read_back_is_refused_at_once(scene):
    pump = await pump_on(scene)
    await pump.send("misuse", "field")

    assert "the fields cannot be stored: Expected `float`, got `str` - at `$.bar`" in (await reasons(scene))[0]
    assert await pump.request("level") == 1


async def test_a_timer_whose_handler_failed_can_be_sent_again(scene):
    scene.mock(page, ConnectionError("no signal"), "paged at last")
    pump = await pump_on(scene)
    await scene.advance(60)
    assert (await pump.status()).machine_state == "normal"

    await scene.board.dead_letters.resend()
    await scene.advance()
    assert (await fields(pump))["notes"] == ["paged at last"]


async def test_a_cancel_lets_the_handler_clean_up_and_loses_no_event(scene):
    paged = scene.mock(page, "ok")
    pump = await pump_on(scene)
    await pump.send("service", 100)
    await scene.emit("pumps", "reading", {"id": 7, "bar": 2})

    await pump.cancel()

    assert (await pump.status()).state == "cancelled"
    assert paged.calls == [{"text": "called off"}]
    assert sorted(letter.event["event_type"] for letter in await scene.dead_letters()) == ["reading", "service"]


async def test_events_behind_the_last_handler_go_to_the_next_run(scene):
    pump = await pump_on(scene)
    await pump.send("service", 10)
    await pump.send("retire", "worn")
    await scene.emit("pumps", "reading", {"id": 7, "bar": 2})
    await scene.advance(10)

    assert await fields(pump) == {"id": 7, "state": "normal", "bar": 2, "notes": []}


@callboard.workflow
async def inspector(ctx: Context) -> list:
    await ctx.emit("reading", Reading(4), to="pump:1", start=Pump, input={"id": 1})
    refused = await ctx.request("pump:1", "reading", "nonsense").outcome()
    child = ctx.child(Pump, Pump(2), id="pump:2")
    await ctx.emit("retire", "inspected", to=child.id)
    return [await ctx.request("pump:1", "level"), refused.error_type, (await child)["why"]]


DOCUMENT = """
header: {schema_version: 2.0.0, workflow_name: visitor}
output: '{{ level["data"] }}'
main:
  tasks:
    - emit_event:
        target_workflow_id: 'pump:3'
        event_type: reading
        data: {bar: 5}
        entity_workflow: {ref: {name: Pump}, input: {id: 3}}
    - request: {target_workflow_id: 'pump:3', event_type: level}
      output: {as: level}
"""


async def test_other_workflows_start_it_and_ask_it(scene, tmp_path):
    (document := tmp_path / "visitor.yaml").write_text(DOCUMENT)

    assert await (await scene.start(inspector)).output == [4, "EventDeliveryError", "inspected"]
    assert await (await scene.start(document)).output == 5


class Counting:
    @on("add")
    @on("add", topic="other")
    async def add(self, ctx: Context, amount: Decimal) -> Decimal:
        self.total += amount
        return self.total

    @on(None)
    async def anything(self, ctx: Context, event: Event) -> None:
        ctx.reply(event, event.event_type, metadata={"note": "by hand"})


@entity
class Till(Counting, Struct, rename="upper", omit_defaults=True):
    total: Decimal = Decimal(0)


@entity(name="purse")
class Purse(Counting, pydantic.BaseModel, extra="forbid"):
    total: Decimal = pydantic.Field(default=Decimal(0), ge=0)


@pytest.mark.parametrize("cls", [Till, Purse])
async def test_structs_and_models_are_entities_too_and_inherit_handlers(scene, cls):
    run = await scene.start(cls)

    assert [await run.request("add", amount, returns=Decimal) for amount in (5, -5, "0.1")] == [5, 0, Decimal("0.1")]
    assert await run.request("hello") == "hello"
    assert await reasons(scene) == []


async def test_a_models_constraints_guard_the_state(scene):
    with pytest.raises(Refused, match="greater than or equal to 0"):
        await scene.start(Purse, {"total": -1})
    run = await scene.start(Purse, {"total": 3})
    with pytest.raises(WorkflowError, match="greater than or equal to 0"):
        await run.request("add", -4)
    assert await run.request("add", 0, returns=Decimal) == 3


@entity
@dataclass
class Gauge:
    state: Literal["on", "off"] = "on"
    level: float | None = 0.0
    count: int = 0

    @on("set")
    async def set(self, ctx: Context, assignments: dict[str, Any]) -> str:
        before = repr([*map(partial(getattr, self), ("state", "level", "count")), hasattr(self, "stray")])
        for name, value in assignments.items():
            setattr(self, name, math.inf if value == "inf" else value)
        return before


async def test_a_handler_sees_just_what_a_reload_would_give_it(scene):
    rng, gauge = random.Random(1), await scene.start(Gauge)
    expected = {"state": "on", "level": 0.0, "count": 0}
    good = {"state": ["on", "off"], "level": [None, 2, 2.5], "count": [1, 2**70], "stray": [1]}
    bad = {"state": ["dim", 1], "level": ["inf", True], "count": [True, 1.5, None]}
    for _ in range(60):
        assignments = {name: rng.choice(good[name]) for name in rng.sample(sorted(good), 2)}
        if rng.random() < 0.3:
            name = rng.choice(sorted(bad))
            with pytest.raises(WorkflowError, match="the fields cannot be stored"):
                await gauge.request("set", assignments | {name: rng.choice(bad[name])})
            continue
        assert await gauge.request("set", assignments) == repr([*expected.values(), False])
        expected |= {name: assignments[name] for name in expected if name in assignments}
        expected["level"] = expected["level"] and float(expected["level"])


def version(limit, *, more=(), first="first"):
    """Of one entity, as a change of its file would give it."""

    class Handlers:
        @on("reading")
        async def reading(self, ctx: Context, bar: float) -> dict:
            self.count += 1
            for name, *_ in more:
                setattr(self, name, getattr(self, name) + 1)
            return {"is_high": bar > limit, **vars(self)}

        @on("slow")
        async def slow(self, ctx: Context) -> None:
            logging.getLogger("tank").warning("begun")
            await ctx.call(page, first)
            await ctx.sleep(60)
            logging.getLogger("tank").warning("rested")
            self.count += limit

    members = [*more, ("count", int, 0)]
    return entity(make_dataclass("Tank", members, bases=(Handlers,), namespace={"__module__": __name__}, kw_only=True))


async def restart_with(scene, code):
    await scene.deploy(code)
    await scene.crash_and_restart()


async def test_it_takes_new_code_at_its_next_event_and_keeps_new_fields_through_a_rollback():
    async with AsyncStage() as scene:
        tank = await scene.start(version(8))
        assert await tank.request("reading", 6) == {"is_high": False, "count": 1}

        await restart_with(scene, version(5, more=[("since", int, 0)]))
        assert await tank.request("reading", 6) == {"is_high": True, "count": 2, "since": 1}

        await restart_with(scene, version(8))
        assert await tank.request("reading", 6) == {"is_high": False, "count": 3}

        await restart_with(scene, version(5, more=[("since", int, 0)]))
        assert await tank.request("reading", 6) == {"is_high": True, "count": 4, "since": 2}


@pytest.mark.parametrize(("first", "pages"), [("first", ["first"]), ("other", ["first", "other"])])
async def test_a_waiting_handler_goes_on_under_new_code_with_what_it_has_done(first, pages, caplog):
    async with AsyncStage() as scene:
        paged = scene.mock(page, "ok")
        tank = await scene.start(version(8))
        await tank.send("slow")
        await scene.advance(30)

        await restart_with(scene, version(5, first=first))
        await scene.advance(30)

        assert await fields(tank) == {"count": 5}
        assert [call["text"] for call in paged.calls] == pages
        warnings = [item.detail for item in await tank.history() if item.kind == "warning"]
        assert ["no longer calls activity 'page'" in warning for warning in warnings] == [True] * (len(pages) - 1)
        assert [record.message for record in caplog.records if record.name == "tank"] == ["begun", "rested"]


async def test_fields_that_do_not_fit_new_code_park_it_with_its_events_until_code_fits():
    async with AsyncStage() as scene:
        tank = await scene.start(version(8))
        await restart_with(scene, version(8, more=[("since", int)]))
        await tank.send("reading", 1)
        status = await tank.status()
        assert (status.state, status.parked_for) == ("parked", "changed_code")
        assert "missing required field `since`" in status.reason

        await restart_with(scene, version(8, more=[("since", int, 0)]))
        assert await fields(tank) == {"count": 1, "since": 1}


def declaring(cls_options=None, **members):
    async def fine(self, ctx): ...

    return entity(dataclass(**cls_options or {})(type("Thing", (), members or {"fine": on("x")(fine)})))


async def _waits(self, ctx): ...
async def _also_waits(self, ctx): ...
async def _takes_too_much(self, ctx, one, two): ...
async def _takes_a_logger(self, ctx, data: logging.Logger): ...


@pytest.mark.parametrize(
    ("cls", "words"),
    [
        (entity(type("Thing", (), {})), "must be a dataclass, a Struct or a Pydantic model"),
        (declaring({"frozen": True}), "is frozen"),
        (declaring(__annotations__={"log": logging.Logger}), "in Thing.log, JSON has no form for 'Logger'"),
        (declaring(unmarked=None), "has no handler"),
        (declaring(a=on("x")(_waits), b=on("x")(_also_waits)), "has two handlers for 'x', a and b"),
        (declaring(a=on("x")(lambda self, ctx: None)), "'a' must be an async def"),
        (declaring(a=on("x")(_takes_too_much)), r"must take \(self, ctx\) or \(self, ctx, data\)"),
        (declaring(a=on("x")(_takes_a_logger)), "has an annotation on its data that cannot be used"),
    ],
)
async def test_a_class_that_cannot_be_an_entity_is_refused_with_its_line(cls, words):
    async with AsyncStage() as scene:
        with pytest.raises(Refused, match=rf"test_entities.py:\d+: .*{words}"):
            await scene.deploy(cls)


async def test_a_terminated_run_shows_the_event_that_its_handler_had_in_hand(scene):
    pump = await pump_on(scene)
    await pump.send("service", 100)

    await pump.terminate()

    assert [item.name for item in await pump.history() if item.kind == "unconsumed"] == ["service"]
    assert await pump.query("bar") == 1


@pytest.mark.parametrize(("first", "words"), [(0, "is now a function"), (1, "is now an entity")])
async def test_a_name_that_goes_from_a_class_to_a_function_or_back_parks_the_runs(first, words):
    @callboard.workflow(name="Tank")
    async def function(ctx: Context) -> None:
        await ctx.receive("never")

    kinds = [version(8), function]
    async with AsyncStage() as scene:
        tank = await scene.start(kinds[first])
        await restart_with(scene, kinds[1 - first])
        await tank.send("reading", 1)
        assert words in (await tank.status()).reason
