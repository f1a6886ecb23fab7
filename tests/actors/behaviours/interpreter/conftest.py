import pytest
from support.determinism import Replayer


@pytest.fixture(scope="session")
def replayer():
    with Replayer() as replayer:
        yield replayer
