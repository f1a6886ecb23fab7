"""The wfspec language: YAML text, to models, to the program tree."""

from callboard.spec.wfspec.documents import compile_texts
from callboard.spec.wfspec.schema import json_schema

__all__ = ["compile_texts", "json_schema"]
