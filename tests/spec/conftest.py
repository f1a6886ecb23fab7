import pytest
from support.evaluating import Run

from callboard.spec.expressions import SURROUNDINGS


@pytest.fixture
def run():
    token = SURROUNDINGS.set(Run())
    yield SURROUNDINGS.get()
    SURROUNDINGS.reset(token)
