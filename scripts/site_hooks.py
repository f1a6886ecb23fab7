"""What MkDocs needs to build the site from pages that are written to be read in the repository.

A link that leaves docs/ gets a page that shows its target. The navigation follows the README's table, and a page that
the table lacks goes last in its section. The API reference lists whatever the packages export.
"""

import asyncio
import importlib
import os
import re
import shutil
import tomllib
from pathlib import Path

from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, InclusionLevel

import callboard
from callboard.testing import AsyncStage, Stage

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
SECTIONS = {"tutorial": "Tutorial", "guides": "Guides", "reference": "Reference", "internals": "Internals"}
ENGINE_PARTS = ("catalog", "clock", "session", "store")
LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+(?=[)#])")
CODE = re.compile(r"(^```.*?^```|`[^`\n]+`)", re.MULTILINE | re.DOTALL)


@event_priority(100)  # mkdocstrings looks for the package in its own on_config.
def on_config(config):
    assemble_the_package()
    options = config.plugins["mkdocstrings"].config.handlers["python"]["options"]
    options["filters"] = ["!^_", f"!^({'|'.join(ENGINE_PARTS)})$"]
    listed = [ROOT / link for link in LINK.findall((ROOT / "README.md").read_text("utf-8").partition("## Doc")[2])]
    pages = [page for page in dict.fromkeys([*listed, *sorted(DOCS.rglob("*.md"))]) if page.is_relative_to(DOCS)]
    sections = {title: [] for title in SECTIONS.values()}
    for page in pages:
        if page != DOCS / "index.md":
            sections[SECTIONS.get(page.relative_to(DOCS).parts[0], "Internals")].append(uri_of(page))
    config.nav = [{"Home": "index.md"}, *({title: uris} for title, uris in sections.items())]


def assemble_the_package():
    """The source folders are one package only once installed, and the API reference reads them without importing."""
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["package-dir"]
    tree = ROOT / "build" / "site-source"
    shutil.rmtree(tree, ignore_errors=True)
    for package, folder in sorted(folders.items()):
        shutil.copytree(ROOT / folder, tree.joinpath(*package.split(".")), ignore=shutil.ignore_patterns("__pycache__"))


def uri_of(path):
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"source/{path.relative_to(ROOT).as_posix()}" + ("" if path.suffix == ".md" else ".md")


def markdown_of(path):
    if path.suffix == ".md":
        return path.read_text("utf-8")
    title = f"# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__pycache__")))
        return title + "".join(f"- [`{name}`]({path.name}/{name})\n" for name in names)
    return f"{title}````{path.suffix[1:]}\n{path.read_text('utf-8')}````\n"


def on_files(files, config):
    waiting = list(DOCS.rglob("*.md"))
    seen = set(waiting)

    def relink(page, link):
        target = (page.parent / link).resolve()
        if not (target.is_relative_to(ROOT) and target.exists()):
            return link  # MkDocs reports it.
        if target not in seen and not target.is_relative_to(DOCS):
            seen.add(target)
            waiting.append(target)
        return os.path.relpath(uri_of(target), Path(uri_of(page)).parent)

    while waiting:
        page = waiting.pop()
        text = markdown_of(page)
        if page.suffix == ".md" or page.is_dir():
            parts = CODE.split(text)
            parts[::2] = [LINK.sub(lambda link, page=page: relink(page, link[0]), part) for part in parts[::2]]
            text = "".join(parts)
        if (file := files.get_file_from_path(uri_of(page))) is None:
            files.append(File.generated(config, uri_of(page), content=text, inclusion=InclusionLevel.NOT_IN_NAV))
        else:
            file.content_string = text
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub("<!-- groups of a board -->", lambda _: asyncio.run(groups_of_a_board()), markdown)
    return re.sub(r"<!-- exports of ([\w.]+) -->", lambda found: "\n".join(exports_of(found[1])), markdown)


def exports_of(package):
    module = importlib.import_module(package)
    yield f"## `{package}`\n"
    for name in sorted(module.__all__, key=lambda name: (not name.islower(), name)):
        value = getattr(module, name)
        if hasattr(value, "__name__"):
            is_made_by_users = isinstance(value, type) and issubclass(value, (BaseException, AsyncStage, Stage))
            yield f"::: {package}.{name}\n    options: {{merge_init_into_class: {is_made_by_users}}}\n"
        else:  # A decorator that is an object, such as `workflow`, is described by its class.
            yield f"::: {type(value).__module__}.{type(value).__name__}"
            yield f"    options: {{heading: {name}, toc_label: {name}, filters: ['!^_', '^__call__$']}}\n"


async def groups_of_a_board():
    """Such as `board.inbox`. Their classes are not exported, so a real board is asked for them."""
    sections = ["## A board's groups of calls\n"]
    async with callboard.memory() as board:
        for name in dir(board):
            kind = type(getattr(board, name))
            if kind.__module__.startswith("callboard.") and not name.startswith("_") and name not in ENGINE_PARTS:
                sections.append(f"::: {kind.__module__}.{kind.__name__}")
                sections.append(f"    options: {{heading: board.{name}, toc_label: board.{name}}}\n")
    return "\n".join(sections)
