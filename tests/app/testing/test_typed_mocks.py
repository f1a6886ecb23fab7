"""A mock of an activity's function is called as that function would be."""

from unittest.mock import Mock

import pytest
from pydantic import BaseModel, Field

from callboard import WorkflowError, activity, workflow


class Parcel(BaseModel):
    grams: int = Field(gt=0)


@activity
def postage(parcel: Parcel, zone: str = "home") -> str:
    raise AssertionError("it is mocked")


@workflow
async def send(ctx, parcel):
    return await ctx.call(postage, parcel)


async def awaited(parcel):
    return f"{parcel.grams} home"


@pytest.mark.parametrize(
    "answer",
    [
        lambda parcel, zone: f"{parcel.grams} {zone}",
        lambda **given: f"{given['parcel'].grams} home",
        awaited,
        Mock(side_effect=lambda parcel: f"{parcel.grams} home"),
    ],
)
def test_a_mock_gets_the_models_and_the_defaults_of_the_real_function(stage, answer):
    mock = stage.mock(postage, answer)

    assert stage.start(send, {"grams": 30}).output == "30 home"
    assert mock.calls == [{"parcel": {"grams": 30}}]


def test_input_that_the_real_function_would_refuse_fails_even_with_a_fixed_answer(stage):
    stage.mock(postage, "free")

    with pytest.raises(WorkflowError, match=r"postage: the field 'parcel' does not fit: .* greater than 0"):
        stage.start(send, {"grams": -4}).result()


def test_a_mock_by_name_gets_json(stage):
    stage.mock("postage", lambda parcel: str(parcel["grams"]))

    assert stage.start(send, {"grams": 30}).output == "30"


def test_a_method_is_mocked_like_a_function(stage):
    class Office:
        @activity
        def postage(self, parcel: Parcel) -> str: ...

    stage.mock(Office().postage, lambda parcel: str(parcel.grams))

    assert stage.start(workflow(name="by_name")(by_name)).output == "30"


async def by_name(ctx):
    return await ctx.call(activity.named("postage"), parcel={"grams": 30})
