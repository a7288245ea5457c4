"""Annotations and the job summary, when the run is in GitHub Actions."""

import os
from pathlib import Path

from dagqa.findings import Finding
from dagqa.phrases import printable
from dagqa.reports.markdown import render
from dagqa.reports.wording import plain_explanation
from dagqa.results import Results


def publish(results: Results) -> list[str]:
    """Add to the job's summary, and return the workflow commands to print. Elsewhere, do nothing."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return []
    # The runner shows only the first few of each kind, so errors go first.
    lines = [annotation(f, results) for f in sorted(results.findings, key=lambda f: not results.fails(f))]
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(summary).open("a", encoding="utf-8") as file:
                file.write(render(results))
        except OSError as error:
            lines.append(f"::warning::{_data(f'dagqa could not write the job summary: {error}')}")
    return lines


def annotation(finding: Finding, results: Results) -> str:
    level = "error" if results.fails(finding) else "warning"
    file, title = _property(results.in_repository(finding.path)), _property(f"dagqa {finding.rule}")
    return f"::{level} file={file},line={finding.line},title={title}::{_data(plain_explanation(finding))}"


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
