"""What counts as changed code."""

import itertools

import pytest

from callboard.sources import fingerprints
from callboard.sources.files import Sources

FILES = {
    "flows.py": "from callboard import workflow\nfrom limits import MOST\nimport lib\n@workflow\nasync def f(ctx): ...",
    "limits.py": "MOST = 1",
    "lib/__init__.py": "",
    "lib/inner/deep.py": "",
    "unrelated/script.py": "",
}


@pytest.mark.parametrize(
    ("edited", "counts"),
    [("flows.py", True), ("limits.py", True), ("lib/inner/deep.py", True), ("unrelated/script.py", False)],
)
def test_a_change_counts_if_the_workflow_could_import_it(tmp_path, edited, counts):
    numbers = itertools.count()

    def fingerprint(files):
        folder = tmp_path / str(next(numbers))
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        [workflow] = Sources.of([folder / "flows.py"]).workflows.values()
        return fingerprints.of_module_and_neighbours(workflow.function.__module__)

    assert (fingerprint(FILES) != fingerprint(FILES | {edited: FILES[edited] + "\n# More."})) == counts
