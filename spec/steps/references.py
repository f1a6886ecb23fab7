"""`@path` references and `{{ path }}` templates, compiled to functions of a context."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from callboard.spec.values.encoded_lists import length_of, unfolded
from callboard.spec.values.json_form import json_form
from callboard.spec.values.plain import Encoded


class Context(Protocol):
    def get(self, name: str, default: Any, /) -> Any: ...


Path = tuple[str, ...]
Resolver = Callable[[Context], Any]

MISSING: Any = object()

_PATH = r"[\w-]+(?:\.[\w-]+)*"
_REFERENCE = re.compile(rf"@({_PATH})")
_PLACEHOLDER = re.compile(rf"\\\{{\{{|\{{\{{\s*@?({_PATH})\s*\}}\}}")
_LONGEST_INDEX = 18


def path_of(text: str) -> Path:
    return tuple(text.removeprefix("@").split("."))


def reference_in(written: Any) -> Path | None:
    """Its path, if the whole of it is one reference."""
    return path_of(written) if isinstance(written, str) and _REFERENCE.fullmatch(written) else None


def find(value: Any, path: Iterable[str]) -> Any:
    """What lies at that path below a value, or MISSING."""
    found = find_folded(value, path)
    return unfolded(found) if type(found) is dict or type(found) is Encoded else found


def find_folded(value: Any, path: Iterable[str]) -> Any:
    """The same, but a folded list that the path ends at, or just above, stays so."""
    for segment in path:
        if type(value) is dict:
            found = value.get(segment, MISSING)
            value = _in_pair(value, segment) if found is MISSING else found
        elif segment == "length" and isinstance(value, list | str):
            value = len(value)
        elif type(value) is list and segment.isdecimal() and len(segment) < _LONGEST_INDEX:
            value = value[int(segment)] if int(segment) < len(value) else MISSING
        elif type(value) is Encoded:
            value = length_of(value) if segment == "length" else find_folded(unfolded(value), (segment,))
        else:
            return MISSING
    return value


def _in_pair(value: dict[str, Any], key: str) -> Any:
    # A pair's side may itself be a pair, when one matcher has fed another.
    if len(value) != 2 or type(value.get("a")) is not dict or type(value.get("b")) is not dict:
        return MISSING
    found = find(value["a"], (key,))
    return find(value["b"], (key,)) if found is MISSING else found


def look_up(context: Context, path: Path) -> Any:
    """MISSING if the path does not exist."""
    return find(context.get(path[0], MISSING), path[1:])


def look_up_folded(context: Context, path: Path) -> Any:
    return find_folded(context.get(path[0], MISSING), path[1:])


def reader(path: Path) -> Resolver:
    """Gives null for a path that does not exist."""
    name, rest = path[0], path[1:]

    def read(context: Context) -> Any:
        found = find(context.get(name, MISSING), rest)
        return None if found is MISSING else found

    return read


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or value is MISSING:
        return ""
    return json.dumps(_without_point_zero(json_form(value)), separators=(",", ":"), ensure_ascii=False)


def _without_point_zero(value: Any) -> Any:
    if type(value) is float and value.is_integer() and abs(value) < 1e21:
        return int(value)
    if type(value) is list:
        return [_without_point_zero(item) for item in value]
    if type(value) is dict:
        return {key: _without_point_zero(item) for key, item in value.items()}
    return value


def template_parts(written: str) -> list[str | Path]:
    """The author's own text, with its escapes undone, and the paths between. It begins and ends with text."""
    parts: list[str | Path] = []
    text, position = "", int(written.startswith("@@"))
    for found in _PLACEHOLDER.finditer(written):
        text += written[position : found.start()]
        position = found.end()
        if found[1] is None:
            text += "{{"
        else:
            parts += (text, path_of(found[1]))
            text = ""
    return [*parts, text + written[position:]]


def compile_text(written: str) -> Resolver:
    if (path := reference_in(written)) is not None:
        return reader(path)
    parts = template_parts(written)
    if len(parts) == 1:
        return lambda _: parts[0]
    return lambda context: "".join([p if isinstance(p, str) else as_text(look_up(context, p)) for p in parts])


def compile_value(written: Any, text: Callable[[str], Resolver] = compile_text) -> Resolver:
    """Resolves every string in `written` once. What comes out may share structure with the context."""
    if isinstance(written, dict):
        entries = [(key, compile_value(item, text)) for key, item in written.items()]
        return lambda context: {key: resolve(context) for key, resolve in entries}
    if isinstance(written, list):
        items = [compile_value(item, text) for item in written]
        return lambda context: [resolve(context) for resolve in items]
    return text(written) if isinstance(written, str) else lambda _: written


def paths_in(written: Any) -> Iterator[Path]:
    """All that resolving it may read."""
    if isinstance(written, dict | list):
        for item in written.values() if isinstance(written, dict) else written:
            yield from paths_in(item)
    elif (path := reference_in(written)) is not None:
        yield path
    elif isinstance(written, str):
        yield from (part for part in template_parts(written) if not isinstance(part, str))


def excerpt(context: Context, paths: Iterable[Path]) -> dict[str, Any]:
    """A context in which those paths give what they give in the whole one, and that holds nothing else."""
    root: dict[str, Any] = {}
    taken: set[Path] = set()
    for path in sorted(set(paths)):
        if any(path[:length] in taken for length in range(1, len(path))):
            continue
        if (found := look_up(context, path)) is not MISSING:
            holder = root
            for segment in path[:-1]:
                holder = holder.setdefault(segment, {"": None})  # With that key it cannot be taken for a pair.
            holder[path[-1]] = found
            taken.add(path)
    return root
