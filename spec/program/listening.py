"""Whether an event could bear on a workflow: if it takes one itself, or deals with another run, which might.

If none could, its timers need not wait for the triggers.
"""

import dis
from collections.abc import Collection
from functools import lru_cache
from itertools import pairwise
from types import CodeType

from msgspec import Struct, structs

from callboard.spec.program.tree import Program, Task, Value

_REMEMBERED = 1024
_ON_A_VARIABLE = frozenset(dis.haslocal + dis.hasfree)
_SHARING = frozenset({"MAKE_CELL", "LOAD_CLOSURE"})
_READING = frozenset({"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF"})
_READING_THE_SECOND = frozenset({"STORE_FAST_LOAD_FAST", "LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"})
"""From Python 3.13 on, two instructions on variables may be joined into one."""
_ON_AN_ATTRIBUTE = frozenset({"LOAD_ATTR", "LOAD_METHOD"})


@lru_cache(_REMEMBERED)
def depends_on_events(program: Program) -> bool:
    parts: list[object] = [program.body, program.functions]
    seen = set[int]()
    while parts:
        if id(part := parts.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, Task) and part.depends_on_events:
            return True
        if isinstance(part, Struct) and not isinstance(part, Value):
            parts += structs.astuple(part)
        elif isinstance(part, dict):
            parts += part.values()
        elif isinstance(part, tuple | list):
            parts += part
    return False


@lru_cache(_REMEMBERED)
def uses_context_only_for(code: CodeType, attributes: frozenset[str]) -> bool:
    """Of a function whose first parameter is the context. False if it passes that on, or in any case of doubt."""
    return code.co_argcount > 0 and _only_reads(code, code.co_varnames[0], attributes)


def _only_reads(code: CodeType, variable: str, attributes: Collection[str]) -> bool:
    instructions = (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for this, following in pairwise(instructions):
        names = this.argval if type(this.argval) is tuple else (this.argval,)
        if this.opcode in _ON_A_VARIABLE and variable in names and this.opname not in _SHARING:
            is_read = this.opname in _READING or (this.opname in _READING_THE_SECOND and names[0] != variable)
            if not is_read or following.opname not in _ON_AN_ATTRIBUTE or following.argval not in attributes:
                return False
    inner = (each for each in code.co_consts if isinstance(each, CodeType) and variable in each.co_freevars)
    return all(_only_reads(each, variable, attributes) for each in inner)
