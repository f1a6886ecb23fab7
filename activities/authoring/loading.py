"""Imports a user's Python file, and lets it import the modules beside it.

Putting the file's folder on `sys.path` would let a user's `email.py` replace the standard library's for the whole node,
and make two folders share one `helpers.py`. So each folder becomes a package with a name of its own, and its modules
get an `__import__` that looks in that package first.
"""

import builtins
import hashlib
import importlib
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from msgspec import Struct

from callboard.spec.errors import Refused

_PACKAGE_PREFIX = "callboard_folder_"
_NEVER_SIBLINGS = sys.stdlib_module_names | {"callboard", "__main__"}


def load_module(path: Path) -> ModuleType:
    """Like any import, this runs a file once in a process. Raises Refused."""
    if not path.is_file():
        raise Refused(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    file = path.resolve()
    package = _package_for(file.parent)
    importlib.invalidate_caches()
    try:
        return importlib.import_module(f"{package}.{_module_name(file)}")
    except (Exception, SystemExit) as error:
        raise Refused(_describe(error, file, package)) from error


def import_by_name(name: str, root: Path | None = None) -> ModuleType:
    """`root` goes to the end of `sys.path`, where nothing in it hides a library. Raises Refused."""
    if root is not None and str(root) not in sys.path:
        sys.path.append(str(root))
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise Refused(_describe(error, Path(name), name.partition(".")[0])) from error


def is_in_a_folder(module: ModuleType) -> bool:
    """Whether its name is one that `load_module` made up."""
    return module.__name__.startswith(_PACKAGE_PREFIX)


class Reference(Struct, frozen=True):
    """How another process finds a function that stands at the top of its module."""

    module: str
    name: str
    folder: Path | None
    """If the module is in the package of one."""

    @classmethod
    def to(cls, function: Callable[..., Any]) -> "Reference":
        package = function.__module__.partition(".")[0]
        folder = Path(sys.modules[package].__path__[0]) if package.startswith(_PACKAGE_PREFIX) else None
        return cls(function.__module__, function.__qualname__, folder)

    def resolve(self) -> Callable[..., Any]:
        if self.folder is not None:
            _package_for(self.folder)
        function: Callable[..., Any] = getattr(importlib.import_module(self.module), self.name)
        return function


def _package_for(folder: Path) -> str:
    package = f"{_PACKAGE_PREFIX}{_digest(folder)}"
    if package not in sys.modules:
        sys.modules[package] = module_from_spec(ModuleSpec(package, None, is_package=True))
        sys.modules[package].__path__.append(str(folder))
        sys.meta_path.insert(0, _Folder(package, folder))
    return package


def _digest(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:12]


def _module_name(file: Path) -> str:
    """The name by which its siblings import it. A file that they cannot import is named in hexadecimal."""
    found = PathFinder.find_spec(file.stem, [str(file.parent)])
    return file.stem if found and found.origin == str(file) else f"-{bytes(Path(file.name)).hex()}"


class _Folder:
    """The finder for one folder's package."""

    def __init__(self, package: str, path: Path) -> None:
        self._package = package
        self._path = path
        self._siblings: dict[str, bool] = {}
        self._builtins = vars(builtins) | {"__import__": self._import}

    def invalidate_caches(self) -> None:
        self._siblings.clear()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != self._package:
            return None
        if inner.startswith("-"):
            file = str(self._path / bytes.fromhex(inner[1:]).decode())
            return spec_from_file_location(name, file, loader=_Loader(name, file, self._builtins))
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self._builtins)
        return spec

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,  # noqa: A002 - callers of `__import__` use these names.
        locals: Mapping[str, Any] | None = None,  # noqa: A002
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        sibling = f"{self._package}.{top}"
        # A file named redis.py that imports redis means the library.
        imports_itself = globals is not None and globals.get("__name__") == sibling and "__path__" not in globals
        if level or imports_itself or not self._is_sibling(top):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[sibling]

    def _is_sibling(self, name: str) -> bool:
        if name not in self._siblings:
            spec = None if name in _NEVER_SIBLINGS else PathFinder.find_spec(name, [str(self._path)])
            if spec is None:
                self._siblings[name] = False
            elif spec.origin is None:  # As in Python itself, a folder without __init__.py is the last resort.
                self._siblings[name] = name not in sys.modules and find_spec(name) is None
            else:  # If the program that embeds us has imported this very file, the two share it.
                self._siblings[name] = getattr(sys.modules.get(name), "__file__", None) != spec.origin
        return self._siblings[name]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, own_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._builtins = own_builtins

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)

    def get_code(self, fullname: str) -> CodeType:
        """Always from the source: cached bytecode misses an edit made within a second that keeps the file's size."""
        return self.source_to_code(self.get_data(self.path), self.path)


def _describe(error: BaseException, file: Path, package: str) -> str:
    """The innermost place in the user's own code, and what went wrong there."""
    if isinstance(error, SyntaxError) and error.lineno and error.filename and Path(error.filename).is_file():
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    place = str(file)
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] == package:
            place = f"{frame.f_code.co_filename}:{line}"
    message = str(error).replace(f"{package}.", "") if package.startswith(_PACKAGE_PREFIX) else str(error)
    if isinstance(error, Refused) and message.startswith((str(file.absolute().parent), str(Path(place).parent))):
        return message
    return f"{place}: {type(error).__name__}: {message}".removesuffix(": ")
