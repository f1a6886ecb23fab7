"""PyYAML as expressions see it."""

from typing import Any

import yaml

from callboard.spec.sets import SortedFrozenSet, SortedSet


class _Loader(yaml.SafeLoader):
    """Not the C loader: the text may be an event's, and deep nesting overflows that one's stack."""


class _SafeDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True  # Whether two equal values are one object changes when a run is reloaded.


class _Dumper(yaml.Dumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Loader.add_constructor("tag:yaml.org,2002:set", lambda loader, node: SortedSet(loader.construct_mapping(node)))
for _cls in (SortedSet, SortedFrozenSet):
    _SafeDumper.add_representer(_cls, _SafeDumper.represent_set)
    _Dumper.add_representer(_cls, _Dumper.represent_set)


def safe_load(stream: Any) -> Any:
    return yaml.load(stream, _Loader)


def safe_dump(data: Any, stream: Any = None, **options: Any) -> Any:
    return yaml.dump(data, stream, _SafeDumper, **options)


def dump(data: Any, stream: Any = None, **options: Any) -> Any:
    return yaml.dump(data, stream, _Dumper, **options)


MEMBERS: dict[str, Any] = {"safe_load": safe_load, "safe_dump": safe_dump, "dump": dump}
