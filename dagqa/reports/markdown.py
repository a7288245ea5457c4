"""A Markdown summary, for a pull request or a job's page."""

import re
from collections import Counter

from dagqa.phrases import one_line, some
from dagqa.reports import wording
from dagqa.reports.terminal import REASONS_SHOWN, Style, format_finding
from dagqa.results import Results

LONGEST = 60_000
"""Characters. GitHub refuses a comment of more than 65,536."""


def render(results: Results) -> str:
    blocks = ["## dagqa", f"**{wording.headline(results)}**"]
    by_rule = Counter((finding.severity, finding.check, finding.rule) for finding in results.findings)
    if by_rule:
        rows = [f"| `{rule}` | {check} | {level} | {n:,} |" for (level, check, rule), n in sorted(by_rule.items())]
        blocks.append("\n".join(["| Rule | Check | Severity | Findings |", "|---|---|---|--:|", *rows]))
    if remarks := [*wording.totals(results), *map(one_line, results.notes)]:
        blocks.append(fenced("\n".join(remarks)))
    if reasons := wording.unverified(results):
        lines = [one_line(f"{some(paths)}: {reason}") for reason, paths in reasons.items()]
        blocks += ["### Not verified", fenced("\n".join(lines[:REASONS_SHOWN]))]
        blocks += [f"And {len(lines) - REASONS_SHOWN:,} more."] if len(lines) > REASONS_SHOWN else []
    if results.findings:
        blocks += ["### Findings", *_findings(results, LONGEST - sum(map(len, blocks)))]
    return "\n\n".join(blocks) + "\n"


def _findings(results: Results, room: int) -> list[str]:
    blocks: list[str] = []
    for finding in sorted(results.findings, key=lambda finding: not results.fails(finding)):
        block = fenced(format_finding(finding, Style()))
        room -= len(block) + 2
        if room < 0:
            return [*blocks, f"The log has {len(results.findings) - len(blocks):,} more."]
        blocks.append(block)
    return blocks


def fenced(text: str, language: str = "text") -> str:
    """Inside a fence that is longer than any run of backticks in it, nothing is markup, a link or a mention."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
