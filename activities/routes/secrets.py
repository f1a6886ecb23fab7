"""Fills in a process's secrets, on the node that makes the call."""

import os
from typing import Any

import msgspec

from callboard.activities.secrets.access import conceal
from callboard.spec.program.activities import ActivityContext
from callboard.spec.routes.actions import as_arguments
from callboard.spec.routes.config import Deferred
from callboard.spec.values.decimals import portable


def with_secrets(given: dict[str, Any], context: ActivityContext) -> dict[str, Any]:
    """The input that a `Deferred` stands for."""
    deferred = msgspec.convert(given, Deferred)
    for secret in deferred.secrets:
        if secret.kind != "boolean" and (text := secret.text_in(os.environ) or secret.default):
            conceal(context, str(text))
    filled = as_arguments(deferred.evaluate(os.environ))
    return (filled if deferred.known else portable(filled, float)) | deferred.known
