import importlib
import json
import sys
from textwrap import dedent

import pytest

from callboard.activities.authoring.functions import activities_in
from callboard.activities.authoring.loading import load_module
from callboard.spec.errors import Refused

IMPORTS = "from callboard.activities.authoring.functions import Retry, activity\n"


def load_activities(path):
    return activities_in(load_module(path))


@pytest.fixture
def write(tmp_path):
    """The source given starts on line 2."""

    def write_file(name, source):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(IMPORTS + dedent(source).lstrip("\n"))
        return path

    return write_file


@pytest.fixture
def call(runner, context):
    return lambda declared, **given: runner.run(declared.execute(given, context))


@pytest.mark.parametrize("name", ["shop.py", "my-shop.v2.py", "json.py", "no_suffix"])
def test_a_file_of_any_name_is_loaded_without_running_its_main_block(write, call, name):
    source = """
        import dataclasses, json

        @activity(name="shop.show")
        def show(box: "Box"):
            return json.dumps(box.sides)

        @dataclasses.dataclass
        class Box:
            sides: "list[int]"

        if __name__ == "__main__":
            raise SystemExit
    """

    assert call(load_activities(write(name, source))["shop.show"], box={"sides": [1]}) == "[1]"
    assert sys.modules["json"] is json


def test_two_folders_keep_their_own_files_and_siblings_even_when_imported_late(write, call):
    loaded = []
    for town in ("north", "south"):
        write(f"{town}/settings.py", f"TOWN = {town!r}")
        write(f"{town}/helpers.py", "from settings import TOWN")
        source = "@activity\ndef town():\n    import helpers\n    return helpers.TOWN"
        loaded.append(load_activities(write(f"{town}/shop.py", source)))

    assert [call(activities["town"]) for activities in loaded] == ["north", "south"]
    assert "helpers" not in sys.modules


def test_packages_beside_the_file_are_importable_in_every_form(write):
    write("kit/__init__.py", "import kit.tools")
    write("kit/tools.py", "from . import sizes")
    write("kit/sizes.py", "LARGE = 9")
    write("loose/part.py", "SMALL = 1")
    write("msgspec/notes.txt", "")
    source = """
        import kit.tools
        import kit.sizes as sizes
        from loose import part
        from msgspec import Struct
        found = kit.tools.sizes.LARGE, sizes.LARGE, part.SMALL
    """

    assert load_module(write("shop.py", source)).found == (9, 9, 1)


def test_a_sibling_never_hides_the_standard_library(write):
    write("colorsys.py", "raise AssertionError")

    assert load_module(write("shop.py", "import colorsys")).colorsys.ONE_THIRD == 1 / 3


def test_a_file_named_after_a_library_can_import_that_library(write):
    assert load_module(write("yaml.py", "import yaml")).yaml.safe_load("1") == 1


def test_a_file_that_is_both_loaded_and_imported_runs_once(write):
    mail = write("mail.py", "@activity\ndef send(): ...")
    shop = write("shop.py", "from mail import send")

    assert load_activities(shop)["send"] is load_activities(mail)["send"]


def test_a_sibling_that_the_host_has_imported_is_shared_and_may_be_reloaded(write, monkeypatch, tmp_path):
    write("hosts_own.py", "@activity\ndef send(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    imported = importlib.import_module("hosts_own")
    try:
        assert load_module(write("shop.py", "import hosts_own")).hosts_own is imported
        assert list(activities_in(importlib.reload(imported))) == ["send"]
    finally:
        del sys.modules["hosts_own"]


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ("x = 1\ndef broken(:", 3, "SyntaxError"),
        ("import json\njson.loads('{')", 3, "JSONDecodeError"),
        ("x = 1\neval('1 +')", 3, "SyntaxError"),
        ("import not_installed", 2, "No module named 'not_installed'"),
        ("raise SystemExit(4)", 2, "SystemExit: 4"),
        ("@activity\ndef f(a, /): ...", 2, "'a' only by position"),
        ("@activity\ndef f(*rest): ...", 2, "*rest"),
        ("@activity\ndef f(): yield", 2, "generator"),
        ("@activity\nasync def f(): yield", 2, "generator"),
        ("@activity\ndef f(a: 'Missing'): ...", 2, "annotation of 'a'"),
        ("@activity\ndef f(a: list | set): ...", 2, "annotation of 'a'"),
        ("@activity('named')\ndef f(): ...", 2, "by keyword"),
        ("@activity\nclass F: ...", 2, "goes on a def"),
        ("@activity(retry=Retry(delay=-1))\ndef f(): ...", 2, "delay"),
        ("@activity\ndef f(): ...\n@activity(name='f')\ndef g(): ...", 4, "already an activity named 'f', at "),
        ("@activity\ndef f(): ...\n@activity\ndef f(): ...", 4, "shop.py:2"),
    ],
)
def test_a_faulty_file_is_refused_in_one_line_that_gives_the_place(write, source, line, cause):
    path = write("shop.py", source)

    with pytest.raises(Refused) as caught:
        load_activities(path)

    message = str(caught.value)
    assert message.startswith(f"{path}:{line}: ")
    assert cause in message
    assert "\n" not in message


def test_a_fault_in_a_sibling_is_placed_there(write):
    write("parts.py", "")
    helpers = write("helpers.py", "\nfrom parts import missing")

    with pytest.raises(Refused) as caught:
        load_activities(write("shop.py", "import helpers"))

    assert str(caught.value).startswith(f"{helpers}:2: ImportError: cannot import name 'missing' from 'parts'")


def test_a_refused_file_can_be_loaded_once_it_is_mended(write):
    with pytest.raises(Refused):
        load_module(write("shop.py", "x = 1 / 0"))

    assert load_module(write("shop.py", "x = 1 / 1")).x == 1


def test_what_is_not_a_python_file_is_refused(tmp_path):
    (tmp_path / "binary.py").write_bytes(b"\0\xff")

    for name, cause in [("absent.py", "no such file"), (".", "not a file"), ("binary.py", "null bytes")]:
        with pytest.raises(Refused, match=cause):
            load_activities(tmp_path / name)
