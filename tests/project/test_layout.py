"""The shape of the tree, as far as import-linter does not check it."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
MOST_MODULES = 25


def test_no_source_folder_has_too_many_modules():
    modules = [path for top in ("activities", "actors", "app", "bus", "spec") for path in (ROOT / top).rglob("*.py")]
    [(fullest, count)] = Counter(path.parent for path in modules).most_common(1)

    assert count <= MOST_MODULES, f"split {fullest.relative_to(ROOT)}"


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def files_that_import(folders, *modules):
    paths = (path for folder in folders for path in (ROOT / "app" / folder).rglob("*.py"))
    prefixes = tuple(f"callboard.{module}" for module in modules)
    return {
        str(path.relative_to(ROOT)) for path in paths if any(name.startswith(prefixes) for name in imports_of(path))
    }


def test_only_the_files_that_look_after_the_node_in_their_process_import_the_runtime():
    assert files_that_import(("cli", "web"), "actors.runtime") <= {
        "app/cli/commands/run.py",
        "app/web/api/metrics.py",
        "app/web/keys.py",
    }


def test_the_users_of_the_board_put_no_mail_together():
    folders = ("cli", "testing", "web")
    paths = (path for folder in folders for path in (ROOT / "app" / folder).rglob("*.py"))
    with_session = {
        str(path.relative_to(ROOT))
        for path in paths
        if any(
            isinstance(node, ast.Attribute) and node.attr == "session" for node in ast.walk(ast.parse(path.read_text()))
        )
    }

    assert not with_session
    assert not files_that_import(folders, "actors.runtime.protocol.mail", "actors.runtime.link")


def test_a_command_that_asks_a_node_does_not_import_one():
    program = "import sys, callboard.cli.commands.runs; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=True).stdout
    assert "callboard.client.board" in imported
    assert not {"callboard.actors.behaviours.run", "callboard.actors.runtime.node.node"} & set(imported.split())
