"""Schemas, which check a value, shape it, and give it a type."""

from collections.abc import Iterator
from typing import Any

from callboard.spec.routes import types
from callboard.spec.routes.evaluation import shown
from callboard.spec.routes.types import Type, kind_of
from callboard.spec.values import decimals

NO_DEFAULT: Any = object()

# keyword: the kinds that it bounds, and how a value that is past it is described
BOUNDS = {
    "minimum": (("integer", "number"), "is below"),
    "maximum": (("integer", "number"), "is above"),
    "minLength": (("string",), "has fewer characters than"),
    "maxLength": (("string",), "has more characters than"),
    "minItems": (("array",), "has fewer items than"),
    "maxItems": (("array",), "has more items than"),
}

_Memo = dict[tuple[int, int], Any]


class Misfit(Exception):
    def __init__(self, reason: str, path: tuple[str | int, ...] = ()) -> None:
        self.reason = reason
        self.path = path

    def below(self, key: str | int) -> "Misfit":
        return Misfit(self.reason, (key, *self.path))

    def describe(self, subject: str) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return f"{subject}{''.join(steps)} {self.reason}"


class Schema:
    """With nothing set it is the unknown, which any value passes untouched."""

    def __init__(self, written: Any) -> None:
        self.written = written
        self.kinds: frozenset[str] | None = None
        """With `integer` wherever there is `number`."""
        self.properties: dict[str, Schema] = {}
        self.required: tuple[str, ...] = ()
        self.others: Schema | None = None
        self.shapes_objects = False
        self.items: Schema | None = None
        self.enum: list[Any] | None = None
        self.bounds: dict[str, decimals.Number] = {}
        self.choices: list[tuple[str, list[Schema]]] = []
        """Under `anyOf` and `oneOf`, and the target of `$ref` as a choice of one."""
        self.own_default = NO_DEFAULT
        self._type: Type | None = None

    @property
    def default(self) -> Any:
        if self.own_default is NO_DEFAULT:
            return next((branches[0].default for word, branches in self.choices if word == "$ref"), NO_DEFAULT)
        return self.own_default

    def conform(self, value: Any) -> Any:
        """Raises Misfit."""
        return self._conform(value, {})

    def _conform(self, value: Any, memo: _Memo) -> Any:
        kind = kind_of(value)
        if self.kinds is not None and kind not in self.kinds:
            raise Misfit(f"must be {self._wanted()}, not {shown(value)}")
        if self.enum is not None and not any(decimals.equal(value, allowed) for allowed in self.enum):
            raise Misfit(f"must be one of {', '.join(map(shown, self.enum))}, not {shown(value)}")
        for keyword, bound in self.bounds.items():
            if kind in BOUNDS[keyword][0]:
                measure = len(value) if kind in ("string", "array") else value
                if not _within(keyword, measure, bound):
                    raise Misfit(f"{BOUNDS[keyword][1]} its {keyword} of {bound}")
        shaped = [self._choose(word, branches, value, memo) for word, branches in self.choices]
        if kind == "object" and self.shapes_objects:
            shaped.append(self._conform_object(value, memo))
        elif kind == "array" and self.items is not None:
            shaped.append([self.items._conform_at(index, item, memo) for index, item in enumerate(value)])
        if len(shaped) > 1 and kind == "object":
            return {key: item for part in shaped for key, item in part.items()}
        return shaped[-1] if shaped else value

    def _conform_at(self, key: str | int, value: Any, memo: _Memo) -> Any:
        try:
            return self._conform(value, memo)
        except Misfit as misfit:
            raise misfit.below(key) from None

    def _conform_object(self, value: dict[str, Any], memo: _Memo) -> dict[str, Any]:
        for name in self.required:
            if name not in value:
                raise Misfit("is required", (name,))
        shaped = {}
        for name, item in value.items():
            if (schema := self.properties.get(name) or self.others) is not None:
                shaped[name] = schema._conform_at(name, item, memo)
        for name, schema in self.properties.items():
            if name not in value and (default := schema.default) is not NO_DEFAULT:
                shaped[name] = schema._conform_at(name, default, memo)
        return shaped

    def _choose(self, word: str, branches: list["Schema"], value: Any, memo: _Memo) -> Any:
        if len(branches) == 1:
            return branches[0]._conform(value, memo)
        # Remembered, or a recursive union would be tried a number of times that doubles with the value's depth.
        key = id(branches), id(value)
        if key not in memo:
            memo[key] = self._try_each(word, branches, value, memo)
        if isinstance(memo[key], Misfit):
            raise Misfit(memo[key].reason, memo[key].path)
        return memo[key]

    @staticmethod
    def _try_each(word: str, branches: list["Schema"], value: Any, memo: _Memo) -> Any:
        fits, misfits = [], []
        for branch in branches:
            try:
                fits.append(branch._conform(value, memo))
            except Misfit as misfit:
                misfits.append(misfit)
            if fits and word == "anyOf":
                break
        if len(fits) > 1:
            return Misfit("fits more than one branch of oneOf")
        if fits:
            return fits[0]
        nearest = max(misfits, key=lambda misfit: len(misfit.path))
        return nearest if nearest.path else Misfit(f"fits no branch of {word}: it {nearest.reason}")

    def _wanted(self) -> str:
        kinds = self.kinds or frozenset()
        return " or ".join(sorted(kinds - {"integer"} if "number" in kinds else kinds))

    @property
    def type(self) -> Type:
        if self._type is None:
            self._type = types.ANY  # What it is taken for inside itself.
            self._type = self._infer()
        return self._type

    def _infer(self) -> Type:
        chosen = [types.union(*(branch.type for branch in branches)) for _, branches in self.choices]
        chosen = [found for found in chosen if found != types.UNKNOWN]
        if self.kinds is None:
            return chosen[0] if len(chosen) == 1 else types.ANY if chosen else types.UNKNOWN
        if not chosen or self.kinds.isdisjoint(("array", "object")):
            return types.union(*map(self._type_of_kind, sorted(self.kinds)))
        return chosen[0] if len(chosen) == 1 and not (self.shapes_objects or self.items) else types.ANY

    def _type_of_kind(self, kind: str) -> Type:
        if kind == "array":
            return types.list_of(self.items.type if self.items else types.UNKNOWN)
        if kind != "object":
            return types.scalar(kind)
        named = {name: schema.type for name, schema in self.properties.items()}
        optional = (
            n for n, schema in self.properties.items() if n not in self.required and schema.default is NO_DEFAULT
        )
        others = self.others.type if self.others else None if self.shapes_objects else types.UNKNOWN
        return types.object_of(named, optional, others)

    def could_miss(self, given: Type, *, narrows: bool) -> Misfit | None:
        """How a value of that type might not fit, bounds and `enum` aside. With `narrows`, an unknown is let pass."""
        return next(self._misses(given, narrows), None)

    def _misses(self, given: Type, narrows: bool) -> Iterator[Misfit]:
        if given == types.ANY or (given == types.UNKNOWN and (narrows or self.type == types.UNKNOWN)):
            return
        if given == types.UNKNOWN:
            yield Misfit("is unknown, and only a result_schema can narrow it")
        if self.kinds is not None and (wrong := given.kinds - self.kinds):
            yield Misfit(f"must be {self._wanted()}, but can be {' or '.join(sorted(wrong))}")
        members = [*map(types.scalar, sorted(given.scalars)), Type(items=given.items), Type(fields=given.fields)]
        for _, branches in self.choices:
            for member in members:
                misfits = [branch.could_miss(member, narrows=narrows) for branch in branches]
                is_spread = len(branches) > 1 and member.fields is not None and member.fields.is_merged
                if all(misfits) and not is_spread:
                    yield max(filter(None, misfits), key=lambda misfit: len(misfit.path))
        if given.items is not None and self.items is not None:
            yield from (misfit.below(0) for misfit in self.items._misses(given.items, narrows))
        if (fields := given.fields) is None:
            return
        for name in self.required:
            if name not in fields.named or name in fields.optional:
                yield Misfit("is required, but can be absent", (name,))
        for name in fields.named | self.properties:
            schema, found = self.properties.get(name) or self.others, fields.named.get(name) or fields.others
            if schema is not None and found is not None:
                yield from (misfit.below(name) for misfit in schema._misses(found, narrows))
        if self.others is not None and fields.others is not None:
            yield from (misfit.below("*") for misfit in self.others._misses(fields.others, narrows))


def _within(keyword: str, measure: decimals.Number, bound: decimals.Number) -> bool:
    low, high = (bound, measure) if keyword.startswith("min") else (measure, bound)
    return low <= high if type(low) is type(high) else decimals.exact(low) <= decimals.exact(high)
