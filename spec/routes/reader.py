"""Reads the keys of a process's document, and names the task in whatever it reports."""

from collections.abc import Collection
from typing import Any

from callboard.spec.errors import Problem
from callboard.spec.routes.evaluation import shown
from callboard.spec.routes.syntax import Node, parse_shape
from callboard.spec.source.source_file import Path, SourceFile

_KINDS = {dict: "a mapping", list: "a list", str: "text", bool: "true or false", int: "a whole number"}


class Reader:
    def __init__(self, source: SourceFile) -> None:
        self.source = source

    def problem(self, path: Path, message: str, hint: str | None = None, *, of_key: bool = False) -> Problem:
        task = self.source.data["tasks"][path[1]] if len(path) > 1 and path[0] == "tasks" else None
        prefix = f"task {task['id']!r}: " if isinstance(task, dict) and "id" in task else ""
        return Problem(self.source.position(path, of_key=of_key), prefix + message, hint)

    def report(self, path: Path, message: str, hint: str | None = None, *, of_key: bool = False) -> None:
        self.source.problems.append(self.problem(path, message, hint, of_key=of_key))

    def misread(self, path: Path, message: str, hint: str | None = None, *, of_key: bool = False) -> None:
        """It is refused on the way in, and a document that is already stored goes on."""
        self.source.misreadings.append(self.problem(path, message, hint, of_key=of_key))

    def mapping(self, written: Any, path: Path, what: str, known: Collection[str], *required: str) -> dict[str, Any]:
        """Empty if it is no mapping."""
        if not isinstance(written, dict):
            self.report(path, f"{what} must be a mapping, not {shown(written)}")
            return {}
        for key in written:
            if key not in known:
                hint = self.source.suggestion(str(key), known)
                self.report((*path, key), f"unknown key {key!r} in {what}", hint, of_key=True)
        for key in required:
            if written.get(key) is None:
                self.report(path, f"{what} needs {key!r}")
        return written

    def field(self, holder: dict[str, Any], path: Path, key: str, kind: type) -> Any:
        """None if it is absent or wrong."""
        value = holder.get(key)
        if value is None or type(value) is kind:
            return value
        hint = self.source.boolean_hint((*path, key)) if kind is str else None
        self.report((*path, key), f"{key!r} must be {_KINDS[kind]}, not {shown(value)}", hint)
        return None

    def texts(self, holder: dict[str, Any], path: Path, key: str) -> list[str]:
        listed = self.field(holder, path, key, list) or []
        if not all(isinstance(item, str) for item in listed):
            self.report((*path, key), f"{key!r} must be a list of texts, not {shown(listed)}")
            return []
        return listed

    def shape(self, holder: dict[str, Any], path: Path, key: str, default: Any = None) -> Node:
        return parse_shape(default if holder.get(key) is None else holder[key], (*path, key), self.report)
