"""The steps that work on records: `steps.match`, `steps.table` and `steps.document`."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any, Literal

from msgspec import Struct, structs

from callboard.activities.declaring import declare
from callboard.activities.steps.refusals import Unknown, failing_the_step
from callboard.spec.activities import ActivityContext, RetryPolicy, Terms
from callboard.spec.errors import PermanentError, Refused
from callboard.spec.limits import Overrun
from callboard.spec.steps.mending import Mending
from callboard.spec.wording import brief

# With no time limit: a write that timed out while the store was away might still land, and a match is only work.
_TERMS = Terms(RetryPolicy(max_attempts=1, timeout_sec=None))
_FEW_RECORDS = 200


class Match(Struct, frozen=True, kw_only=True, rename="camel"):
    """Pairs records. Gives, for each left one, the index of its partner on the right, or null.

    If a CSV document had to be mended, it gives those as `partners`, and the mendings as `left` and `right`.
    """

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
    documents: dict[str, str] = {}
    """For `left` and `right`, the `doc:` reference that it was read from, if any."""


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


async def _csv_name(reference: str | None, records: list[dict[str, Any]], context: ActivityContext) -> str | None:
    if reference is None or not records:
        return None
    from callboard.activities.steps.documents import Documents
    from callboard.bus.store import Store

    name: str | None = reference  # If it was deleted since the run read it, its rows must tell.
    with suppress(Unknown):
        name = await Documents(context.given(Store)).csv_name(reference)
    is_table = name is not None and all(record.keys() == records[0].keys() for record in records)
    return name if is_table and {str}.issuperset(map(type, chain.from_iterable(map(dict.values, records)))) else None


def _mendings(step: Match, files: Sequence[str | None]) -> tuple[Mending, Mending]:
    from callboard.activities.steps.sheets import Side, mend
    from callboard.spec.steps.conditions import paths_tested

    text_field = None if step.fuzzy_threshold is None else step.description_key
    bounds = {"amount": step.tolerance, "date": step.date_window_days}
    near = [field for field, bound in bounds.items() if bound is not None] + ([text_field] if text_field else [])
    in_rules = [path[1] for path in paths_tested(step.rules) if len(path) > 1 and path[0] in ("a", "b")]
    left, right = Side(step.left, files[0]), Side(step.right, files[1])
    with failing_the_step():
        mend(left, right, equal=step.match_on, near=near, in_rules=in_rules)
    return left.mending, right.mending


async def _match(step: Match, context: ActivityContext) -> Any:
    from callboard.activities.steps.matcher import pair
    from callboard.spec.steps.conditions import compile_condition

    with failing_the_step():
        left, right = _records("left", step.left), _records("right", step.right)
        tolerance, window_days = _bound("tolerance", step.tolerance), _bound("dateWindowDays", step.date_window_days)
        threshold = _bound("fuzzyThreshold", step.fuzzy_threshold, 100)
    similarity = None if threshold is None or step.description_key is None else (step.description_key, threshold)
    holds, scope = compile_condition({"and": step.rules}), dict(step.context)

    def rule(a: dict[str, Any], b: dict[str, Any]) -> bool:
        scope["a"], scope["b"] = a, b
        try:
            return holds(scope)
        except Overrun as overrun:  # An activity's result is recorded, so here it can be an error like any other.
            raise PermanentError(str(overrun), "ValueError") from None

    paired = partial(
        pair,
        match_on=step.match_on,
        tolerance=tolerance,
        window_days=window_days,
        similarity=similarity,
        rule=rule if step.rules else None,
        is_wanted=lambda: not context.cancelled,
    )
    files = [await _csv_name(step.documents.get(side), getattr(step, side), context) for side in ("left", "right")]

    def work() -> Any:
        of_left, of_right = _mendings(step, files) if any(files) else (Mending(), Mending())
        if of_left == of_right == Mending():
            return paired(left, right)
        partners = paired(of_left.applied_to(left), of_right.applied_to(right))
        return {"partners": partners, "left": structs.asdict(of_left), "right": structs.asdict(of_right)}

    is_quick = len(left) + len(right) <= _FEW_RECORDS and not step.rules and similarity is None
    return work() if is_quick else await context.in_thread(work)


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
    from callboard.activities.steps.table_log import Caller
    from callboard.activities.steps.tables import Tables
    from callboard.bus.store import Store
    from callboard.spec.steps.conditions import equal

    tables, caller = Tables.of(context.given(Store)), Caller(context.key, context.workflow_id, step.began)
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


async def _read_document(step: DocumentStep, context: ActivityContext) -> Any:
    from callboard.activities.steps.documents import Documents
    from callboard.bus.store import Store

    with failing_the_step():
        return await Documents(context.given(Store)).resolve(step.reference)


ACTIVITIES = (
    declare("steps.document", DocumentStep, lambda _: _TERMS, _read_document),
    declare("steps.match", Match, lambda _: _TERMS, _match),
    declare("steps.table", TableStep, lambda _: _TERMS, _use_table),
)
