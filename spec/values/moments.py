"""Times as the engine keeps them, in microseconds since the Unix epoch, and as users see them."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def as_datetime(time_us: int) -> datetime:
    try:
        return EPOCH + timedelta(0, 0, time_us)
    except OverflowError:  # Only in a damaged run, and describing that must not stop the node.
        return datetime.max.replace(tzinfo=UTC)


def as_microseconds(moment: datetime) -> int:
    """Exactly, which going through `timestamp()` and a float is not."""
    return (moment - EPOCH) // timedelta(microseconds=1)


def timestamp(moment: datetime) -> str:
    """In ISO 8601, to the millisecond, and with `Z` for UTC."""
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
