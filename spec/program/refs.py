"""References to published workflows, and the versions that they select."""

import re
from typing import Any

from msgspec import Struct

from callboard.spec.errors import WorkflowError
from callboard.spec.wording import brief

_NAME = re.compile(r"[^/\x00-\x1f]+")
_VERSION_PATTERN = re.compile(r"([0-9]{1,18}|\*)(\.([0-9]{1,18}|\*)){0,2}")

ACTIONS, TABLES = "(actions)", "(tables)"
"""The packages that registered actions and tables are published in. No workflow's package can have such a name."""
DEFAULT_NAMESPACE = "default"
OWN_NAMESPACE = "callboard.system"
"""Of the workflows behind webhooks. Their runs are not reported to webhooks, or a delivery would set off the next."""


class Ref(Struct, frozen=True, array_like=True, gc=False):
    """A part that is None is the caller's own, or for a version the highest."""

    name: str
    namespace: str | None = None
    package: str | None = None
    version: str | None = None

    def __str__(self) -> str:
        namespace = f"/{self.namespace}" if self.namespace else None
        return "/".join(filter(None, (namespace, self.package, self.version, self.name)))

    def admits(self, version: str) -> bool:
        """Parts that the pattern leaves out match anything: `2` and `2.*` both admit 2.4.1."""
        wanted = self.version.split(".") if self.version else []
        return all(part == "*" or int(part) == have for part, have in zip(wanted, version_order(version), strict=False))


def name_problem(name: str) -> str | None:
    """Why a definition could not be referred to by it."""
    if _NAME.fullmatch(name):
        return None
    return f"{name!r} cannot be a name: it is empty, or holds a '/' or a control character"


def generated_run_id(name: str, version: str | None, unique: str) -> str:
    """For a run whose starter chose no id."""
    return f"{name[:128]}:{version}:default:{unique}"


def action_ref(name: str) -> Ref:
    return Ref(name, package=ACTIONS)


def version_order(version: str) -> tuple[int, ...]:
    return (*map(int, version.split(".")), 0, 0)[:3]


def _as_text(part: Any) -> str:
    return part if isinstance(part, str) else brief(part)


def parse_ref(written: Any) -> Ref:
    """Read `[/namespace/][package/][version/]name`, or a mapping of `name`, `namespace` and `version`."""
    match written:
        case str() if all(written.removeprefix("/").split("/")):
            *path, name = written.removeprefix("/").split("/")
            namespace = path.pop(0) if path and written.startswith("/") else None
            version = path.pop() if path and _VERSION_PATTERN.fullmatch(path[-1]) else None
            return Ref(name, namespace, "/".join(path) or None, version)
        case {"name": str(name), **rest} if rest.keys() <= {"namespace", "version"}:
            ref = parse_ref(name)
            version = ref.version if rest.get("version") is None else _as_text(rest["version"])
            if version is not None and not _VERSION_PATTERN.fullmatch(version):
                raise WorkflowError(f"{version!r} is no version pattern such as 2.1.0 or 2.*", "WorkflowSpecError")
            namespace = _as_text(rest["namespace"]) if rest.get("namespace") else ref.namespace
            return Ref(ref.name, namespace, ref.package, version)
    raise WorkflowError(
        "a ref is a path such as 'billing/2.*/invoice', or a mapping of name, namespace and version, "
        f"not {brief(written)}",
        "WorkflowSpecError",
    )
