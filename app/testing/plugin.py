"""The pytest plugin. It loads the engine only for a test that asks for the fixture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from callboard.testing.blocking import Stage


@pytest.fixture
def stage() -> Iterator["Stage"]:
    """A Callboard engine in memory, with a clock that the test moves and activities that it can mock."""
    from callboard.testing.blocking import Stage

    with Stage() as opened:
        yield opened
