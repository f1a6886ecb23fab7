"""Every shell block of the manual is an argument of some test, or says why it is not."""

import runpy

import pytest
from support.manual import PAGES, ROOT, Block, blocks, blocks_in


def blocks_among(value):
    if isinstance(value, Block):
        yield value
    elif isinstance(value, list | tuple):
        for member in value:
            yield from blocks_among(member)


def blocks_that_tests_take():
    """The files are read here, so that the answer does not depend on which tests were selected."""
    for path in ROOT.glob("tests/**/test_*.py"):
        if "from support.manual import" in path.read_text(encoding="utf-8"):
            for name, test in runpy.run_path(str(path)).items():
                for mark in getattr(test, "pytestmark", ()) if name.startswith("test_") else ():
                    if mark.name == "parametrize":
                        yield from blocks_among(mark.args[1])


def test_each_shell_block_is_either_run_by_a_test_or_says_why_not():
    taken = set(blocks_that_tests_take())
    shell_blocks = [block for page in PAGES for block in blocks(page) if block.is_for_a_shell]

    assert len(shell_blocks) > 30
    assert [block.place for block in shell_blocks if block not in taken and not block.excuse] == [], (
        "give each to a test with `support.manual.runs`, or put `<!-- No test runs this: REASON -->` on the line above"
    )
    assert [block.place for block in shell_blocks if block in taken and block.excuse] == []


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("```bash\nls\n```\n", [("page:1", None)]),
        ("Then:\n\n~~~console\n$ ls\n~~~\n", [("page:3", None)]),
        ("- Then:\n\n  ```sh\n  ls\n  ```\n", [("page:3", None)]),
        ("```\ncallboard list\n```\n\n```text\n$ ls\n```\n", [("page:1", None), ("page:5", None)]),
        ("<!-- No test runs this: it needs Docker. -->\n```sh\ndocker ps\n```\n", [("page:2", "it needs Docker.")]),
        ("<!-- No test runs this: -->\n```sh\nls\n```\n", [("page:2", None)]),
        ("```yaml\na: 1\n```\n$ 5\n```text\ndone\n```\n", []),
    ],
)
def test_a_shell_block_is_found_however_it_is_fenced(page, expected):
    assert [(block.place, block.excuse) for block in blocks_in(page, "page") if block.is_for_a_shell] == expected
