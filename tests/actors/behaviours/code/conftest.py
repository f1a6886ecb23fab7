import pytest
from support.determinism import recording

from callboard.testing import AsyncStage


@pytest.fixture(params=[False, True], ids=["in memory", "rebuilt after every message"])
def record(request):
    with recording(reload=request.param, **({"budget": 2} if request.param else {})) as record:
        yield record
    assert record.faults == []


@pytest.fixture
def scene(record, runner, cleanup):
    """A stage for async tests, whose steps are recorded."""
    return runner.run(cleanup.enter_async_context(AsyncStage()))
