"""Python workflows that each show one rule. What a case gives, or the type that it fails with, is in `EXPECTED`."""

import asyncio
import json
from dataclasses import dataclass
from datetime import timedelta

from callboard import (
    ActivityError,
    Cancelled,
    ChildError,
    Context,
    EventDeliveryError,
    NotDurableError,
    ReplyError,
    RequestTimeoutError,
    Retry,
    WorkflowError,
    activity,
    workflow,
)

EXPECTED = {}


def gives(expected, **options):
    def declare(function):
        EXPECTED[function.__name__] = expected
        return workflow(**options)(function)

    return declare


@dataclass
class Parcel:
    grams: int
    wait: timedelta = timedelta(minutes=1)


@activity
async def double(parcel: Parcel) -> Parcel:
    return Parcel(parcel.grams * 2, parcel.wait * 2)


@activity
def fail(kind: str) -> None:
    raise WorkflowError(f"attempt {activity.info().attempt}", error_type=kind)


@activity
async def mislead() -> int:
    return "seven"


@workflow
async def nap(ctx: Context, seconds: float) -> float:
    await ctx.sleep(seconds)
    if seconds % 2:
        raise KeyError(seconds)
    return seconds


@workflow
async def listener(ctx: Context) -> str:
    return (await ctx.receive(None, str)).data


async def error_of(future):
    outcome = await future.outcome()
    return [type(outcome).__name__, outcome.error_type]


@gives([6, 120.0])
async def values_cross_by_their_annotations(ctx):
    parcel = await ctx.call(double, Parcel(3))
    return [parcel.grams, parcel.wait]


@workflow
async def echo(ctx, parcels: list[Parcel]):
    return parcels


@gives([{"grams": 1, "wait": 60.0}])
async def a_dataclass_that_was_read_keeps_its_defaults_when_it_is_passed_on(ctx):
    return await ctx.child(echo, [{"grams": 1}])


@gives([["WorkflowError", "ValidationError"], ["ChildError", "ValidationError"]])
async def a_later_misfit_is_a_validation_error(ctx):
    return [await error_of(ctx.call(mislead)), await error_of(ctx.child(nap, "soon"))]


@gives(["attempt 1", "attempt 3", "attempt 1"])
async def retries_are_opt_in_and_can_be_given_up(ctx):
    thrice = fail.options(retry=Retry(max_attempts=3, give_up_on=["Final"]))
    calls = [ctx.call(fail, "Busy"), ctx.call(thrice, "Busy"), ctx.call(thrice, kind="Final")]
    errors = await ctx.wait([call.outcome() for call in calls])
    assert all(isinstance(error, ActivityError) for error in errors)
    return [error.error_message for error in errors]


@gives([True, 90])
async def the_builtin_delay_is_on_the_workflow_clock(ctx):
    began = ctx.now()
    return [await ctx.call(activity.named("builtin.delay"), duration="90s"), (ctx.now() - began).seconds]


@gives([None, "late", False])
async def a_receive_that_loses_a_race_takes_nothing(ctx):
    loser = ctx.receive("x")
    lost, _ = await ctx.wait([loser, ctx.sleep(5)], 1)
    await ctx.emit("x", "late")
    return [lost, (await ctx.receive("x")).data, loser.done]


@gives("kept")
async def a_wait_that_times_out_takes_nothing(ctx):
    await ctx.emit("a", "kept")
    try:
        await ctx.wait([ctx.receive("a"), ctx.receive("b")], timeout=10)
    except TimeoutError:
        return (await ctx.receive("a", timeout=0)).data


@gives([[1, 2], None])
async def no_event_goes_to_two_receives(ctx):
    for number in (1, 2):
        await ctx.emit("n", number)
    return [[event.data for event in await ctx.wait([ctx.receive("n"), ctx.receive()])], await ctx.receive(timeout=0)]


@gives([[None, "b", "c"], "a"])
async def a_quorum_is_the_first_in_history_and_leaves_the_rest(ctx):
    for name in "cba":
        await ctx.emit(name, name)
    events = await ctx.wait([ctx.receive(name) for name in "abc"], count=2)
    return [[event and event.data for event in events], (await ctx.receive()).data]


@gives(["in time", None])
async def a_timeout_counts_from_the_call_whenever_it_is_awaited(ctx):
    early, late = ctx.receive("early", timeout=10), ctx.receive("late", timeout=10)
    await ctx.emit("early", "in time")
    await ctx.sleep(20)
    await ctx.emit("late")
    return [(await early).data, await late]


@gives([["WorkflowError", "ValidationError"], 2])
async def an_event_that_does_not_fit_is_taken(ctx):
    for data in ("one", 2):
        await ctx.emit("n", data)
    return [await error_of(ctx.receive("n", int)), (await ctx.receive("n", int)).data]


@gives([[None, 4.0, None], "3.0"])
async def a_wait_passes_over_failures_until_its_count_is_out_of_reach(ctx):
    first = await ctx.wait([ctx.child(nap, seconds) for seconds in (1, 4, 6)], 1)
    try:
        await ctx.wait([ctx.child(nap, seconds) for seconds in (3, 1, 8)], 2)
    except ChildError as error:
        return [first, error.error_message]


@gives("ValueError")
async def a_count_above_the_futures_is_refused(ctx):
    await ctx.wait([ctx.sleep(1)], 2)


@gives([["WorkflowError", "Cancelled"], ["ChildError", "Cancelled"], True])
async def cancelled_futures_fail(ctx):
    timer, child = ctx.sleep(60), ctx.child(listener)
    timer.cancel()
    child.cancel()
    return [await error_of(timer), await error_of(child), timer.done]


@workflow
async def stubborn(ctx):
    try:
        await ctx.sleep(60)
    except Cancelled:
        await ctx.sleep(1)
        return "finished anyway"


@gives("finished anyway")
async def a_cancelled_child_that_returns_completes(ctx):
    child = ctx.child(stubborn)
    child.cancel()
    return await child


@gives([["ChildError", "AlreadyStarted"], "hello"])
async def a_childs_id_can_be_chosen_and_sent_to_at_once(ctx):
    first, second = ctx.child(listener, id="ear"), ctx.child(listener, id="ear")
    ctx.emit("word", "hello", to=first.id)
    return [await error_of(second), await first]


@workflow
async def leaver(ctx):
    return [ctx.child(listener).id, ctx.child(listener, detached=True).id]


@gives([True, False])
async def only_a_detached_child_outlives_its_parent(ctx):
    children = await ctx.child(leaver)
    await ctx.sleep(1)
    return [isinstance(await ctx.emit("x", "y", to=child).outcome(), EventDeliveryError) for child in children]


@gives([True, True, True])
async def requests_fail_with_their_own_classes(ctx):
    silent = await ctx.request(ctx.child(nap, 100).id, "q", timeout=5).outcome()
    absent = await ctx.request("nobody", "q").outcome()
    await ctx.emit("plain")
    try:
        ctx.reply(await ctx.receive())
    except ReplyError:
        return [isinstance(silent, RequestTimeoutError), isinstance(absent, EventDeliveryError), True]


@gives("WorkflowTimeoutError", timeout=100)
async def the_timeout_spans_continue_as_new(ctx):
    await ctx.sleep(30)
    ctx.continue_as_new()


@gives([3, 3, 3])
async def continue_as_new_unwinds_and_draws_fresh_ids(ctx, ids: list[str] | None):
    ids = [*(ids or ()), str(ctx.uuid())]
    if len(ids) == 3:
        await ctx.emit("left")
        return [len(ids), len(set(ids)), sum([await ctx.receive(timeout=0) is not None for _ in range(5)])]
    try:
        ctx.continue_as_new(ids)
    finally:
        await ctx.emit("left")


@gives(None)
async def a_queued_activitys_failure_does_not_reach_the_run(ctx):
    ctx.queue(fail, "Ignored")
    await ctx.sleep(5)


@gives(["ctx.sleep", "ctx.sleep", "ctx.wait", "ctx.call(fail"])
async def what_cannot_be_replayed_names_its_fix(ctx):
    found = []
    attempts = (
        lambda: asyncio.sleep(1),
        lambda: asyncio.sleep(0),
        lambda: asyncio.gather(ctx.sleep(1)),
        lambda: fail("X"),
    )
    for attempt, fix in zip(attempts, ("ctx.sleep", "ctx.sleep", "ctx.wait", "ctx.call(fail"), strict=True):
        try:
            await attempt()
        except NotDurableError as error:
            found.append(fix if fix in str(error) else str(error))
    return found


@gives("ValidationError")
async def a_result_must_be_json(ctx):
    return object()


@gives("SystemExit")
async def exiting_ends_only_the_run(ctx):
    raise SystemExit(3)


async def after(ctx, seconds, seen):
    await ctx.sleep(seconds)
    seen.append(seconds)
    return (await ctx.call(double, Parcel(seconds))).grams


@gives([[60, 20, 40], [10, 20, 30], 30])
async def branches_run_side_by_side(ctx):
    began, seen = ctx.now(), []
    results = await ctx.wait([ctx.spawn(after(ctx, seconds, seen)) for seconds in (30, 10, 20)])
    return [results, seen, (ctx.now() - began).seconds]


@gives(["KeyError", ["WorkflowError", "KeyError"]])
async def a_branchs_error_reaches_whoever_awaits_it(ctx):
    async def lose():
        await ctx.sleep(1)
        raise KeyError("lost")

    branch = ctx.spawn(lose())
    try:
        await branch
    except KeyError as error:
        return [type(error).__name__, await error_of(branch)]


@gives([["WorkflowError", "Cancelled"], ["cleaned up"]])
async def a_cancelled_branch_may_clean_up(ctx):
    seen = []

    async def linger():
        try:
            await ctx.sleep(60)
        finally:
            await ctx.sleep(1)
            seen.append("cleaned up")

    branch = ctx.spawn(linger())
    await ctx.sleep(1)
    branch.cancel()
    return [await error_of(branch), seen]


@gives([1, 2, 3])
async def branches_that_wait_for_the_same_event_get_them_in_turn(ctx):
    async def take():
        return (await ctx.receive("n")).data

    branches = [ctx.spawn(take()) for _ in range(3)]
    await ctx.sleep(1)
    for number in (1, 2, 3):
        ctx.emit("n", number)
    return await ctx.wait(branches)


@workflow
async def tidy(ctx):
    seen = []

    async def linger():
        try:
            await ctx.sleep(60)
        except Cancelled:
            await ctx.sleep(5)
            seen.append("branch")

    try:
        await ctx.wait([ctx.spawn(linger()), ctx.sleep(60)])
    except Cancelled:
        return [*seen, "main"]


@gives(["branch", "main"])
async def a_cancelled_runs_branches_clean_up_before_its_function_does(ctx):
    child = ctx.child(tidy)
    await ctx.sleep(1)
    child.cancel()
    return await child


@gives("TypeError")
async def only_a_coroutine_can_be_spawned(ctx):
    ctx.spawn(ctx.sleep(1))


class Declined(Exception):
    def __init__(self, card, reason):
        super().__init__(f"{card}: {reason}")


@activity
def go_wrong(how: str) -> None:
    if how == "own":
        raise Declined("4000", "expired")
    if how == "builtin":
        raise ConnectionResetError("gone")
    json.loads("{")


@gives([["4000: expired", True], "ConnectionResetError", "JSONDecodeError"])
async def an_activitys_own_exception_class_can_be_caught(ctx):
    found = []
    for how in ("own", "builtin", "imported"):
        try:
            await ctx.call(go_wrong, how)
        except Declined as error:
            found.append([str(error), isinstance(error, ActivityError)])
        except (ConnectionError, json.JSONDecodeError) as error:
            found.append(error.error_type)
    return found


@gives([2, None])
async def a_receive_can_set_misfits_aside(ctx):
    for data in ("one", 2, "three"):
        await ctx.emit("n", data)
    first = await ctx.receive("n", int, on_misfit="dead_letter")
    return [first.data, await ctx.receive("n", int, on_misfit="dead_letter", timeout=5)]


@workflow
async def adder(ctx, total: int):
    while True:
        event = await ctx.receive("add", int)
        total += event.data
        if "correlation_id" in event.metadata:
            ctx.reply(event, total)


@gives("WorkflowSpecError")
async def an_emit_cannot_start_what_is_not_published(ctx):
    await ctx.emit("add", 1, to="sum", start=workflow.named("unknown"))


@gives(103)
async def an_emit_starts_its_receiver_unless_that_is_running(ctx):
    await ctx.emit("add", 1, to="sum", start=adder, input=100)
    await ctx.emit("add", 2, to="sum", start=adder, input=500)
    return await ctx.request("sum", "add", 0)
