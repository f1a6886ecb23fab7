"""Turns a catalog type's input struct into both its declaration and its run-time check."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

import msgspec

from callboard.spec.errors import PermanentError
from callboard.spec.program.activities import ActivityContext, ActivityType, RetryPolicy, Terms
from callboard.spec.wording import did_you_mean

_Input = TypeVar("_Input", bound=msgspec.Struct)

REPEATABLE = Terms()
AT_MOST_ONCE = Terms(RetryPolicy(max_attempts=1), unsafe_to_repeat=True)
ONCE_WITHOUT_TIMEOUT = Terms(RetryPolicy(max_attempts=1, timeout_sec=None))

_imported: set[str] = set()
"""`sys.modules` also holds those that another thread is still importing."""


def declare(
    name: str,
    shape: type[_Input],
    terms: Callable[[Mapping[str, Any]], Terms],
    perform: Callable[[_Input, ActivityContext], Awaitable[Any]] | None = None,
) -> ActivityType:
    """`perform` sees only input that fits `shape`, whose `__post_init__` may raise ValueError for rules of its own."""
    # `msgspec.structs.fields` would resolve every annotation, which adds up when each start declares the whole catalog.
    names, defaults = shape.__struct_encode_fields__, shape.__struct_defaults__
    last = dict(zip(reversed(names), reversed(defaults), strict=False))
    fields = frozenset(names)
    required = frozenset(field for field in names if last.get(field, msgspec.NODEFAULT) is msgspec.NODEFAULT)
    declared = ActivityType(
        name=name, fields=fields, required=required, terms=terms, execute=None, schema=partial(_schema_of, shape)
    )
    if perform is None:
        return declared

    async def execute(given: dict[str, Any], context: ActivityContext) -> Any:
        stated = {field: value for field, value in given.items() if value is not None}
        if problem := unknown_field(given, fields) or missing_field(stated, required):
            raise bad_input(name, problem)
        try:
            checked = msgspec.convert(stated, shape)
        except msgspec.ValidationError as error:
            raise bad_input(name, str(error)) from None
        return await perform(checked, context)

    return msgspec.structs.replace(declared, execute=execute)


def _schema_of(shape: type[msgspec.Struct]) -> dict[str, Any]:
    (reference,), definitions = msgspec.json.schema_components([shape])
    own: dict[str, Any] = definitions.pop(reference["$ref"].rpartition("/")[2])
    del own["title"]
    return own | {"additionalProperties": False} | ({"$defs": definitions} if definitions else {})


async def needing_extra(extra: str, module: str) -> None:
    """Import a module whose library is optional, off the event loop since that can take a second."""
    if module in _imported:
        return
    try:
        await asyncio.to_thread(import_module, module)
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            raise  # `module` itself is misnamed, which no extra would mend.
        advice = f"install it on the node with `pip install '.[{extra}]'` in a clone of Callboard"
        raise PermanentError(f"the library {error.name!r} is missing; {advice}", "ModuleNotFoundError") from None
    _imported.add(module)


def bad_input(name: str, problem: str) -> PermanentError:
    return PermanentError(f"{name}: {problem}", "ValueError")


@contextmanager
def checking_input(name: str) -> Iterator[None]:
    """In this block a ValueError means bad input."""
    try:
        yield
    except ValueError as error:
        raise bad_input(name, str(error)) from None


def unknown_field(given: Mapping[str, Any], fields: frozenset[str]) -> str | None:
    """What to say of the first field that is not one of `fields`."""
    if fields.issuperset(given):
        return None
    field = next(field for field in given if field not in fields)
    if hint := did_you_mean(str(field), fields, 0.6):
        return f"unknown field {field!r}; {hint}"
    return f"unknown field {field!r}; it takes {', '.join(sorted(fields)) or 'no input'}"


def missing_field(given: Mapping[str, Any], required: frozenset[str]) -> str | None:
    """What to say of the first of `required` that is absent."""
    missing = required.difference(given)
    return f"the field {min(missing)!r} is required" if missing else None
