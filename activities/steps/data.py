"""The steps that work on records: `steps.match`, `steps.table` and `steps.document`."""

from decimal import Decimal
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from callboard.activities.common.declaring import ONCE_WITHOUT_TIMEOUT, declare
from callboard.activities.steps.refusals import failing_the_step
from callboard.spec.errors import Refused
from callboard.spec.program.activities import ActivityContext
from callboard.spec.wording import brief

_FEW_RECORDS = 200


class Match(Struct, frozen=True, kw_only=True, rename="camel"):
    """Pairs records. Gives, for each left one, the index of its partner on the right, or null."""

    left: Any = None
    right: Any = None
    match_on: list[str]
    tolerance: Any = None
    date_window_days: Any = None
    fuzzy_threshold: Any = None
    description_key: str | None = None
    rules: list[Any] = []
    context: dict[str, Any] = {}
    """What the rules read besides the two candidates."""


def _records(side: str, given: Any) -> list[dict[str, Any]]:
    if type(given) is not list:
        found = "null or missing" if given is None else brief(given)
        raise Refused(f"the matcher's {side!r} must be an array of objects, but it is {found}")
    if not {dict}.issuperset(map(type, given)):
        index = next(index for index, record in enumerate(given) if type(record) is not dict)
        raise Refused(f"the matcher's {side!r} must hold only objects, but its item {index} is {brief(given[index])}")
    return given


def _bound(name: str, given: Any, most: int | None = None) -> Decimal | None:
    from callboard.spec.steps.conditions import number_of

    number = number_of(given)
    if given is not None and (number is None or number < 0 or (most is not None and number > most)):
        wanted = "0 or more" if most is None else f"from 0 to {most}"
        raise Refused(f"the matcher's {name!r} must be a number, {wanted}, not {brief(given)}")
    return number


async def _match(step: Match, context: ActivityContext) -> Any:
    from callboard.activities.steps.matcher import pair

    with failing_the_step():
        left, right = _records("left", step.left), _records("right", step.right)
        tolerance, window_days = _bound("tolerance", step.tolerance), _bound("dateWindowDays", step.date_window_days)
        threshold = _bound("fuzzyThreshold", step.fuzzy_threshold, 100)
    similarity = None if threshold is None or step.description_key is None else (step.description_key, threshold)
    paired = partial(
        pair,
        left,
        right,
        step.match_on,
        tolerance=tolerance,
        window_days=window_days,
        similarity=similarity,
        rules=step.rules,
        context=step.context,
        is_wanted=lambda: not context.cancelled,
    )
    is_quick = len(left) + len(right) <= _FEW_RECORDS and not step.rules and similarity is None
    return paired() if is_quick else await context.in_thread(paired)


class TableStep(Struct, frozen=True, kw_only=True):
    """One operation on a custom table, which takes effect once however often it is attempted."""

    table: str
    operation: Literal["write", "read", "update", "upsert"]
    keys: list[str] = []
    values: list[Any] = []
    fields: dict[str, Any] = {}
    where: dict[str, Any] = {}
    key_fields: list[str] | None = None
    began: str | None = None

    def __post_init__(self) -> None:
        if len(self.keys) != len(self.values):
            raise ValueError(f"there are {len(self.keys)} 'keys' but {len(self.values)} 'values'")


async def _use_table(step: TableStep, context: ActivityContext) -> Any:
    from callboard.activities.common.owners import Owners
    from callboard.activities.steps.table_log import Caller
    from callboard.activities.steps.tables import Tables
    from callboard.bus.store.store import Store
    from callboard.spec.steps.conditions import equal

    tables = Tables.of(context.given(Store), context.given(Owners).namespace())
    caller = Caller(context.key, context.workflow_id, step.began)
    pairs = dict(zip(step.keys, step.values, strict=True))
    with failing_the_step():
        if step.operation == "write":
            return (await tables.insert(step.table, [pairs | step.fields], caller))[0]
        if step.operation == "upsert":
            return await tables.upsert(step.table, pairs | step.fields, step.key_fields or step.keys, caller)
        if any(not equal(value, step.where.get(name, value)) for name, value in pairs.items()):
            await tables.rows(step.table, pairs | step.where, limit=0)  # No row equals both, but mistakes still count.
            return [] if step.operation == "read" else {"updated": 0}
        if step.operation == "read":
            return await tables.rows(step.table, pairs | step.where, with_ids=False)
        return {"updated": await tables.update(step.table, pairs | step.where, step.fields, caller)}


class DocumentStep(Struct, frozen=True):
    """Gives the value of `doc:ID` or `doc:ID@VERSION`."""

    reference: str
    columns: dict[str, list[str]] = {}
    """What the workflow does with a CSV document's columns: the fields of a ColumnUse."""


async def _read_document(step: DocumentStep, context: ActivityContext) -> Any:
    from callboard.activities.common.owners import Owners
    from callboard.activities.steps.documents import Documents
    from callboard.bus.store.store import Store
    from callboard.spec.tables.csv_cleaning import ColumnUse

    with failing_the_step():
        documents = Documents(context.given(Store), None, context.given(Owners).namespace())
        return await documents.resolve(step.reference, ColumnUse(**step.columns))


# With no time limit: a write that timed out while the store was away might still land, and a match is only work.
ACTIVITIES = (
    declare("steps.document", DocumentStep, lambda _: ONCE_WITHOUT_TIMEOUT, _read_document),
    declare("steps.match", Match, lambda _: ONCE_WITHOUT_TIMEOUT, _match),
    declare("steps.table", TableStep, lambda _: ONCE_WITHOUT_TIMEOUT, _use_table),
)
