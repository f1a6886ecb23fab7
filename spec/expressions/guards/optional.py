"""The libraries that expressions see if they are installed, less what reaches files or the machine's clock."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from io import StringIO
from types import ModuleType
from typing import Any

from callboard.spec.expressions.surroundings import now

_WITHHELD = {
    "numpy": """load loadtxt genfromtxt fromfile fromregex memmap save savez savez_compressed savetxt info test
        show_config show_runtime get_include set_printoptions printoptions seterr seterrcall setbufsize
        empty empty_like ndarray""",
    "pandas": """eval test show_versions set_option reset_option option_context options describe_option
        set_eng_float_format ExcelFile ExcelWriter HDFStore""",
    "pyarrow": """OSFile MemoryMappedFile PythonFile memory_map create_memory_map input_stream output_stream
        create_library_symlinks get_include get_libraries get_library_dirs show_info show_versions""",
}
_WITHHELD_PREFIXES = {"pandas": ("read_",), "pyarrow": ("set_", "register_", "unregister_", "enable_", "jemalloc_")}
_TEXT_READERS = ("read_csv", "read_table", "read_fwf", "read_json", "read_html", "read_xml")

_TEXT_WRITERS = frozenset({"to_csv", "to_json", "to_html", "to_string", "to_markdown", "to_latex", "to_xml"})
_DESTINATIONS = ("path_or_buf", "path_or_buffer", "buf")
_FILE_WRITERS = frozenset(
    {"to_pickle", "to_parquet", "to_feather", "to_excel", "to_hdf", "to_sql", "to_stata", "to_orc", "to_iceberg"}
    | {"to_clipboard", "tofile", "dump"}
)
_CLOCKS = frozenset({"now", "today", "utcnow"})
GUARDED_NAMES = _TEXT_WRITERS | _FILE_WRITERS | _CLOCKS


def members(name: str, library: str) -> dict[str, Any]:
    """Of the library that expressions know by that name."""
    try:
        module = import_module(library)
    except ImportError:
        missing = f"name {name!r} is not defined: it needs {library.partition('.')[0]}"
        raise NameError(f"{missing}; install it with `pip install '.[data]'` in a clone of Callboard") from None
    withheld, prefixes = _WITHHELD.get(library, "").split(), ("_", *_WITHHELD_PREFIXES.get(library, ()))
    found = {
        member: value
        for member, value in vars(module).items()
        if not (member in withheld or member.startswith(prefixes) or isinstance(value, ModuleType))
    }
    if library == "pandas":
        found |= {reader: _from_text(getattr(module, reader)) for reader in _TEXT_READERS}
    return found


def _from_text(reader: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(reader)
    def read(source: Any, /, **options: Any) -> Any:
        if not isinstance(source, StringIO):
            raise TypeError(f"expressions read no files or URLs; write pd.{reader.__name__}(StringIO(text))")
        return reader(source, **options)

    return read


def guarded_method(owner: Any, name: str) -> Callable[..., Any] | None:
    cls = owner if isinstance(owner, type) else type(owner)
    if name not in GUARDED_NAMES or not cls.__module__.startswith(("pandas", "numpy")) or not hasattr(cls, name):
        return None
    if name in _CLOCKS:
        return lambda tz=None: _moment(cls, "UTC" if name == "utcnow" else tz)

    def write(*arguments: Any, **options: Any) -> Any:
        given = [*arguments[1 if owner is cls else 0 :][:1], *map(options.get, _DESTINATIONS)]
        if name in _FILE_WRITERS or not all(isinstance(destination, StringIO | None) for destination in given):
            raise TypeError(f"expressions write no files, as {name}() would here")
        return getattr(owner, name)(*arguments, **options)

    return write


def _moment(cls: Any, tz: Any) -> Any:
    """`cls` is pandas' Timestamp or Period, which takes a frequency where the other takes a time zone."""
    if cls.__name__ == "Period":
        return cls(now().replace(tzinfo=None), tz)
    return cls(now()).tz_convert(tz)
