"""Values and exceptions inside error messages.

A workflow can read such a message, so it must be the same in every process, and building it must not fail.
"""

import re
import reprlib
from typing import Any

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,}(?=>)")


def without_addresses(text: str) -> str:
    return ADDRESS.sub("", text)


class _Brief(reprlib.Repr):
    def repr1(self, x: Any, level: int) -> str:
        try:
            return super().repr1(x, level)
        except ValueError:  # Python will not write out a number with thousands of digits.
            return f"<a huge {type(x).__name__}>"

    def repr_int(self, x: int, level: int) -> str:
        repr(x)  # From Python 3.13, reprlib would catch the error itself, and give the number's address.
        return super().repr_int(x, level)

    def repr_instance(self, x: Any, level: int) -> str:
        text = without_addresses(repr(x))
        return text if len(text) <= self.maxother else f"<{type(x).__name__}>"


brief = _Brief().repr


def message_of(exception: BaseException) -> str:
    try:
        return without_addresses(str(exception))
    except ValueError:  # A KeyError writes out its key.
        return ", ".join(map(brief, exception.args))
