"""A route is a function. Its signature both checks each request and describes the route in the OpenAPI document.

A parameter gets what its name says: `board`, `request`, a part of the path, or `body` or `query` as its type.
"""

import asyncio
import re
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Iterable
from functools import cache
from typing import Annotated, Any, TypeVar, get_origin, get_type_hints

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Meta, Struct, structs

from callboard.client.board import Board
from callboard.spec.errors import Refused, Unavailable
from callboard.spec.limits import NESTING, VALUE_SIZE, Limit
from callboard.spec.values.long_numbers import read_finite_fraction
from callboard.spec.wording import brief, did_you_mean
from callboard.web.replies import Rejected, reply
from callboard.web.roles import Need, needs, roles_of

PATIENCE_SEC = 30
"""A client would go on trying for ten minutes without a server, which is longer than any HTTP caller waits."""

Seconds = Annotated[float, Meta(ge=0, le=3600)]
Count = Annotated[int, Meta(ge=0, le=2**31)]
Text = Annotated[str, Meta(min_length=1)]
Object = dict[str, Any]

_PART = re.compile(r"\{(\w+)\}")
_Function = TypeVar("_Function", bound=Callable[..., Awaitable[Any]])


class Paging(Struct):
    limit: Count | None = None
    offset: Count = 0

    @property
    def span(self) -> slice:
        return slice(self.offset, None if self.limit is None else self.offset + self.limit)


class Route(Struct, frozen=True):
    method: str
    path: str
    tag: str
    function: Callable[..., Awaitable[Any]]
    status: int
    takes: Object | None
    """For one that reads its own body: OpenAPI's `content`."""
    gives: Any
    """For one that makes its own response: the type of the JSON in it."""
    sets_own_deadline: bool

    @property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @property
    def roles(self) -> tuple[Need, ...]:
        return roles_of(self.function)

    @property
    def parts(self) -> list[str]:
        return _PART.findall(self.path)

    @property
    def pattern(self) -> str:
        """aiohttp's own would not match a part that holds a brace, as a run's id may."""
        return _PART.sub(r"{\1:[^/]+}", self.path)

    def handler(self, board: Board) -> Handler:
        function, types, status, sets_own_deadline = self.function, self.types, self.status, self.sets_own_deadline
        constants = {"board": board} if "board" in types else {}
        wants_request, query = "request" in types, types.get("query")
        decode = _decoder_of(types["body"]) if "body" in types else None
        is_raw = types.get("body") is bytes

        async def handle(request: web.Request) -> web.StreamResponse:
            arguments: dict[str, Any] = {**constants, **request.match_info}
            if wants_request:
                arguments["request"] = request
            if query is not None:
                arguments["query"] = checked_query(request.query.items(), query, "the query")
            if decode is not None:
                body = await read_body(request)
                arguments["body"] = body if is_raw else parsed(body or b"{}", decode, "the body")
            result = await (function(**arguments) if sets_own_deadline else in_time(function(**arguments)))
            return result if isinstance(result, web.StreamResponse) else reply(result, status)

        return needs(*self.roles)(handle)


class Routes(list[Route]):
    def __init__(self, tag: str) -> None:
        super().__init__()
        self._tag = tag

    def __call__(
        self,
        line: str,
        status: int = 200,
        *,
        takes: Object | None = None,
        gives: Any = None,
        sets_own_deadline: bool = False,
    ) -> Callable[[_Function], _Function]:
        """`line` is a method and a path."""

        def declare(function: _Function) -> _Function:
            method, path = line.split()
            self.append(Route(method, path, self._tag, function, status, takes, gives, sets_own_deadline))
            return function

        return declare


class ExactBody(msgspec.Struct):
    """A body in whose untyped fields a long number keeps its digits."""


def _decoder_of(body: Any) -> Callable[[bytes], Any]:
    is_exact = isinstance(body, type) and issubclass(body, ExactBody)
    return msgspec.json.Decoder(body, float_hook=read_finite_fraction if is_exact else None).decode


async def in_time(call: Awaitable[Any]) -> Any:
    try:
        async with asyncio.timeout(PATIENCE_SEC):
            return await call
    except TimeoutError:
        raise Unavailable("the store or a node did not answer in time; the call may yet take effect") from None


def check_size(size: int | None, limit: Limit, what: str = "the body") -> None:
    if size is not None and size > limit.value:
        raise Rejected(413, limit.exceeded_by(what))


async def read_body(request: web.Request, limit: Limit = VALUE_SIZE) -> bytes:
    check_size(request.content_length, limit)
    content, chunks, size = request.content, [], 0
    while not content.at_eof():
        try:
            chunks.append(await content.readany())
        except web.RequestPayloadError:
            raise Refused("the body is cut short, or is not in its stated encoding") from None
        check_size(size := size + len(chunks[-1]), limit)
    return b"".join(chunks)


def parsed(text: bytes, decode: Callable[[bytes], Any], what: str) -> Any:
    try:
        return decode(text.removeprefix(BOM_UTF8))
    except msgspec.ValidationError as error:
        raise Refused(f"{what}: {error}") from None
    except msgspec.DecodeError as error:
        raise Refused(f"{what} is not JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    except UnicodeDecodeError:
        raise Refused(f"{what} is not UTF-8") from None
    except RecursionError:
        raise Refused(NESTING.exceeded_by(f"the nesting of {what}")) from None


def checked_query(given: Iterable[tuple[str, str]], shape: Any, what: str) -> Any:
    """Refuses a parameter that is misspelt, or repeated where one value is taken: ignoring it could widen a filter."""
    lists, values = _lists_in(shape), dict[str, Any]()
    for name, value in given:
        if name not in shape.__struct_encode_fields__:
            known = shape.__struct_encode_fields__
            hint = did_you_mean(name, known) or f"expected one of {', '.join(sorted(known))}"
            raise Refused(f"{what}: unknown parameter {brief(name)}; {hint}")
        if name in lists:
            values.setdefault(name, []).append(value)
        elif values.setdefault(name, value) != value:
            raise Refused(f"{what}: the parameter {name!r} is given twice")
    return checked(values, shape, what, strict=False)


@cache
def _lists_in(shape: type[Struct]) -> set[str]:
    return {field.encode_name for field in structs.fields(shape) if get_origin(field.type) is list}


def checked(value: Any, shape: Any, what: str, *, strict: bool = True) -> Any:
    try:
        return msgspec.convert(value, shape, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Refused(f"{what}: {error}") from None
