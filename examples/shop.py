"""The activities of order.yaml. A real shop would call its warehouse, bank and courier here."""

from dataclasses import dataclass

from callboard import Retry, WorkflowError, activity

PRICES_IN_CENTS = {"kettle": 3900, "teapot": 2450}
COURIERS = {"Norway": "Fjord Express", "Portugal": "Atlantic Post"}
UNTIL_IT_WORKS = Retry(max_attempts=0, max_delay=60)


@dataclass
class Reservation:
    sku: str
    quantity: int
    cents: int


@dataclass
class Charge:
    id: str
    cents: int


@activity
def reserve_stock(sku: str, quantity: int) -> Reservation:
    if sku not in PRICES_IN_CENTS:
        raise WorkflowError(f"we have no {sku}", "OutOfStock")
    return Reservation(sku, quantity, PRICES_IN_CENTS[sku] * quantity)


@activity(retry=UNTIL_IT_WORKS)
def release_stock(reservation: Reservation) -> str:
    return f"released {reservation.quantity} x {reservation.sku}"


@activity(retry=Retry(max_attempts=3, give_up_on=["CardDeclined"]), timeout=10)
def charge_card(card: str, cents: int) -> Charge:
    if card == "0000":
        raise WorkflowError("the card was declined", "CardDeclined")
    # The key is the same on every attempt, so a bank that is given it charges once.
    return Charge(id=activity.info().key, cents=cents)


@activity(retry=UNTIL_IT_WORKS)
def refund_card(charge: Charge) -> str:
    return f"refunded {charge.cents} cents"


@activity
def book_courier(country: str) -> str:
    if country not in COURIERS:
        raise WorkflowError(f"no courier goes to {country}", "NoCourier")
    return COURIERS[country]
