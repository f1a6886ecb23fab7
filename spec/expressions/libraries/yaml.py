"""PyYAML as expressions see it."""

from typing import Any

import yaml

from callboard.spec.expressions.binding import ReadOnlyMapping
from callboard.spec.expressions.guards.budget import check_size
from callboard.spec.values.sets import SortedFrozenSet, SortedSet
from callboard.spec.values.storable import written_size


class _Loader(yaml.SafeLoader):
    """Not the C loader: the text may be an event's, and deep nesting overflows that one's stack."""


class _SafeDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True  # Whether two equal values are one object changes when a run is reloaded.


class _Dumper(yaml.Dumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _construct_set(loader: _Loader, node: Any) -> SortedSet:
    return SortedSet(loader.construct_mapping(node))


_Loader.add_constructor("tag:yaml.org,2002:set", _construct_set)
_dumper: Any
for _dumper in (_SafeDumper, _Dumper):
    _dumper.add_representer(SortedSet, _dumper.represent_set)
    _dumper.add_representer(SortedFrozenSet, _dumper.represent_set)
    _dumper.add_representer(ReadOnlyMapping, _dumper.represent_dict)


def safe_load(stream: Any) -> Any:
    value = yaml.load(stream, _Loader)
    check_size(written_size(value))  # With its aliases written out, as storing or printing it would.
    return value


def safe_dump(data: Any, stream: Any = None, **options: Any) -> Any:
    return yaml.dump(data, stream, _SafeDumper, **options)


def dump(data: Any, stream: Any = None, **options: Any) -> Any:
    return yaml.dump(data, stream, _Dumper, **options)


MEMBERS: dict[str, Any] = {"safe_load": safe_load, "safe_dump": safe_dump, "dump": dump}
