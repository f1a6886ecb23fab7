"""Lets a package offer names whose modules are imported on first use."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def importing_on_use(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Gives the package's `__getattr__`. `homes` has each name's module, relative to the package."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f"{package}.{homes[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return find
