"""Results as JSON, or as tables on a terminal."""

import shlex
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
from msgspec import Struct, structs

from callboard.cli.progress import harmless
from callboard.cli.values import as_json, print_json
from callboard.spec.values.durations import span

_MOST_FOLDED_ROWS = 300
"""Folding cells to fit the terminal takes about a second for two thousand rows."""


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json")) or not sys.stdout.isatty()


def plain(value: Any) -> Any:
    """Structs as mappings, at any depth."""
    if isinstance(value, Struct):
        fields = structs.asdict(value)
        is_sparse = value.__struct_config__.omit_defaults
        return {name: plain(field) for name, field in fields.items() if field is not None or not is_sparse}
    return [plain(item) for item in value] if isinstance(value, list) else value


def cell(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%F %T}"
    return "" if value is None else harmless(value if isinstance(value, str) else as_json(value))


def age(moment: datetime) -> str:
    return span((datetime.now(UTC) - moment).total_seconds())


def moment_in_words(moment: datetime) -> str:
    return f"{cell(moment)} ({f'in {age(moment)}' if moment > datetime.now(UTC) else f'{age(moment)} ago'})"


def labels_in_words(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={text}" for name, text in labels.items())


def show_rows(rows: Iterable[Any], columns: tuple[str, ...], if_none: str) -> None:
    listed = [plain(row) for row in rows]
    if wants_json():
        print_json(listed)
    elif listed:
        print_table(
            [name.replace("_", " ") for name in columns], [[cell(row.get(name)) for name in columns] for row in listed]
        )
    else:
        click.echo(if_none, err=True)


def show_fields(fields: Mapping[str, Any]) -> None:
    if wants_json():
        print_json(fields)
    else:
        shown = [(name, value) for name, value in fields.items() if value not in (None, [], {})]
        print_table(None, [[name.replace("_", " "), cell(value)] for name, value in shown])


def print_table(headings: list[str] | None, rows: list[list[str]]) -> None:
    if headings is not None and len(rows) > _MOST_FOLDED_ROWS:
        print_lines(headings, rows)
        return
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(heading, overflow="fold") for heading in headings or ("", "")]
    if headings is None:
        columns[0].style, columns[0].no_wrap = "bold", True
    table = Table(*columns, box=None, show_header=headings is not None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    Console(highlight=False).print(table)


def print_lines(headings: list[str], rows: list[list[str]]) -> None:
    """A table that never breaks a row, so that an id can be copied whole. Empty columns are left out."""
    from rich.cells import cell_len, set_cell_size

    rows = [[text.replace("\n", " ") for text in row] for row in rows]
    shown = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    widths = {index: max(cell_len(row[index]) for row in (headings, *rows)) for index in shown}
    for row in (headings, *rows):
        line = "  ".join(set_cell_size(row[index], width) for index, width in widths.items()).rstrip()
        click.echo(click.style(line, bold=True) if row is headings else line)


def how_to_sign_in(link: str, data: Path | None) -> str:
    """The link is as good as the token, and what is not a terminal is likely a log that others can read."""
    if sys.stdout.isatty():
        return f"sign in with {link}"
    folder = "" if data is None else f" --data {shlex.quote(str(data))}"
    return f"for a link that signs you in, run `callboard token --link{folder}`"
