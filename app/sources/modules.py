"""Users' Python modules: found by a file's path or a dotted name, and named so that another process finds them."""

import importlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from callboard.activities.authoring.loading import import_by_name, is_in_a_folder, load_module
from callboard.spec.errors import Refused

_DECORATOR = re.compile(r"^\s*@(\w+\.)?(activity|workflow|entity)\b", re.MULTILINE)
_IMPORT = re.compile(r"^\s*(?:from|import)[ \t]+(\w+)", re.MULTILINE)


def declares_code(file: Path) -> bool:
    """Asked of files that nobody named. A folder may hold scripts too, and importing one would run it."""
    return file.suffix == ".py" and file.is_file() and bool(_DECORATOR.search(_source_of(file)))


def module_at(path: Path) -> ModuleType:
    """A file in a package gets its real name, so that it and the rest of the package share their classes."""
    file = path.resolve()
    if file.is_file() and (top := _top_package_of(file.parent)) is not None:
        parts = file.with_suffix("").relative_to(top.parent).parts
        if all(map(str.isidentifier, parts)) and _can_be_imported(top):
            return import_by_name(".".join(parts).removesuffix(".__init__"), top.parent)
    return load_module(path)


def module_named(name: str) -> ModuleType | None:
    """Of the working folder or an installed package. None if nothing there has the name's first part."""
    top = name.partition(".")[0]
    if not all(map(str.isidentifier, name.split("."))) or top in sys.stdlib_module_names:
        return None
    if Path(top).is_dir() or Path(f"{top}.py").is_file():
        return import_by_name(name, Path.cwd())
    return import_by_name(name) if top in sys.modules or find_spec(top) else None


def names_a_local_module(word: str) -> bool:
    """Where a word may also be a workflow's name, it takes a dot and a file below the working folder."""
    parts = word.split(".")
    if len(parts) < 2 or not all(map(str.isidentifier, parts)):
        return False
    return Path(*parts).with_suffix(".py").is_file() or Path(*parts, "__init__.py").is_file()


def with_submodules(module: ModuleType) -> Iterator[ModuleType]:
    """Of a package, as of a folder: the modules directly in it that declare code, and last itself."""
    for folder in getattr(module, "__path__", ()):
        for file in sorted(Path(folder).glob("*.py")):
            if file.stem.isidentifier() and not file.stem.startswith("__") and declares_code(file):
                yield import_by_name(f"{module.__name__}.{file.stem}")
    yield module


def with_siblings(module: ModuleType) -> list[ModuleType]:
    """The user's own modules that it imports whole, and last itself."""
    found: dict[ModuleType, None] = {}

    def visit(importer: ModuleType) -> None:
        for value in list(vars(importer).values()):
            if (
                type(value) is ModuleType
                and value is not module
                and value not in found
                and _are_siblings(value, module)
            ):
                found[value] = None
                if hasattr(value, "__path__"):  # `import app.activities` binds only `app`.
                    visit(value)

    visit(module)
    return [*found, module]


def word_for(module: ModuleType) -> str:
    """What the command line takes for it, given the same `sys.path`."""
    if module.__name__ != "__main__" and not is_in_a_folder(module):
        return module.__name__
    if (file := getattr(module, "__file__", None)) is None:
        raise Refused(f"another process cannot load {module.__name__}, which has no file; move its code to a module")
    return str(file)


def imported_in(folder: Path) -> set[str]:
    """The first part of each name that the folder's files import, but for the standard library's."""
    files = [file for file in folder.glob("*.py") if file.is_file() and os.access(file, os.R_OK)]
    return {name for file in files for name in _IMPORT.findall(_source_of(file))} - sys.stdlib_module_names


def _are_siblings(one: ModuleType, other: ModuleType) -> bool:
    if "." in other.__name__ or hasattr(other, "__path__"):
        return one.__name__.partition(".")[0] == other.__name__.partition(".")[0]
    files = [getattr(module, "__file__", None) for module in (one, other)]
    return one.__name__ != "__main__" and all(files) and len({Path(str(file)).parent for file in files}) == 1


def _source_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise Refused(f"{file}: {error.strerror or error}") from None


def _top_package_of(folder: Path) -> Path | None:
    """One answer holds for all the files of a folder, or a file could be loaded twice under two names."""
    imported = imported_in(folder)
    beside = {
        name for name in imported if (folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file()
    }
    for above in (folder, *folder.parents):
        if above.name in imported - beside - {"callboard"} and _can_be_imported(above):
            return above
    top = None
    while not beside and (folder / "__init__.py").is_file() and folder != folder.parent:
        top, folder = folder, folder.parent
    return top


def _can_be_imported(package: Path) -> bool:
    """Whether its name is free, or means that very folder."""
    importlib.invalidate_caches()
    if (loaded := sys.modules.get(package.name)) is not None:
        folders = getattr(loaded, "__path__", ())
    elif (spec := find_spec(package.name)) is None:
        return True
    else:
        folders = spec.submodule_search_locations or ()
    return any(Path(folder).resolve() == package for folder in folders)
