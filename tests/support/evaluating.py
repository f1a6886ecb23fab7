"""Compiles and evaluates expressions as a document reader and a run would."""

from collections import ChainMap
from datetime import UTC, datetime
from types import MappingProxyType

import pytest

from callboard.spec.errors import WorkflowError
from callboard.spec.expressions import (
    compile_value,
)
from callboard.spec.values.storable import keep

NOON = datetime(2040, 3, 1, 12, tzinfo=UTC)


class Scopes:
    def __init__(self, *layers):
        self.layers = layers

    def computed(self, name, local):
        return MappingProxyType(ChainMap(local, *self.layers) if name == "__context__" else {"workflow_id": "bake-1"})

    def own(self, name):
        pass


class BorrowedScopes(Scopes):
    """As in a parallel child: a variable is copied before it is changed."""

    def own(self, name):
        if name in self.layers[-1]:
            self.layers = ({name: keep(self.layers[-1][name])}, *self.layers)


class Run:
    drawn = 0

    def now(self):
        return NOON

    def uuid4(self):
        self.drawn += 1
        return f"id-{self.drawn}"


def unexpected(path, message, hint):
    pytest.fail(message)


def compiled(raw, *modifiers, **options):
    return compile_value(raw, unexpected, modifiers=modifiers, **options)


def value_of(raw, /, *modifiers, **variables):
    return compiled(raw, *modifiers).evaluate(Scopes(variables), {})


def result_of(source, /, **variables):
    return value_of("{{ " + source + " }}", **variables)


def error_of(action, /, *arguments, **keywords):
    with pytest.raises(WorkflowError) as caught:
        keep(action(*arguments, **keywords))
    return caught.value


def problems_of(compile_raw, raw):
    problems = []
    compile_raw(raw, lambda *problem: problems.append(problem))
    return problems
