"""The shape of the tree, as far as import-linter does not check it."""

from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
MOST_MODULES = 25


def test_no_source_folder_has_too_many_modules():
    modules = [path for top in ("activities", "actors", "app", "bus", "spec") for path in (ROOT / top).rglob("*.py")]
    [(fullest, count)] = Counter(path.parent for path in modules).most_common(1)

    assert count <= MOST_MODULES, f"split {fullest.relative_to(ROOT)}"
