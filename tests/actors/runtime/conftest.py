import asyncio
import inspect

import pytest
from support.rig import rig_in


@pytest.fixture
def rig(tmp_path):
    """Stands for the rig, which has to be made on the test's own event loop."""


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if "rig" not in pyfuncitem.funcargs:
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    folder = pyfuncitem.funcargs["tmp_path"]

    async def with_rig():
        async with rig_in(folder) as rig:
            await test(**arguments | {"rig": rig})

    asyncio.run(with_rig())
    return True
