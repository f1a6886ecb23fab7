"""`builtin.activity.list_manifests`: what the node's activity types say of themselves."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Annotated, Any

from msgspec import Meta, Struct, json

from callboard.activities.common.declaring import REPEATABLE, declare
from callboard.spec.program.activities import Activities, ActivityContext, ActivityType

LIST_MANIFESTS = "builtin.activity.list_manifests"


class Installed(Struct, frozen=True):
    """The node's types, users' functions included."""

    activities: Activities


class Listing(Struct, frozen=True):
    """Describes the types that `include` names, where a name ending in `.` is a prefix, or else all of them.

    Gives `activities`, each with `type`, `description`, `input_schema`, `schema_too_large` and `retry_policy`, and a
    `hash` that changes when they do. A schema whose JSON is over `max_schema_chars` is null.
    """

    include: list[str] | None = None
    max_schema_chars: Annotated[int, Meta(ge=0)] | None = None


def manifests_of(activities: Activities, include: Sequence[str] | None = None) -> list[dict[str, Any]]:
    prefixes = tuple(entry for entry in include or () if entry.endswith("."))
    names = [name for name in activities if include is None or name in include or name.startswith(prefixes)]
    return [_manifest_of(activities[name]) for name in sorted(names)]


def _manifest_of(declared: ActivityType) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object", "properties": {field: {} for field in sorted(declared.fields or ())}}
    if declared.schema is not None:
        schema = declared.schema()
    schema["required"] = sorted(declared.required)
    policy = declared.terms({}).policy
    return {
        "activity_type": declared.name,
        "description": schema.pop("description", ""),
        "input_schema": schema,
        "retry_policy": {"timeout_sec": policy.timeout_sec, "max_attempts": policy.max_attempts},
    }


async def _list(listing: Listing, context: ActivityContext) -> dict[str, Any]:
    manifests, most = manifests_of(context.given(Installed).activities, listing.include), listing.max_schema_chars
    digest = sha256(json.encode(manifests, order="sorted")).hexdigest()
    for manifest in manifests:
        manifest["type"] = manifest.pop("activity_type")
        manifest["schema_too_large"] = most is not None and len(json.encode(manifest["input_schema"]).decode()) > most
        if manifest["schema_too_large"]:
            manifest["input_schema"] = None
    return {"hash": digest, "activities": manifests}


ACTIVITIES = (declare(LIST_MANIFESTS, Listing, lambda _: REPEATABLE, _list),)
