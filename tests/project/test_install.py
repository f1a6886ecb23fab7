"""Builds and installs the package as users do, but with this environment's dependencies and so with no network."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = {"app": "callboard"} | {name: f"callboard/{name}" for name in ("activities", "actors", "bus", "spec")}
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check")


def run(*command, folder=None):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working tree, since a build leaves files in the tree that it builds."""
    copy = tmp_path_factory.mktemp("source")
    for folder in (*FOLDERS, "examples"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, source)
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(source):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Copy the working tree"]):
        run(*git, *arguments, folder=source)
    return f"git+{source.as_uri()}"


def test_the_wheel_holds_every_source_file_and_only_under_one_name(source, wheel):
    expected = {
        f"{package}/{path.relative_to(source / folder)}"
        for folder, package in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_an_installed_copy_runs_durably_even_beside_packages_with_our_folder_names(request, source, tmp_path, origin):
    home, project = tmp_path.resolve() / "environment", tmp_path / "project"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    # A plain path lends the dependencies without running the hook of the editable install that lies among them.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", request.getfixturevalue(origin))

    shutil.copytree(source / "examples", project)
    for name in FOLDERS:
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise SystemExit('a package of the user was imported')")

    assert run(python, "-c", "import callboard.spec as s; print(s.__file__)", folder=project).startswith(str(home))
    for number, program in enumerate([[home / "bin" / "callboard"], [python, "-m", "callboard"]]):
        printed = run(*program, "run", "order.yaml", "--with", "shop.py", "--data", f"data{number}", folder=project)
        assert json.loads(printed)["status"] == "shipped"
