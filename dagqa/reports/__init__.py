"""Prints and writes results. Each file format has a module with `render(results) -> str`."""

import importlib
import sys
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from dagqa.errors import UsageError
from dagqa.reports import github
from dagqa.reports.terminal import Style, format_findings, format_summary, wants_colour
from dagqa.results import Results
from dagqa.writing import require_writable, write_atomically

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
    """Refuse, before any work, a report that could not be written."""
    for path in map(Path, paths):
        _format_of(path)
        require_writable(path)


def write_reports(results: Results, paths: Iterable[Path | str]) -> None:
    for path in map(Path, paths):
        write_atomically(path, importlib.import_module(f"{__name__}.{_format_of(path)}").render(results))


def _format_of(path: Path) -> str:
    for pattern, module in FORMATS.items():
        if fnmatch(path.name.lower(), pattern):
            return module
    raise UsageError(
        f"The name of the report {path} gives no format. Use .json, .html, .md, .xml (JUnit), .sarif, "
        ".gx.json (Great Expectations) or gl-code-quality-report.json (GitLab)."
    )


def print_results(results: Results, in_full: bool = False) -> None:
    style = Style(wants_colour(sys.stdout))
    blocks = [format_findings(results.findings, style, in_full), format_summary(results, style)]
    print("\n\n".join(block for block in blocks if block))
    for line in github.publish(results):
        print(line)
