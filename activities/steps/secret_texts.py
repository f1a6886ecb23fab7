"""Texts in which an author wrote `orgconfig:KEY`.

The compiler cuts such a text into `{"parts": ["Token ", {"secret": KEY}]}`. Data that merely looks like either form
reaches no secret: a plain string is never searched, and inside a value only the places that are listed are opened.
"""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from callboard.activities.secrets.access import reveal
from callboard.spec.program.activities import ActivityContext

Path = list[str | int]


class Secret(Struct, frozen=True):
    secret: str
    quoted: bool = False
    """It stands in a URL as a value."""


class Parts(Struct, frozen=True):
    parts: list[str | Secret]


Text = str | Parts


async def filled(text: Text, context: ActivityContext) -> str:
    if isinstance(text, str):
        return text
    return "".join([part if isinstance(part, str) else await _value(part, context) for part in text.parts])


async def _value(part: Secret, context: ActivityContext) -> str:
    value = await reveal(context, part.secret)
    return quote(value, safe="") if part.quoted else value


async def fill_in(fields: dict[str, Any], paths: Sequence[Path], context: ActivityContext) -> None:
    for *above, last in paths:
        holder: Any = fields
        for key in above:
            holder = holder[key]
        holder[last] = await filled(msgspec.convert(holder[last], Parts), context)
