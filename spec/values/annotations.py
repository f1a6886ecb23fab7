"""What an annotation is made of: its wrappers, its choices, its items and its fields.

msgspec describes only the types that it reads itself, and gives up on one that holds, say, two Pydantic models.
Pydantic's types are known here by their attributes, so that it is never imported for a program that does not use it.
"""

import dataclasses
from collections import abc, deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Final, NotRequired, Required, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Struct

_T = TypeVar("_T")
_QUALIFIERS = (Final, Required, NotRequired)
_CONSTRAINT_LIBRARIES = ("pydantic", "annotated_types")
MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
COLLECTIONS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Collection, abc.Sequence, abc.MutableSequence), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    tuple: tuple,
}
"""With the class that is built for each."""


class Field(Struct, frozen=True):
    name: str
    key: str
    """Its name in JSON."""
    annotation: Any
    is_required: bool
    default: Any = None
    other_paths: tuple[tuple[str | int, ...], ...] = ()
    """Where else a Pydantic model looks for it."""


def cached_by_annotation(function: Callable[[Any], _T]) -> Callable[[Any], _T]:
    """`Annotated` may hold what cannot be hashed, and such an annotation is worked out anew each time."""
    cached = lru_cache(maxsize=4096)(function)

    def look_up(annotation: Any) -> _T:
        try:
            return cached(annotation)
        except TypeError:
            return function(annotation)

    return look_up


def unwrapped(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Without aliases and the like, and apart from what `Annotated` adds to it."""
    metadata: tuple[Any, ...] = ()
    while True:
        origin = get_origin(annotation)
        if origin is Annotated:
            annotation, metadata = annotation.__origin__, (*annotation.__metadata__, *metadata)
        elif origin in _QUALIFIERS or getattr(origin, "_name", None) == "ReadOnly":
            annotation = get_args(annotation)[0]
        elif type(alias := origin or annotation).__name__ == "TypeAliasType":
            annotation = _filled(alias.__value__, dict(zip(alias.__type_params__, get_args(annotation), strict=False)))
        elif isinstance(annotation, TypeVar):
            annotation = annotation.__bound__ or Any
        elif hasattr(annotation, "__supertype__"):
            annotation = annotation.__supertype__
        else:
            return NoneType if annotation is None else annotation, metadata


def class_of(annotation: Any) -> Any:
    bare = unwrapped(annotation)[0]
    return get_origin(bare) or bare


def is_union(bare: Any) -> bool:
    return get_origin(bare) in (Union, UnionType)


def union_of(members: Iterable[Any]) -> Any:
    return Union[tuple(members)]  # noqa: UP007 - `|` does not take every annotation.


def choices(annotations: Iterable[Any]) -> Iterator[Any]:
    """Unwrapped, and with the members of a union in its place."""
    for annotation in annotations:
        bare = unwrapped(annotation)[0]
        if is_union(bare):
            yield from choices(get_args(bare))
        elif getattr(bare, "__pydantic_root_model__", False):
            yield from choices(field.annotation for field in fields_of(bare) or ())
        else:
            yield bare


def parts_of(annotation: Any) -> list[Any]:
    """It, and every annotation inside it at any depth. A class may refer to itself."""
    parts, seen, waiting = [], set(), deque([annotation])
    while waiting:
        parts.append(part := waiting.popleft())
        bare = unwrapped(part)[0]
        if (key := (id(get_origin(bare) or bare), repr(bare))) not in seen:
            seen.add(key)
            waiting += inner_annotations(bare)
    return parts


def inner_annotations(bare: Any) -> list[Any]:
    if (fields := fields_of(bare)) is not None:
        return [field.annotation for field in fields]
    origin = get_origin(bare)
    holds_values = is_union(bare) or (isinstance(origin, type) and issubclass(origin, abc.Iterable))
    return [argument for argument in get_args(bare) if argument is not ...] if holds_values else []


def item_annotations(bare: Any, place: str | int) -> list[Any]:
    """What a value of that type may hold under a key, or at an index."""
    cls, arguments = get_origin(bare) or bare, get_args(bare)
    if (fields := fields_of(bare)) is not None:
        if isinstance(place, str):
            return [found for field in fields for found in _found_under(place, field)]
        index = place - is_tagged(cls)
        return [field.annotation for field in fields[index : index + 1]] if is_array_like(cls) else []
    if cls is tuple and ... not in arguments:
        return list(arguments[place : place + 1]) if isinstance(place, int) else []
    if not (isinstance(cls, type) and issubclass(cls, abc.Iterable)):
        return []
    return list(arguments[1:2] if issubclass(cls, abc.Mapping) else arguments[:1])


def _found_under(key: str, field: Field) -> Iterator[Any]:
    for first, *rest in ((field.key,), *field.other_paths):
        if first == key:
            yield reduce(lambda inner, _: dict[str, inner] | list[inner], rest, field.annotation)  # type: ignore[valid-type]


def is_struct(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, Struct)


def is_tagged(cls: Any) -> bool:
    return is_struct(cls) and cls.__struct_config__.tag is not None


def is_array_like(cls: Any) -> bool:
    return bool(cls.__struct_config__.array_like) if is_struct(cls) else issubclass(cls, tuple)


def is_pydantic_field(value: Any) -> bool:
    return any(base.__module__ == "pydantic.fields" for base in type(value).__mro__)


def is_pydantic_class(cls: Any) -> bool:
    """A model, a dataclass that uses Pydantic, or a type such as its `HttpUrl`."""
    if not isinstance(cls, type):
        return False
    if hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_fields__"):
        return not is_struct(cls)
    return dataclasses.is_dataclass(cls) and any(is_pydantic_field(field.default) for field in dataclasses.fields(cls))


def is_pydantics(annotation: Any) -> bool:
    """Whether it takes Pydantic to read it, and not just a part of it."""
    return is_pydantic_class(class_of(annotation)) or any(map(_is_constraint, unwrapped(annotation)[1]))


def _is_constraint(note: Any) -> bool:
    libraries = (base.__module__.partition(".")[0] for base in type(note).__mro__)
    return hasattr(note, "__get_pydantic_core_schema__") or any(name in _CONSTRAINT_LIBRARIES for name in libraries)


def fields_of(bare: Any) -> tuple[Field, ...] | None:
    """None unless it is a class with named fields. Raises NameError if their annotations name what is not defined."""
    return _fields_of(bare) if isinstance(get_origin(bare) or bare, type) and not _is_builtin(bare) else None


def _is_builtin(bare: Any) -> bool:
    return (get_origin(bare) or bare).__module__ in ("builtins", "collections", "collections.abc", "types")


@lru_cache(maxsize=4096)
def _fields_of(bare: Any) -> tuple[Field, ...] | None:
    cls = get_origin(bare) or bare
    if is_struct(cls):
        return tuple(
            Field(field.name, field.encode_name, field.type, field.required, field.default)
            for field in msgspec.structs.fields(bare)
        )
    if hasattr(cls, "__pydantic_fields__"):
        if not cls.__pydantic_complete__ and hasattr(cls, "model_rebuild"):
            cls.model_rebuild()
        hints = _hints_of(bare) if dataclasses.is_dataclass(cls) else {}
        return tuple(_model_field(name, info, hints) for name, info in cls.__pydantic_fields__.items())
    if (required := _whether_required(cls)) is None:
        return None
    hints = _hints_of(bare)
    return tuple(Field(name, name, hints.get(name, Any), is_required) for name, is_required in required.items())


def _model_field(name: str, info: Any, hints: dict[str, Any]) -> Field:
    alias = info.validation_alias
    paths = [tuple(getattr(choice, "path", [choice])) for choice in getattr(alias, "choices", [alias]) if choice]
    key = next((path[0] for path in paths if len(path) == 1), name)
    return Field(name, key, hints.get(name, info.annotation), info.is_required(), info, (*paths, (name,)))


def _whether_required(cls: Any) -> dict[str, bool] | None:
    if dataclasses.is_dataclass(cls):
        missing = dataclasses.MISSING
        return {field.name: field.default is field.default_factory is missing for field in dataclasses.fields(cls)}
    if hasattr(cls, "__attrs_attrs__"):
        return {field.name: repr(field.default) == "NOTHING" for field in cls.__attrs_attrs__}
    if hasattr(cls, "__required_keys__"):
        # `__required_keys__` overlooks the qualifiers in annotations that are text.
        qualifiers = {name: get_origin(hint) for name, hint in get_type_hints(cls, include_extras=True).items()}
        return {
            name: qualifier is Required or (qualifier is not NotRequired and name in cls.__required_keys__)
            for name, qualifier in qualifiers.items()
        }
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return {name: name not in cls._field_defaults for name in cls._fields}
    return None


def _hints_of(bare: Any) -> dict[str, Any]:
    """With the type arguments filled in, also those that it gives to its bases."""
    cls = get_origin(bare) or bare
    hints = get_type_hints(cls, include_extras=True)
    own = {} if hasattr(cls, "__required_keys__") else cls.__annotations__  # A TypedDict's include its bases'.
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(base_class := get_origin(base) or base, type) and _whether_required(base_class):
            hints |= {name: hint for name, hint in _hints_of(base).items() if name not in own}
    arguments = dict(zip(getattr(cls, "__parameters__", ()), get_args(bare), strict=False))
    return {name: _filled(hint, arguments) for name, hint in hints.items()}


def _filled(annotation: Any, arguments: dict[Any, Any]) -> Any:
    if isinstance(annotation, TypeVar):
        return arguments.get(annotation, annotation)
    parameters = getattr(annotation, "__parameters__", ()) if get_origin(annotation) else ()
    return annotation[tuple(arguments.get(each, each) for each in parameters)] if parameters else annotation
