"""Python code given by a module's name, or by the path of a file in a package."""

import importlib
import sys
from textwrap import dedent

import pytest

import callboard
from callboard.sources.files import Sources, names_a_module

FLOWS = """
    import bakery.oven
    from callboard import workflow
    from {} import Loaf

    @workflow
    async def bake(ctx, loaf: Loaf):
        return await ctx.call(bakery.oven.heat, loaf)
"""
OVEN = """
    from callboard import activity
    from bakery.models import Loaf

    @activity
    def heat(loaf: Loaf):
        return loaf.grams - 50
"""
MODELS = "import msgspec\nclass Loaf(msgspec.Struct):\n    grams: int"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(dedent(text).lstrip("\n"))

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] == "bakery"]:
        del sys.modules[name]


def bakery(root="", models="bakery.models", *, has_init=True):
    files = {"flows/bread.py": FLOWS.format(models), "oven.py": OVEN, "models.py": MODELS}
    files |= {"flows/script.py": "raise SystemExit"} | (
        {"__init__.py": "", "flows/__init__.py": ""} if has_init else {}
    )
    return {f"{root}bakery/{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("files", "given"),
    [
        (bakery(), ["bakery.flows.bread"]),
        (bakery(), ["bakery.flows"]),
        (bakery(), ["bakery/oven.py", "bakery.flows.bread", "bakery/flows"]),
        (bakery("src/"), ["src/bakery/flows/bread.py"]),
        (bakery("src/", "..models"), ["src/bakery/flows"]),
        (bakery("src/", has_init=False), ["src/bakery/flows/bread.py"]),
    ],
)
async def test_code_in_a_package_is_loaded_once_under_its_real_name(write, files, given):
    write(files)

    async with callboard.memory(*given) as board:
        assert await board.execute("bake", {"grams": 800}) == 750

    assert list(Sources.of(given).workflows.values()) == [sys.modules["bakery.flows.bread"].bake]


async def test_an_imported_package_brings_its_modules_that_declare_code(write, tmp_path):
    write(bakery())
    sys.path.append(str(tmp_path))

    async with callboard.memory(importlib.import_module("bakery.flows")) as board:
        assert await board.execute("bake", {"grams": 100}) == 50


def test_files_that_import_their_neighbours_by_bare_names_may_lie_in_a_package(write):
    write({"bakery/__init__.py": "", "bakery/oven.py": "from callboard import activity\n@activity\ndef heat(): ..."})
    flows = "import callboard, oven\nfrom oven import heat\n@callboard.workflow\nasync def bake(ctx): ..."
    write({"bakery/flows.py": flows})

    assert "heat" in Sources.of(["bakery"]).activities


def test_two_packages_of_one_name_keep_their_own_code(write):
    for town in ("north", "south"):
        source = f"from callboard import activity\n@activity\ndef {town}(): ..."
        write({f"{town}/bakery/__init__.py": "", f"{town}/bakery/oven.py": source})

    assert {"north", "south"} <= Sources.of(["north/bakery", "south/bakery"]).activities.keys()


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ("bakery.flws", "No module named 'bakery.flws'"),
        ("bakery.models", "has no workflow or activity"),
        ("bakery.flows.script", r"script\.py:1: SystemExit"),
        ("butchery.flows", "No such file"),
        ("this", "No such file"),
    ],
)
def test_a_name_that_gives_no_code_is_refused_with_the_cause(write, given, problem):
    write(bakery())

    with pytest.raises(callboard.Refused, match=problem):
        Sources.of([given])


def test_a_workflow_that_is_named_after_its_module_keeps_that_name(write):
    named = "from callboard import workflow\n@workflow(name='bakery.cake')\nasync def cake(ctx): ..."
    write(bakery() | {"bakery/cake.py": named})

    assert names_a_module("bakery.flows.bread")
    assert not any(map(names_a_module, ["bakery.cake", "bakery.oven", "bakery.pie", "bakery"]))


def test_the_command_line_runs_a_module_by_its_name(write, cli):
    write(bakery())

    assert cli("run", "bakery.flows.bread", "--input", '{"grams": 60}', PYTHONSAFEPATH="1").output == 10
