"""The warehouse, the bank and the courier. Each only writes what it is asked into a ledger on disk."""

import sqlite3
from contextlib import closing
from decimal import Decimal

from callboard import PermanentError, Retry, activity
from order_service.models import Line, Parcel

PATIENTLY = Retry(max_attempts=0, max_delay=60)


def record(entry: str) -> str:
    """An activity may be called again after a crash. The key is the same then, so the entry counts once."""
    call = activity.info()
    with closing(sqlite3.connect("ledger.db")) as ledger, ledger:
        ledger.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT UNIQUE, order_id TEXT, entry TEXT)")
        ledger.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", (call.key, call.workflow_id, entry))
    return entry


@activity(retry=Retry(), timeout=30)
def reserve(line: Line) -> str:
    return record(f"reserved {line.count} x {line.sku}")


@activity(retry=PATIENTLY, timeout=30)
def release(line: Line) -> str:
    return record(f"released {line.count} x {line.sku}")


@activity(retry=Retry(), timeout=30)
def charge(card: str, amount: Decimal) -> str:
    if card == "0000":
        raise PermanentError("the card was declined", "Declined")
    return record(f"charged {amount}")


@activity(retry=PATIENTLY, timeout=30)
def refund(card: str, amount: Decimal) -> str:
    return record(f"refunded {amount}")


@activity(retry=Retry(), timeout=30)
def book_courier(country: str, parcel: Parcel) -> str:
    if country == "Atlantis":
        raise PermanentError(f"no courier goes to {country}", "NoCourier")
    courier = "Fjord Freight" if parcel.grams > 20_000 else "Fjord Express"
    record(f"booked {courier}")
    return courier
