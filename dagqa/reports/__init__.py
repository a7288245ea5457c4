"""One module for each format. Each has `render(results) -> str`."""

import importlib
import os
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from dagqa.errors import UsageError
from dagqa.results import Results

FORMATS = {
    "*.sarif": "sarif",
    "*.sarif.json": "sarif",
    "*code-quality*.json": "gitlab",
    "*codequality*.json": "gitlab",
    "*.gx.json": "great_expectations",
    "*.json": "json",
    "*.xml": "junit",
    "*.md": "markdown",
    "*.html": "html",
}


def check_writable(paths: Iterable[Path | str]) -> None:
    """Refuse, before any work, a report that could not be written. Leaves nothing behind."""
    for path in map(Path, paths):
        _format_of(path)
        require_writable(path)


def require_writable(path: Path) -> None:
    import tempfile

    try:
        if path.exists():
            path.open("a").close()
        tempfile.TemporaryFile(dir=next(folder for folder in path.resolve().parents if folder.exists())).close()
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None


def write_reports(results: Results, paths: Iterable[Path | str]) -> None:
    for path in map(Path, paths):
        write_atomically(path, importlib.import_module(f"{__name__}.{_format_of(path)}").render(results))


def write_atomically(path: Path, text: str) -> None:
    """A reader, or a crash, finds the old file or the new one and never half of either."""
    target = path.resolve()
    draft = target.with_name(f".dagqa-{os.getpid()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None


def _format_of(path: Path) -> str:
    for pattern, module in FORMATS.items():
        if fnmatch(path.name.lower(), pattern):
            return module
    raise UsageError(
        f"The name of the report {path} gives no format. Use .json, .html, .md, .xml (JUnit), .sarif, "
        ".gx.json (Great Expectations) or gl-code-quality-report.json (GitLab)."
    )
