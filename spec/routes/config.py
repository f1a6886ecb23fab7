"""A process's `config`, which comes from the environment, and the input of a call that needs its secrets."""

import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Struct

from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.routes.evaluation import Names, evaluator
from callboard.spec.routes.reader import Reader
from callboard.spec.routes.schemas import NO_DEFAULT, Misfit, Schema
from callboard.spec.routes.syntax import Node, parse_shape
from callboard.spec.values import decimals

_KINDS = ("string", "integer", "number", "boolean")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class Setting(Struct, frozen=True):
    name: str
    variables: tuple[str, str]
    kind: str
    is_required: bool
    is_secret: bool
    default: Any

    def text_in(self, environment: Mapping[str, str]) -> str | None:
        return next(filter(None, map(environment.get, self.variables)), None)

    def value_in(self, environment: Mapping[str, str]) -> Any:
        """Its errors never quote the value."""
        text = self.text_in(environment)
        if text is None and self.is_required:
            raise self.refusal(f"is required: set {' or '.join(self.variables)}")
        if text is None or self.kind == "string":
            return self.default if text is None else text
        try:
            if self.kind == "boolean":
                return _BOOLEANS[text.strip().lower()]
            if self.kind == "integer" or text.strip().lstrip("+-").isdecimal():
                return int(text)
            if math.isfinite(float(text)):
                return decimals.from_json(text.strip())
        except (KeyError, ValueError, WorkflowError):
            pass
        variable = next(filter(environment.get, self.variables))
        raise self.refusal(f"must be {self.kind}, which the value of {variable} is not")

    def refusal(self, reason: str) -> WorkflowError:
        return PermanentError(f"config.{self.name} {reason}", "engine.config")


def _upper_snake(name: str) -> str:
    return re.sub(r"[\W_]+", "_", _WORD_START.sub("_", name)).upper()


def read_settings(reader: Reader, process: str, schema: Schema) -> list[Setting]:
    path, settings = ("config_schema",), []
    if schema.kinds not in (None, {"object"}) or schema.others or schema.choices:
        reader.report(path, "config_schema must be an object with only named properties")
    for name in set(schema.required) - schema.properties.keys():
        reader.report((*path, "required"), f"config.{name} is required, but is not among the properties")
    for name, inner in schema.properties.items():
        kinds = inner.type.kinds - {"null"}
        has_default, is_required = inner.default is not NO_DEFAULT, name in schema.required
        if len(kinds) != 1 or min(kinds) not in _KINDS:
            reader.report((*path, "properties", name), f"config.{name} must have one of the types {', '.join(_KINDS)}")
        elif has_default and is_required:
            reader.report((*path, "properties", name), f"config.{name} is required, so it cannot have a default")
        else:
            own, shared = (f"CALLBOARD_{_upper_snake(scope)}_{_upper_snake(name)}" for scope in (process, "global"))
            is_secret, default = bool(inner.written.get("secret")), inner.default if has_default else None
            settings.append(Setting(name, (own, shared), min(kinds), is_required, is_secret, default))
    return settings


def configuration(schema: Schema, settings: list[Setting], environment: Mapping[str, str]) -> dict[str, Any]:
    """Secrets are checked, and left out."""
    values = {}
    for setting in settings:
        if (value := setting.value_in(environment)) is None:
            continue
        try:
            schema.properties[setting.name].conform(value)
        except Misfit as misfit:
            raise setting.refusal("does not fit its schema" if setting.is_secret else misfit.reason) from None
        if not setting.is_secret:
            values[setting.name] = value
    return values


def secrets_read(node: Node, settings: Iterable[Setting]) -> list[Setting]:
    secrets = [setting for setting in settings if setting.is_secret]
    paths = {path[:2] for path in node.paths()} if secrets else set()
    return [secret for secret in secrets if ("config",) in paths or ("config", secret.name) in paths]


class Deferred(Struct, frozen=True):
    """Input that is evaluated by the node that makes the call, so that no secret is ever stored."""

    shape: Any
    """As it is written."""
    secrets: list[Setting]
    names: Names
    """Only what the shape reads."""
    known: dict[str, Any]
    """Further fields of the input."""

    def stored(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self) | {"secrets": msgspec.to_builtins(self.secrets, builtin_types=(Decimal,))}

    def evaluate(self, environment: Mapping[str, str]) -> Any:
        config = self.names.get("config", {}) | {secret.name: secret.value_in(environment) for secret in self.secrets}
        return evaluator(parse_shape(self.shape, (), lambda *_: None))(self.names | {"config": config})


def excerpt(names: Names, paths: Iterable[tuple[Any, ...]]) -> Names:
    """The part of them in which those paths give the same."""
    below: dict[Any, list[tuple[Any, ...]]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    return {
        key: excerpt(names[key], rest) if isinstance(names[key], dict) and all(rest) else names[key]
        for key, rest in below.items()
        if key in names
    }
