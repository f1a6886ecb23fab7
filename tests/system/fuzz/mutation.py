"""What the fuzz tests share: a seeded runner with a deadline, and ways to spoil a valid input a little.

CALLBOARD_FUZZ=50 runs fifty times as many cases, on new seeds. A case that fails prints its seed.
"""

import os
import signal
from copy import deepcopy
from random import Random, randrange

_TIMES = int(os.environ.get("CALLBOARD_FUZZ", "1"))
_HANG_SEC = 10
_SHOWN = []

ODD_TEXTS = (
    *("", " ", "\n", "\0", "é", "İ", "²", "\ufeff", "\u2028", "😀", "a.b", "*", ">", "-1", "1e999", "nan", "9" * 5000),
    *("{{", "}}", "{{ }}", "{{ x", "{{ 1 / 0 }}", "{{ None }}", "{{ [] }}", "{{ -1 }}", "{{ 1e308 * 9 }}", "{{ len }}"),
    *("{{ '\\ud800' }}", "{{ 10 ** 5000 }}", "{{ {(1,): b'x'} }}", "${", "${a.}", "$", "a#b", "a@", "@#", "x" * 600),
    *("P1Y", "99999999999d", "0s", "* * * * *", "9999-12-31T23:59:59-23:00", "0001-01-01", "../..", "__context__"),
)
ODD_VALUES = (
    *(None, True, False, 0, -1, 1, 2**31, 2**63 - 1, -(2**63), 2**64 - 1, 0.5, -0.0, 1e308, float("inf"), float("nan")),
    *([], {}, [None], [[]], [{}], {"": None}, {1: 2}, {None: None}, b"", b"\xc1"),
)


class Hang(BaseException):
    pass


def _give_up(*_):
    raise Hang(f"no answer after {_HANG_SEC} s of processor time")


def fuzz(cases):
    """Turns `test(random)` into a test.

    Hypothesis does not draw the seeds: it mixes in constants from whatever modules are imported, so that the cases
    would change with unrelated edits and with the order of the tests.
    """

    def decorate(test):
        def seeded():
            first = 0 if _TIMES == 1 else randrange(2**64)
            signal.signal(signal.SIGVTALRM, _give_up)
            for seed in range(first, first + cases * _TIMES):
                _SHOWN.clear()
                signal.setitimer(signal.ITIMER_VIRTUAL, _HANG_SEC)
                try:
                    test(Random(seed))
                except BaseException as error:
                    error.add_note("\n".join((f"To repeat it: {test.__name__}.case(Random({seed}))", *_SHOWN)))
                    raise
                finally:
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0)

        seeded.case = test
        return seeded

    return decorate


def shown(case):
    """Has it printed if the test fails."""
    _SHOWN.append(ascii(case)[:4000])
    return case


def _places(tree):
    keys = list(tree) if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in keys:
        yield tree, key
        yield from _places(tree[key])


def spoil_tree(random, tree, donor=None):
    """A copy with a few parts dropped, repeated, renamed, wrapped, or replaced by an odd one or one of the donor's."""
    root = [deepcopy(tree)]
    spares = list(_places([tree if donor is None else donor]))
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        holder, key = random.choice(list(_places(root)))
        lender, name = random.choice(spares)
        old, spare = holder[key], deepcopy(lender[name])
        match random.randrange(9):
            case 0 if holder is not root:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[random.choice((name, random.choice(ODD_TEXTS), spoil_text(random, str(key))))] = holder.pop(key)
            case 1 | 2 if isinstance(holder, list) and holder is not root:
                holder.insert(key, deepcopy(old))
            case 2 if isinstance(old, dict):
                old[name] = spare
            case 3:
                holder[key] = random.choice(([old], {name: old}, spare, spare))
            case 4 | 5 if isinstance(old, str):
                holder[key] = spoil_text(random, old)
            case 4 | 5 if isinstance(old, bytes):
                holder[key] = spoil_bytes(random, old)
            case 4 | 5 if type(old) is int:
                holder[key] = old - 1 if old > 0 else old + 1
            case _:
                holder[key] = deepcopy(random.choice(random.choice((ODD_VALUES, ODD_TEXTS))))
    return root[0]


def _spoil(random, whole, insertion):
    start = random.randint(0, len(whole))
    end = min(len(whole), start + random.choice((0, 1, 1, 3, 20)))
    middle = random.choice((insertion, insertion, insertion * 200, whole[:0], whole[start:end] * 2))
    return whole[:start] if random.random() < 0.1 else whole[:start] + middle + whole[end:]


def spoil_text(random, text, marks="{}[]()'\"\\.,:#@$%*-_ \n0"):
    return _spoil(random, text, random.choice(random.choice((marks, marks, ODD_TEXTS))))


def spoil_bytes(random, data):
    return _spoil(random, data, random.randbytes(random.choice((1, 1, 4))))
