from __future__ import annotations

import asyncio
import functools
import inspect
import math
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from types import ModuleType
from unittest.mock import Mock

import pytest
from msgspec import Struct

from callboard.activities.authoring.functions import Retry, activities_in, activity, declaration
from callboard.spec.errors import PermanentError, Refused, WorkflowError
from callboard.spec.program.activities import RetryPolicy, Terms


@activity
def weigh(parcel: Parcel, scale: int = 1) -> int:
    """Defined before the class that it names."""
    return parcel.grams * scale


@dataclass
class Parcel:
    grams: int
    sent: datetime | None = None


class Route(Struct):
    takes: timedelta
    then: Route | None = None


class Size(Enum):
    SMALL = "s"


@pytest.fixture
def call(runner, context):
    return lambda function, /, **given: runner.run(declaration(function).execute(given, context))


def test_an_activity_is_still_a_plain_function(runner):
    @activity(name="double")
    async def twice(n):
        return n * 2

    assert weigh(Parcel(3), 2) == 6
    assert (weigh.__name__, list(inspect.signature(weigh).parameters)) == ("weigh", ["parcel", "scale"])
    assert inspect.iscoroutinefunction(twice)
    assert runner.run(twice(4)) == 8


def test_by_default_it_has_one_attempt_no_timeout_and_its_parameters_as_fields():
    declared = declaration(weigh)
    terms = declared.terms({})

    assert (declared.name, declared.fields, declared.required) == ("weigh", {"parcel", "scale"}, {"parcel"})
    assert (terms.policy.max_attempts, terms.policy.timeout_sec, terms.unsafe_to_repeat) == (1, None, False)
    assert declaration(weigh) is declared


def test_options_become_the_types_own_policy():
    retry = Retry(5, timedelta(seconds=3), 1.5, 20, give_up_on=[KeyError, "Declined"])
    stated = activity(retry=retry, timeout=timedelta(minutes=1))(lambda: None)
    usual = activity(retry=Retry())(lambda: None)

    assert declaration(stated).terms({}) == Terms(RetryPolicy(5, 60, None, 3, 1.5, 20, ("KeyError", "Declined")))
    assert declaration(usual).terms({}) == Terms(RetryPolicy(4, None, None, 1, 2, math.inf))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"name": ""}, "name"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": -1}, "timeout"),
        ({"retry": 3}, "retry"),
        ({"retry": Retry(max_attempts=-1)}, "max_attempts"),
        ({"retry": Retry(delay="later")}, "delay"),
        ({"retry": Retry(backoff=0.5)}, "backoff"),
        ({"retry": Retry(give_up_on="KeyError")}, "give_up_on"),
    ],
)
def test_a_wrong_option_is_named(options, named):
    with pytest.raises(ValueError, match=named):
        activity(**options)


def test_arguments_are_converted_from_their_annotations(call):
    received = []

    @activity
    def take(parcel: Parcel, route: Route, size: Size, price: Decimal, raw: bytes, *, stock: dict[int, float], loose):
        received.extend([parcel, route, size, price, raw, stock, loose])

    noon = datetime(2031, 5, 4, 12, tzinfo=UTC)
    route = {"takes": timedelta(seconds=1.5), "then": {"takes": 60}}
    call(
        take,
        parcel={"grams": 2, "sent": noon},
        route=route,
        size="s",
        price=Decimal("0.10"),
        raw=b"\xff",
        stock={7: 1},
        loose=(noon,),
    )

    assert received == [
        *(Parcel(2, noon), Route(timedelta(seconds=1.5), Route(timedelta(minutes=1))), Size.SMALL),
        *(Decimal("0.10"), b"\xff", {7: 1.0}, ["2031-05-04T12:00:00+00:00"]),
    ]


def test_null_selects_the_default_unless_the_annotation_asks_for_none(call):
    @activity
    def pick(needed, typed: int = 1, untyped=2, optional: int | None = 3):
        return [needed, typed, untyped, optional]

    assert call(pick, needed=None, typed=None, untyped=None, optional=None) == [None, 1, 2, None]


def test_a_function_with_keyword_arguments_takes_any_field(call):
    @activity
    def total(**parcels: Parcel):
        return sum(parcel.grams for parcel in parcels.values())

    assert declaration(total).fields is None
    assert call(total, a={"grams": 1}, function={"grams": 2}) == 3


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "'parcel' is required"),
        ({"parcel": None}, "'parcel' does not fit"),
        ({"parcel": {"grams": "2"}}, r"'parcel' does not fit.*grams"),
        ({"parcel": {"grams": 2}, "scales": 1}, "unknown field 'scales'; did you mean 'scale'"),
    ],
)
def test_input_that_does_not_fit_is_a_validation_error_that_names_the_field(call, given, message):
    with pytest.raises(PermanentError, match=message) as caught:
        call(weigh, **given)
    assert caught.value.error_type == "ValidationError"


def test_a_result_becomes_plain_json(call):
    class Ratio(float):
        pass

    parcel = Parcel(2, datetime(2031, 5, 4, tzinfo=UTC))
    result = call(activity(lambda: {1: (parcel, Route(timedelta(minutes=1)), {Size.SMALL}, Ratio(0.5), None)}))

    assert result == {
        "1": [{"grams": 2, "sent": "2031-05-04T00:00:00+00:00"}, {"takes": 60, "then": None}, ["s"], 0.5, None]
    }


def test_a_result_that_is_not_json_is_a_validation_error(call):
    circle = []
    circle.append(circle)

    with pytest.raises(PermanentError, match=r"the result is not JSON.*'object'"):
        call(activity(lambda: {"a": object()}))
    with pytest.raises(PermanentError, match="the result contains itself"):
        call(activity(lambda: circle))


def test_a_def_runs_in_a_thread_and_an_async_def_on_the_loop(call):
    async def on_loop():
        return threading.get_ident()

    assert call(activity(on_loop)) == threading.get_ident()
    assert call(activity(lambda: threading.get_ident())) != threading.get_ident()


def test_info_describes_the_attempt_and_shows_a_cancellation_that_comes_later(call, context):
    @activity
    def watch():
        info = activity.info()
        before = info.cancelled
        context.cancelled = True
        return [info.key, info.attempt, info.workflow_id, before, info.cancelled]

    assert call(watch) == ["call-1", 2, "run-1", False, True]
    with pytest.raises(RuntimeError, match="only in an activity"):
        watch()


def test_an_ordinary_exception_is_left_for_the_engine(call):
    with pytest.raises(ZeroDivisionError):
        call(activity(lambda: 1 / 0))


def test_exits_and_other_signals_fail_only_the_attempt(call):
    async def leave():
        sys.exit(3)

    async def await_the_cancelled():
        future = asyncio.Future()
        future.cancel()
        await future

    def interrupt():
        raise KeyboardInterrupt

    for function, error_type in [
        (leave, "SystemExit"),
        (lambda: sys.exit(3), "SystemExit"),
        (interrupt, "KeyboardInterrupt"),
        (lambda: next(iter([])), "StopIteration"),
        (await_the_cancelled, "CancelledError"),
    ]:
        with pytest.raises(WorkflowError) as caught:
            call(activity(function))
        assert caught.value.error_type == error_type


def test_the_engine_can_still_cancel_an_attempt(runner, context):
    @activity
    async def hang():
        await asyncio.Future()

    async def time_out():
        async with asyncio.timeout(0):
            await declaration(hang).execute({}, context)

    with pytest.raises(TimeoutError):
        runner.run(time_out())


def test_other_decorators_run_on_either_side_of_it(call):
    def doubling(function):
        return functools.wraps(function)(lambda n: function(n=n * 2))

    @doubling
    @activity
    @doubling
    async def echo(n: int):
        return n

    assert call(echo, n=1) == 4


def test_a_bound_method_can_be_an_activity(call):
    class Till:
        rate = 3

        @activity
        def price(self, count: int):
            return count * self.rate

    assert call(Till().price, count=2) == 6


def test_a_module_offers_its_marked_functions_and_nothing_else():
    module = ModuleType("shop")
    vars(module).update(weigh=weigh, alias=weigh, renamed=activity(name="scale")(weigh), mock=Mock(), plain=len)

    assert list(activities_in(module)) == ["weigh", "scale"]
    with pytest.raises(Refused, match="'len' is not an activity"):
        declaration(len)
