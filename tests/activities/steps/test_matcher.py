import random
from datetime import date, timedelta
from fractions import Fraction

import pytest
from rapidfuzz.distance import Levenshtein

from callboard.spec.errors import PermanentError
from callboard.spec.steps.conditions import compile_condition, equal, number_of

RULES = [
    {"lessOrEqual": ["@a.rank", "@b.rank"]},
    {"lessThan": ["@b.amount", "@a.amount"]},
    {"greaterThan": ["@a.rank", {"length": "@b.who"}]},
    {"greaterOrEqual": ["@b.serial", "@a.serial"]},
    {"equal": ["@b.k", "@a.k"]},
    {"eq": ["n{{a.rank}}", "n{{b.serial}}"]},
    {"notEqual": ["@a.rank", "@b.rank"]},
    {"in": ["@a.serial", "@b.serials"]},
    {"in": ["@b.serial", "@a.serials"]},
    {"greaterThan": ["@b.rank", "@input"]},
    {"and": [{"matches": ["@a.who", "a"]}, {"not": {"hasKey": "b.none"}}, {}]},
    {"or": [{"equal": ["@a.serial", "@b.serial"]}, {"and": [{"hasKey": "a.k"}, {"in": ["@a.rank", "@b.serials"]}]}]},
    {"or": [{"equal": ["@a.serial", "@b.serial"]}, {"equal": ["@a.rank", 0]}]},
]


def by_the_rules(left, right, settings):
    """Every pair in turn, as the manual words it."""

    def near(a, b, read, holds):
        if a is None and b is None:
            return True
        return read(a) is not None and read(b) is not None and holds(read(a), read(b))

    def day(value):
        return date.fromisoformat(value).toordinal() if value and value[0].isdigit() else None

    def text(value):
        return " ".join(value.lower().split()) if isinstance(value, str) else None

    def alike(a, b):
        return 100 * (1 - Fraction(Levenshtein.distance(a, b), max(len(a), len(b), 1))) >= settings["fuzzyThreshold"]

    checks = {
        "tolerance": ("amount", number_of, lambda a, b: abs(a - b) <= number_of(settings["tolerance"])),
        "dateWindowDays": ("date", day, lambda a, b: abs(a - b) <= settings["dateWindowDays"]),
        "fuzzyThreshold": ("who", text, alike),
    }
    exact = [field for field in settings["matchOn"] if field != "amount" or "tolerance" not in settings]
    chosen = [check for name, check in checks.items() if name in settings]

    obeys = compile_condition({"and": settings.get("rules", [])})

    def fits(a, b):
        return (
            all(a.get(field) is not None and equal(a[field], b.get(field)) for field in exact)
            and all(near(a.get(field), b.get(field), read, holds) for field, read, holds in chosen)
            and obeys({"a": a, "b": b, "input": 4})
        )

    free, partners = list(range(len(right))), []
    for record in left:
        partners.append(next((index for index in free if fits(record, right[index])), None))
        if partners[-1] is not None:
            free.remove(partners[-1])
    return partners


@pytest.mark.parametrize("seed", range(60))
async def test_the_matcher_pairs_as_trying_every_pair_in_turn_would(attempt, seed):
    chance = random.Random(seed)
    is_messy, spread = seed % 2, chance.choice([5, 300, 5000])

    def record():
        cents = chance.randrange(-spread, spread)
        made = {
            "k": chance.choice([1, 1.0, True, "1", None, [1], {"x": True}] if is_messy else [1, 2]),
            "amount": chance.choice([cents / 100, f"{cents / 100:.2f}", "n/a", None]) if is_messy else cents / 100,
            "date": str(date(2031, 1, 1) + timedelta(chance.randrange(60))),
            "who": "".join(chance.choices("aB ", k=chance.randrange(7))),
            "rank": chance.randrange(9),
            "serial": chance.randrange(200),
            "serials": chance.sample(range(200), chance.randrange(3)),
        }
        if is_messy and chance.random() < 0.2:
            made[chance.choice(["date", "who"])] = chance.choice([None, "soon"])
        return made

    options = [
        (0.7, {"tolerance": chance.choice([0, 0.02, 0.3, 20])}),
        (0.6, {"dateWindowDays": chance.choice([0, 2, 25])}),
        (0.3, {"fuzzyThreshold": chance.choice([0, 60, 80, 100]), "descriptionKey": "who"}),
        (0.6, {"rules": chance.sample(RULES, chance.choice([1, 1, 3])), "context": {"input": 4}}),
    ]
    settings = {"matchOn": chance.choice([[], [], ["k"], ["k", "amount"]])}
    for odds, option in options:
        settings |= option if chance.random() < odds else {}
    left, right = ([record() for _ in range(chance.choice([3, 128, 260]))] for _ in range(2))

    assert await attempt("steps.match", left=left, right=right, **settings) == by_the_rules(left, right, settings)


@pytest.mark.parametrize("rule", RULES)
async def test_a_rule_that_is_looked_up_pairs_as_if_it_were_tried(attempt, rule):
    chance = random.Random(7)

    def record():
        serials = chance.sample(range(150), chance.randrange(4))
        either = {"k": chance.choice([None, 1, True, "1"]), "amount": chance.choice([None, "2.5", 2.5, 3, "x", -1e300])}
        return either | {"rank": chance.randrange(9), "serial": chance.randrange(150), "serials": serials, "who": "ab"}

    left, right = ([record() for _ in range(150)] for _ in range(2))
    settings = {"matchOn": [], "rules": [rule], "context": {"input": 4}}

    assert await attempt("steps.match", left=left, right=right, **settings) == by_the_rules(left, right, settings)


@pytest.mark.parametrize("threshold", [55, 75, 80, 90])
@pytest.mark.parametrize("more", [{}, {"matchOn": ["k"], "tolerance": 8}])
async def test_no_text_that_is_just_similar_enough_is_missed(attempt, threshold, more):
    chance = random.Random(threshold)

    def letters(count):
        return "".join(chance.choices("abcdefghijklmnopé鼻", k=count))

    def edited(text):
        for _ in range(len(text) * (100 - threshold) // threshold + chance.choice([-1, 0, 0])):
            place = chance.randrange(len(text) + 1)
            text = text[:place] + letters(chance.random() < 0.9) + text[place + (chance.random() < 0.3) :]
        return text

    left = [{"who": letters(chance.randrange(40)), "k": n % 2, "amount": chance.randrange(12)} for n in range(260)]
    right = chance.sample([record | {"who": edited(record["who"])} for record in left], len(left))
    settings = {"matchOn": [], "fuzzyThreshold": threshold, "descriptionKey": "who"} | more

    partners = await attempt("steps.match", left=left, right=right, **settings)

    assert partners == by_the_rules(left, right, settings)
    assert partners.count(None) < 100


@pytest.mark.parametrize(
    ("a", "b", "settings", "pairs"),
    [
        ({"amount": 0.3}, {"amount": 0.1}, {"tolerance": 0.2}, True),
        ({"amount": 0.1 + 0.2}, {"amount": 0.3}, {"tolerance": 0}, False),
        ({"amount": 10**40 + 2}, {"amount": 10**40}, {"tolerance": 1}, False),
        ({"amount": 1e300}, {"amount": "1e300"}, {"tolerance": "0.5"}, False),
        ({"amount": True}, {"amount": 1}, {"tolerance": 1}, False),
        ({"date": "2031-01-01T23:30:00-02:00"}, {"date": "2031-01-02"}, {"dateWindowDays": 0}, True),
        ({"date": "2031-01-01T23:59:59Z"}, {"date": "2031-01-02T00:00:00"}, {"dateWindowDays": 0}, False),
        ({"date": "0001-01-01T00:00:00+05:00"}, {"date": 7}, {"dateWindowDays": 9}, False),
        ({"t": "abcdefghij"}, {"t": "axxxxxxxxx"}, {"fuzzyThreshold": 10, "descriptionKey": "t"}, True),
        ({"t": "a"}, {"t": "b"}, {"fuzzyThreshold": 90}, True),
        ({"payer": {"id": 4}}, {"a": {}, "b": {"payer": {"id": 4}}}, {"matchOn": ["payer.id"]}, True),
        ({"n": 1}, {}, {"rules": [{"equal": ["@a.n", "@input.n"]}], "context": {"input": {"n": 1}}}, True),
    ],
)
async def test_values_at_the_edges_are_compared_exactly(attempt, a, b, settings, pairs):
    assert await attempt("steps.match", left=[a], right=[b], **{"matchOn": []} | settings) == [0 if pairs else None]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"left": None}, "'left' must be an array of objects, but it is null"),
        ({"right": [{}, 3]}, "its item 1 is 3"),
        ({"tolerance": -1}, "'tolerance' must be a number, 0 or more"),
        ({"fuzzyThreshold": 101}, "from 0 to 100"),
        ({"matchOn": "k"}, "matchOn"),
    ],
)
async def test_bad_input_fails_the_match_with_its_cause(attempt, given, said):
    with pytest.raises(PermanentError, match=said):
        await attempt("steps.match", **{"left": [], "right": [], "matchOn": []} | given)


async def test_a_field_that_is_missing_or_spelled_another_way_is_named_in_the_log(attempt, caplog):
    left, right = [{"ref": 1, "date": "2031-01-31"}], [{"Ref": 1, "date": "31.01.2031"}]

    assert await attempt("steps.match", left=left, right=right, matchOn=["ref"], dateWindowDays=1) == [None]

    assert "no record on the right has the field 'ref'" in caplog.text
    assert "their 'date', such as '31.01.2031', is not written like 2030-01-31" in caplog.text
