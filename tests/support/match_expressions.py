"""Random `match_expression`s and events, from so few values that they often meet."""

from decimal import Decimal

_SCALARS = [0, 1, 1.0, True, 2, -1, -2, "1", "a", None]
_ODD = [[1], {"id": 1}, (1,), Decimal(1), float("nan"), b"a"]
_FIELDS = ['event["data"]["id"]', 'event["data"].get("id")', 'event["data"].get("kind", 1)', 'event["data"]["kind"]']
_OTHERS = ['"id" in event["data"]', 'event["data"]["id"] > 0', 'event["data"].get("kind")', "1 / 0 > 0", "True"]


def random_value(random, odd=0.15):
    return random.choice(_ODD if random.random() < odd else _SCALARS)


def random_data(random, odd=0.15):
    if random.random() < odd / 2:
        return random_value(random)
    return {name: random_value(random, odd) for name in ("id", "kind") if random.random() > odd}


def _operand(random, variables):
    field = random.choice([*_FIELDS, *_FIELDS, 'event["data"]', 'event["topic"]'])
    value = random.choice(variables) if random.random() < 0.7 else repr(random.choice([*_SCALARS, "renamed", [1]]))
    several = ", ".join(map(repr, random.sample(_SCALARS, 3)))
    listed = random.choice([f"[{several}]", f"({several})", f"{{{several}}}", "[]", "[[1], 2]", "'a1'"])
    forms = [f"{field} == {value}", f"{value} == {field}", f"{field} in {listed}", f"{field} != {value}"]
    return random.choices([*forms, random.choice(_OTHERS)], [5, 3, 2, 1, 2])[0]


def random_condition(random, variables):
    operands = [_operand(random, variables) for _ in range(random.choice([1, 1, 2, 3]))]
    word = random.choices(["and", "or"], [8, 1])[0]
    if random.random() < 0.3:
        return {word: [f"{{{{ {operand} }}}}" for operand in operands]}
    return f"{{{{ {f' {word} '.join(operands)} }}}}"
