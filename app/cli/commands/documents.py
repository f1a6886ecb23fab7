"""The verbs that only read documents."""

from pathlib import Path

import click

from callboard.cli.values import print_json
from callboard.sources.files import Sources
from callboard.spec.errors import Refused

with_option = click.option(
    "--with",
    "extras",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="Python activities, or a workflow, action, table, folder or package that is referred to. May be repeated.",
)


def show_warnings(sources: Sources) -> None:
    for warning in sources.warnings:
        hint = f"; {warning.hint}" if warning.hint else ""
        click.echo(f"{warning.position}: warning: {warning.message}{hint}", err=True)


@click.command()
@click.argument("files", nargs=-1, required=True, type=Path, metavar="FILE...")
@with_option
def validate(files: tuple[Path, ...], extras: tuple[Path, ...]) -> None:
    """Check workflows without running them, and report every problem."""
    sources = Sources.of((*extras, *files))
    try:
        sources.check()
        sources.check_links()
    finally:
        show_warnings(sources)
    if not sources.publications and all(file.is_dir() for file in files):
        raise Refused(f"there is no workflow in {', '.join(map(str, files))}; subfolders are not searched")
    for file in dict.fromkeys(publication.file for publication in sources.publications.values()):
        click.echo(f"{file}: ok", err=True)


@click.command()
@click.argument("file", type=Path)
def graph(file: Path) -> None:
    """Print a workflow as a Mermaid diagram."""
    from callboard.spec.diagram.mermaid import mermaid

    sources = Sources.of([file])
    sources.check(against_activities=False)
    if file.resolve() not in sources.documents or sources.documents[file.resolve()].kind != "workflow":
        raise Refused(f"{file}: this is not a workflow document")
    click.echo(mermaid(sources.documents[file.resolve()].entry).rstrip("\n"))


@click.command()
@click.argument("language", required=False, type=click.Choice(["wfspec", "steps", "routes"]))
def schema(language: str | None) -> None:
    """Print a JSON Schema for editors: of one language, or of all three."""
    from callboard.spec.languages import json_schema

    print_json(json_schema(language), indent=2)


COMMANDS = {"graph": graph, "schema": schema, "validate": validate}
