"""Values on their way into and out of annotated Python types."""

import dataclasses
import math
import subprocess
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field

from callboard.spec.values.long_numbers import LongNumber
from callboard.spec.values.python_values import field_keys, inward, outward
from callboard.spec.values.type_checks import check_type

T = TypeVar("T")
DIGITS = "1.000000000000000001"


class Line(BaseModel):
    sku: str
    count: int = Field(1, gt=0)

    @pydantic.field_validator("sku")
    @classmethod
    def lower(cls, sku):
        if " " in sku:
            raise ValueError("no spaces")
        return sku.lower()


class Aliased(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    placed_at: datetime = Field(alias="placedAt")
    patience: timedelta
    tags: set[str]


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Page(BaseModel, Generic[T]):
    items: list[T]


class Tree(BaseModel):
    below: list["Tree"] = []


class Point(msgspec.Struct):
    x: int


class HoldsAStruct(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    points: list[Point]


class HoldsAModel(msgspec.Struct, rename="camel", tag=True):
    first_line: Line


class Other(msgspec.Struct, tag=True):
    pass


@dataclasses.dataclass
class Plain:
    lines: list[Line]

    def __post_init__(self):
        if not self.lines:
            raise ValueError("no lines")


@dataclasses.dataclass
class WithField:
    count: int = Field(gt=0)


@pydantic.dataclasses.dataclass
class Checked:
    count: Annotated[int, Field(gt=0)]


class Keyed(TypedDict):
    line: Line


class Pair(NamedTuple):
    line: Line
    size: int


class Price(BaseModel):
    amount: Decimal
    rate: float = 0
    note: Any = None


class StructPrice(msgspec.Struct):
    amount: Decimal
    rate: float = 0
    note: Any = None


LINE, PLAIN_LINE = Line(sku="a", count=2), {"sku": "a", "count": 2}
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("annotation", "value", "plain"),
    [
        (Line, LINE, PLAIN_LINE),
        (Line | None, None, None),
        (dict[int, list[Line]], {7: [LINE]}, {"7": [PLAIN_LINE]}),
        (tuple[Line, int], (LINE, 1), [PLAIN_LINE, 1]),
        (Cat | Dog | int, Dog(), {"kind": "dog"}),
        (Annotated[Cat | Dog, Field(discriminator="kind")], Dog(), {"kind": "dog"}),
        (Page[Line], Page[Line](items=[LINE]), {"items": [PLAIN_LINE]}),
        (Tree, Tree(below=[Tree()]), {"below": [{"below": []}]}),
        (pydantic.RootModel[list[int]], pydantic.RootModel[list[int]]([1]), [1]),
        (pydantic.HttpUrl, pydantic.HttpUrl("http://shop.example/"), "http://shop.example/"),
        (HoldsAStruct, HoldsAStruct(points=[Point(1)]), {"points": [{"x": 1}]}),
        (Other | HoldsAModel, HoldsAModel(LINE), {"type": "HoldsAModel", "firstLine": PLAIN_LINE}),
        (Plain, Plain([LINE]), {"lines": [PLAIN_LINE]}),
        (Checked, Checked(3), {"count": 3}),
        (Keyed, {"line": LINE}, {"line": PLAIN_LINE}),
        (Pair, Pair(LINE, 1), [PLAIN_LINE, 1]),
        (Price, Price(amount=Decimal("1.10")), {"amount": "1.10", "rate": 0, "note": None}),
        (
            Aliased,
            Aliased(placedAt=NOON, patience=timedelta(hours=1), tags=set("thequick")),
            {"placedAt": "2030-01-01T12:00:00Z", "patience": "PT1H", "tags": sorted("thequick")},
        ),
    ],
)
def test_a_value_leaves_as_json_and_comes_back_as_it_was(annotation, value, plain):
    check_type(annotation)

    assert outward(value) == plain
    assert inward(plain, annotation) == value


@pytest.mark.parametrize(
    ("annotation", "plain", "message"),
    [
        (Line, {"sku": "a", "count": -4}, "greater than 0 - at `$.count`"),
        (list[Line], [PLAIN_LINE, {"sku": "a b"}], "no spaces - at `$[1].sku`"),
        (HoldsAModel, {"firstLine": {}}, "Field required - at `$.firstLine.sku`"),
        (HoldsAStruct, {"points": [{"x": "1"}]}, "got `str` - at `$.points[0].x`"),
        (Plain, {"lines": []}, "no lines"),
        (WithField, {"count": -4}, "greater than 0 - at `$.count`"),
        (Checked, {"count": -4}, "greater than 0 - at `$.count`"),
        (Annotated[int, Field(gt=0)], -4, "greater than 0"),
        (dict[str, pydantic.PositiveInt], {"a": -4}, "greater than 0 - at `$.a`"),
    ],
)
def test_validators_run_and_a_misfit_names_its_place(annotation, plain, message):
    with pytest.raises(msgspec.ValidationError) as raised:
        inward(plain, annotation)

    assert str(raised.value).endswith(message)


@pytest.mark.parametrize("cls", [Price, StructPrice])
def test_a_long_number_keeps_its_digits_for_a_decimal_and_is_a_float_elsewhere(cls):
    [price] = inward([dict.fromkeys(("amount", "rate", "note"), LongNumber(DIGITS))], list[cls])

    assert repr((price.amount, price.rate, price.note)) == repr((Decimal(DIGITS), 1.0, 1.0))
    assert inward({"amount": 0.1}, cls).amount == Decimal("0.1")
    assert inward({"amount": 10**30 + 1}, cls).amount == 10**30 + 1


@pytest.mark.parametrize("number", [math.inf, -math.inf, math.nan, Decimal("NaN")])
def test_a_number_that_is_not_finite_crosses_in_neither_direction(number):
    for value in (number, {"a": [number]}, StructPrice(Decimal(1), number), Price(amount=1, note=[number])):
        with pytest.raises(ValueError, match="not a finite number"):
            outward(value)
    for annotation in (Any, dict[str, float | None], Price, StructPrice):
        with pytest.raises(msgspec.ValidationError, match="not a finite number"):
            inward({"amount": 1, "rate": number}, annotation)


@pytest.mark.parametrize("cls", [Price, StructPrice])
def test_text_that_spells_no_number_is_refused_only_where_a_number_is_wanted(cls):
    assert inward({"amount": 1, "note": "NaN"}, cls).note == "NaN"
    with pytest.raises(msgspec.ValidationError, match=r"not a finite number.* at `\$.amount`"):
        inward({"amount": "NaN"}, cls)


class Socket:
    pass


@dataclasses.dataclass
class Job:
    files: list[Path]


class Wired(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    socket: Socket


class Login(BaseModel):
    password: pydantic.SecretStr


class Mistaken(msgspec.Struct):
    count: int = Field(gt=0)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (Socket | None, "no form for 'Socket'"),
        (list[Job], "in Job.files, JSON has no form for 'Path'"),
        (Callable[[], int], "no form for 'Callable'"),
        (Wired, "in Wired, JSON has no form for 'Socket'"),
        (Login, "pass the secret's name"),
        (Mistaken, "in Mistaken.count, Pydantic's Field would be its default"),
    ],
)
def test_a_type_that_cannot_cross_is_refused_with_its_place(annotation, message):
    with pytest.raises(TypeError, match=message):
        check_type(annotation)


def test_the_keys_of_a_class_are_those_that_it_reads():
    assert field_keys(HoldsAModel) == ("firstLine",)
    assert field_keys(Aliased) == ("placedAt", "placed_at", "patience", "tags")
    assert field_keys(list[Line]) is field_keys(pydantic.RootModel[int]) is None


WITHOUT_PYDANTIC = """
import asyncio, dataclasses, sys
sys.modules["pydantic"] = sys.modules["pydantic_core"] = None
import callboard

@dataclasses.dataclass
class Box:
    size: int

@callboard.activity
def grow(box: Box) -> Box:
    return Box(box.size + 1)

@callboard.workflow
async def pack(ctx, box: Box) -> int:
    return (await ctx.call(grow, box)).size

async def main():
    async with callboard.memory(pack, grow) as board:
        print(await board.execute(pack, Box(1)))

asyncio.run(main())
"""


def test_pydantic_need_not_be_installed():
    done = subprocess.run([sys.executable, "-c", WITHOUT_PYDANTIC], capture_output=True, text=True)

    assert done.stdout == "2\n", done.stderr
