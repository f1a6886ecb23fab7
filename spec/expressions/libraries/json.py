"""`json` as expressions see it."""

import json
from typing import Any

from callboard.spec.expressions.guards.budget import BUDGET, charge_text, check_size
from callboard.spec.limits import EXPRESSION_WORK
from callboard.spec.values.storable import written_size


def dumps(obj: Any, **options: Any) -> str:
    """The encoder cannot be interrupted, and writes a shared part out each time. It takes a loop to share one often."""
    if BUDGET.left < EXPRESSION_WORK.value:
        check_size(written_size(obj))
    if isinstance(indent := options.get("indent"), int):
        charge_text(indent)
    return json.dumps(obj, **options)


MEMBERS: dict[str, Any] = {name: getattr(json, name) for name in json.__all__} | {"dumps": dumps}
