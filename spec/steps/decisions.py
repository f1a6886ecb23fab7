"""What a person's decision on an approval leaves in the context."""

from typing import Any


def note_decision(data: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    """Gives what goes under the step's `outputKey`."""
    comment = data.get("comments") if data.get("comment") is None else data["comment"]
    context.update({"__approved": data["approved"], "__comment": comment})
    if "data" in data or "__approval_data" in context:
        context["__approval_data"] = data.get("data")
    return {"approved": data["approved"], "comment": comment}
