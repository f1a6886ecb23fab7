"""What the API, the workflow and its activities all share."""

from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field


class Line(BaseModel):
    sku: str
    count: int = Field(gt=0)
    price: Decimal = Field(ge=0, decimal_places=2)


class Order(BaseModel):
    card: str
    country: str
    lines: list[Line] = Field(min_length=1)

    @property
    def total(self) -> Decimal:
        return sum((line.count * line.price for line in self.lines), Decimal())


class Parcel(BaseModel):
    grams: int = Field(gt=0)


class Receipt(BaseModel):
    charged: Decimal
    courier: str


class Progress(BaseModel):
    stage: Literal["paying", "packing", "shipping", "shipped", "undoing", "undone"] = "paying"
    done: list[str] = []
    problem: str | None = None
