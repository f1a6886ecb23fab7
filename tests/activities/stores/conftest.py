"""Runs single tasks on a board."""

import itertools
import json
import os

import pytest


@pytest.fixture(autouse=True)
def no_key_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith("CALLBOARD_SECRET"):
            monkeypatch.delenv(name)


class Flows:
    def __init__(self, folder):
        self._folder = folder
        self._numbers = itertools.count()

    @staticmethod
    def task(activity_type, options=None, into=None, /, **given):
        call = {"type": activity_type, "input": given} | ({"options": options} if options else {})
        return {"activity": call} | ({"output": {"as": into}} if into else {})

    @staticmethod
    def text(name, *tasks, **more):
        """A document whose output is the list of its tasks' results."""
        main = {"tasks": tasks, "output": {"as": "results"}}
        header = {"schema_version": "2.0.0", "workflow_name": name}
        return json.dumps({"header": header, "output": "{{ results }}", "main": main} | more)

    def write(self, *tasks, name=None, **more):
        name = name or f"flow{next(self._numbers)}"
        (path := self._folder / f"{name}.yaml").write_text(self.text(name, *tasks, **more))
        return path

    async def run(self, board, *tasks, **given):
        await board.deploy(path := self.write(*tasks, input=dict.fromkeys(given)))
        return await board.execute(path.stem, given, timeout=60)


@pytest.fixture
def flows(tmp_path):
    return Flows(tmp_path)
