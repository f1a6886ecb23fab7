"""`re` as expressions see it: the same results, but no call that the watchdog cannot interrupt.

Python looks for signals after every 4,096 operations of a match, and a repeat of one character, such as `\\w+`, is one
operation however far it goes. Over a megabyte of letters the looks are eight seconds apart. So a call on a text with
such a stretch in it is first tried in a process of its own, which can be killed. Few texts have one.
"""

import marshal
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import length_hint
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from callboard.spec.expressions.guards.budget import IS_REPLAY, LAZY_MODULES, charge_text
from callboard.spec.limits import COMPUTE_TIME, VALUE_SIZE, Overrun

LAZY_MODULES.add(__name__)

_STRETCH = 16_384
_REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT)
_TRIAL = """
import collections, marshal, re, signal, sys
source, flags, method, text, bounds, most, seconds = marshal.loads(sys.stdin.buffer.read())
signal.setitimer(signal.ITIMER_PROF, seconds)
found = getattr(re.compile(source, flags), method)(text, *bounds)
if method == "finditer":
    collections.deque(zip(range(most or sys.maxsize), found), 0)
"""


def _stretches(part: Any, flags: int) -> Iterator[re.Pattern[Any]]:
    """For each repeat of one character in a parsed pattern, a pattern for a long stretch of that character."""
    match part:
        case (operation, (_, int(most), item)) if operation in _REPEATS and item.getwidth() == (1, 1):
            if most >= _STRETCH:
                yield _compiler.compile(
                    _parser.SubPattern(item.state, [(_REPEATS[0], (_STRETCH,) * 2 + (item,))]), flags
                )
        case (_parser.SUBPATTERN, (_, int(added), int(), inner)):
            yield from _stretches(inner, flags | added & (re.DOTALL | re.IGNORECASE))
        case list() | tuple() | _parser.SubPattern():
            for inner in part:
                yield from _stretches(inner, flags)


@lru_cache(maxsize=512)
def _stretches_of(compiled: re.Pattern[Any]) -> list[re.Pattern[Any]]:
    return list(_stretches(_parser.parse(compiled.pattern, compiled.flags), compiled.flags))


def _try_first(compiled: re.Pattern[Any], method: str, text: Any, bounds: tuple[int, ...] = (), most: int = 0) -> None:
    """Raises Overrun if that call of `search`, `match`, `fullmatch` or `finditer` would take too long."""
    if not isinstance(text, str | bytes) or len(text) < 2 * _STRETCH or IS_REPLAY.get():
        return
    starts = range(0, len(text), _STRETCH)
    if not any(stretch.match(text, start) for stretch in _stretches_of(compiled) for start in starts):
        return
    call = marshal.dumps((compiled.pattern, compiled.flags, method, text, bounds, most, COMPUTE_TIME.value / 1000))
    trial = subprocess.run([sys.executable, "-I", "-S", "-c", _TRIAL], input=call, capture_output=True, check=False)
    if trial.returncode == -signal.SIGPROF:
        raise Overrun(COMPUTE_TIME.exceeded_by("the time of a regular expression"))


def _finding(method: str) -> Callable[..., Any]:
    def find(self: "Pattern", string: Any, pos: int = 0, endpos: int = sys.maxsize) -> Any:
        _try_first(self._compiled, "finditer" if method == "findall" else method, string, (pos, endpos))
        return getattr(self._compiled, method)(string, pos, endpos)

    return find


class Pattern:
    __slots__ = ("_compiled",)

    def __init__(self, compiled: re.Pattern[Any]) -> None:
        self._compiled = compiled

    def __getattr__(self, name: str) -> Any:
        if name not in ("pattern", "flags", "groups", "groupindex"):
            raise AttributeError(f"'re.Pattern' object has no attribute {name!r}")
        return getattr(self._compiled, name)

    def __repr__(self) -> str:
        return repr(self._compiled)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self._compiled == other._compiled

    def __hash__(self) -> int:
        return hash(self._compiled)

    search, match, fullmatch = _finding("search"), _finding("match"), _finding("fullmatch")
    findall, finditer = _finding("findall"), _finding("finditer")

    def split(self, string: Any, maxsplit: int = 0) -> Any:
        _try_first(self._compiled, "finditer", string, most=maxsplit)
        return self._compiled.split(string, maxsplit)

    def sub(self, repl: Any, string: Any, count: int = 0) -> Any:
        return self.subn(repl, string, count)[0]

    def subn(self, repl: Any, string: Any, count: int = 0) -> Any:
        compiled = self._compiled
        _try_first(compiled, "finditer", string, most=count)
        # The pieces of the result are shared until they are joined, in one allocation.
        if callable(repl):
            repl = _measured(repl)
        elif length_hint(repl) * (count or length_hint(string) + 1) > VALUE_SIZE.value:
            rest, replaced = compiled.subn(repl[:0], string, count)
            charge_text(len(rest) + replaced * len(repl), len(string))
        return compiled.subn(repl, string, count)


def _measured(replace: Callable[[Any], Any]) -> Callable[[Any], Any]:
    size = 0

    def measured(found: Any) -> Any:
        nonlocal size
        piece = replace(found)
        if isinstance(piece, str | bytes):
            size += len(piece)
            charge_text(size, size - len(piece))
        return piece

    return measured


def compile_pattern(pattern: Any, flags: int = 0) -> Pattern:
    return Pattern(re.compile(pattern._compiled if isinstance(pattern, Pattern) else pattern, flags))


def _finder(method: str) -> Callable[..., Any]:
    return lambda pattern, string, flags=0: getattr(compile_pattern(pattern, flags), method)(string)


def _replacer(method: str) -> Callable[..., Any]:
    def replace(pattern: Any, repl: Any, string: Any, count: int = 0, flags: int = 0) -> Any:
        return getattr(compile_pattern(pattern, flags), method)(repl, string, count)

    return replace


MEMBERS: dict[str, Any] = {
    **{name: getattr(re, name) for name in re.__all__},
    **{name: _finder(name) for name in ("search", "match", "fullmatch", "findall", "finditer")},
    **{name: _replacer(name) for name in ("sub", "subn")},
    "split": lambda pattern, string, maxsplit=0, flags=0: compile_pattern(pattern, flags).split(string, maxsplit),
    "compile": compile_pattern,
    "Pattern": Pattern,
}
