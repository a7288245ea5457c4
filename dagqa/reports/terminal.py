"""Formats findings, the summary and a progress line, for a terminal or a CI log."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self, TextIO

from dagqa.facts.runs import NO_SANDBOX
from dagqa.findings import Finding
from dagqa.phrases import count, one_line, printable, shortened, some
from dagqa.reports import wording
from dagqa.results import Results

CODES = {"bold": 1, "dim": 2, "error": 31, "passed": 32, "warning": 33, "rule": 36}
MANY = 30
"""Past this many findings, each rule shows a few in full and the rest as one line each."""
IN_FULL = 2
REASONS_SHOWN = 20
CODE_WIDTH = 200

QUIET_SECONDS = 1.0
LOG_EVERY_SECONDS = 15.0


class Style:
    def __init__(self, colour: bool = False) -> None:
        self._colour = colour

    def __call__(self, text: str, name: str) -> str:
        return f"\x1b[{CODES[name]}m{text}\x1b[0m" if self._colour and text else text


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def format_findings(findings: Sequence[Finding], style: Style, in_full: bool = False) -> str:
    if in_full or len(findings) <= MANY:
        return "\n\n".join(format_finding(finding, style) for finding in findings)
    by_rule: dict[str, list[Finding]] = {}
    for finding in findings:
        by_rule.setdefault(finding.rule, []).append(finding)
    blocks = []
    # Errors come last, where the eye lands when the output ends.
    for rule, group in sorted(by_rule.items(), key=lambda pair: (pair[1][0].severity == "error", -len(pair[1]))):
        blocks.append(style(f"── {rule}: {count(len(group), 'finding')} ──", "bold"))
        blocks += [format_finding(finding, style) for finding in group[:IN_FULL]]
        blocks.append(inert(f"{_place(f, style)}  {one_line(f.message)}" for f in group[IN_FULL:]))
    totals = Counter(finding.rule for finding in findings).most_common()
    blocks.append("\n".join(f"{number:>6,}  {style(rule, 'rule')}" for rule, number in totals))
    blocks.append("`dagqa baseline` accepts today's findings, so that only new ones fail.")
    return "\n\n".join(block for block in blocks if block)


def format_finding(finding: Finding, style: Style) -> str:
    head = [_place(finding, style), style(finding.severity, finding.severity), style(finding.rule, "rule")]
    lines = ["  ".join([*head, one_line(wording.subject(finding))]).rstrip()]
    if finding.code:
        lines.append(f"  {style(f'{finding.line} |', 'dim')} {one_line(shortened(finding.code, CODE_WIDTH))}")
    for label, text in wording.explanation(finding):
        first, *rest = printable(text).split("\n")
        lines += [f"  {style(label, 'bold') if label.strip() else label}{first}", *(f"    {line}" for line in rest)]
    return inert(lines)


def format_summary(results: Results, style: Style) -> str:
    lines = []
    reasons = wording.unverified(results)
    for reason, paths in list(reasons.items())[:REASONS_SHOWN]:
        files = some(paths, 2)
        lines.append(f"{style('Not verified:', 'warning')} {one_line(f'{files}: {reason}')}")
    if len(reasons) > REASONS_SHOWN:
        lines.append(f"A report has the other {len(reasons) - REASONS_SHOWN} reasons for not being verified.")
    shown = "\n".join(list(reasons)[:REASONS_SHOWN])
    runnable = (dag for dag in results.dags if dag.reason != NO_SANDBOX)
    if stopped := next((dag for dag in runnable if dag.reason and one_line(dag.reason) in shown), None):
        lines.append(f"`dagqa run {one_line(stopped.dag_id)}` shows a run task by task, with its logs.")
    lines += [f"{style('Note:', 'bold')} {one_line(note)}" for note in results.notes]
    lines += wording.totals(results)
    lines.append(style(wording.headline(results), "passed" if results.passed else "error"))
    return inert(lines)


def _place(finding: Finding, style: Style) -> str:
    return style(one_line(f"{finding.path}:{finding.line}"), "bold")


def inert(lines: Iterable[str]) -> str:
    """GitHub's runner obeys a log line that starts with `::` or holds `##[`. A zero-width space makes it text."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        lines = (line.replace("::", ":\u200b:", 1) if line.lstrip().startswith("::") else line for line in lines)
        return "\n".join(lines).replace("##[", "##\u200b[")
    return "\n".join(lines)


class Progress:
    """Rewrites one line on a terminal, and adds a line now and then to a log. A short run shows nothing."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._live = stream.isatty()
        self._next = time.monotonic() + (QUIET_SECONDS if self._live else LOG_EVERY_SECONDS)
        self._drawn = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def __call__(self, label: str, done: int, total: int) -> None:
        if time.monotonic() < self._next:
            return
        self._next = time.monotonic() + (0.1 if self._live else LOG_EVERY_SECONDS)
        self._drawn = self._live
        self._write(f"\r\x1b[K{label} {done}/{total}" if self._live else f"{label} {done}/{total}\n")

    def clear(self) -> None:
        if self._drawn:
            self._drawn = False
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
