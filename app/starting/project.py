"""Writes a new project from the templates: the files that all have, and those of one language."""

from pathlib import Path

from callboard.spec.errors import Refused

_TEMPLATES = Path(__file__).parent / "templates"
_HIDDEN = {"gitignore": ".gitignore"}
"""A package's data leaves out names that begin with a dot."""


def write_project(folder: Path, language: str) -> list[Path]:
    """Gives the files that it wrote. It replaces none, and writes none if one of the project's own is in the way."""
    own, common = _files_of(language, folder), _files_of("common", folder)
    try:
        if taken := [str(file) for file in own if _is_taken(file)]:
            raise Refused(f"nothing was written, because these exist already: {', '.join(taken)}")
        files = own | {file: template for file, template in common.items() if not _is_taken(file)}
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
        for file, template in files.items():
            file.write_bytes(template.read_bytes())
    except OSError as error:
        raise Refused(f"cannot write {error.filename or folder}: {error.strerror}") from None
    return list(files)


def _is_taken(file: Path) -> bool:
    return file.is_symlink() or file.exists()


def _files_of(kind: str, folder: Path) -> dict[Path, Path]:
    root = _TEMPLATES / kind
    return {
        folder / template.parent.relative_to(root) / _HIDDEN.get(template.stem, template.stem): template
        for template in sorted(root.rglob("*.template"))
    }
