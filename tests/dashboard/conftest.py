import asyncio
import inspect

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        pyfuncitem.obj = lambda **arguments: asyncio.run(test(**arguments))
    return (yield)
