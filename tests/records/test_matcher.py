import random
from datetime import date, timedelta
from fractions import Fraction

import pytest
from rapidfuzz.distance import Levenshtein

from callboard.spec.errors import PermanentError
from callboard.spec.steps.conditions import equal, number_of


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

    def fits(a, b):
        return (
            all(a.get(field) is not None and equal(a[field], b.get(field)) for field in exact)
            and all(near(a.get(field), b.get(field), read, holds) for field, read, holds in chosen)
            and ("rules" not in settings or a["rank"] <= b["rank"])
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
        }
        if is_messy and chance.random() < 0.2:
            made[chance.choice(["date", "who"])] = chance.choice([None, "soon"])
        return made

    options = [
        (0.7, {"tolerance": chance.choice([0, 0.02, 0.3, 20])}),
        (0.6, {"dateWindowDays": chance.choice([0, 2, 25])}),
        (0.3, {"fuzzyThreshold": chance.choice([0, 60, 80, 100]), "descriptionKey": "who"}),
        (0.3, {"rules": [{"lessOrEqual": ["@a.rank", "@b.rank"]}]}),
    ]
    settings = {"matchOn": chance.choice([[], [], ["k"], ["k", "amount"]])}
    for odds, option in options:
        settings |= option if chance.random() < odds else {}
    left, right = ([record() for _ in range(chance.choice([3, 128, 260]))] for _ in range(2))

    assert await attempt("steps.match", left=left, right=right, **settings) == by_the_rules(left, right, settings)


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
