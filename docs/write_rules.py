"""Writes docs/rules/ from the rules' docstrings. `make docs` runs it."""

import re
from pathlib import Path

from dagqa.config.settings import Settings
from dagqa.findings import CHECKS
from dagqa.judging import all_rules
from dagqa.rules import Rule

FOLDER = Path(__file__).parent / "rules"
NOTICE = "<!-- Written by `make docs` from the rules' docstrings. Edit those. -->"


def pages() -> dict[str, str]:
    rules = all_rules(FOLDER, Settings())
    return {"README.md": _index(rules)} | {f"{rule.name}.md": _page(rule) for rule in rules}


def _index(rules: list[Rule]) -> str:
    lines = [
        NOTICE,
        "# Rules",
        "",
        "An error fails the gate and a warning is shown. `dagqa explain RULE` prints a page.",
    ]
    for check in CHECKS:
        lines += ["", f"## {check}", "", CHECKS[check].question, "", "| Rule | Severity | Fault |", "|---|---|---|"]
        for rule in rules:
            if rule.check == check:
                summary = rule.summary.replace("|", "\\|")
                lines.append(f"| [{rule.name}]({rule.name}.md) | {rule.standing} | {summary} |")
    return "\n".join(lines) + "\n"


def _page(rule: Rule) -> str:
    manual = re.sub(r"^(Bad|Good):\n+", r"## \1\n\n", rule.manual, flags=re.MULTILINE)
    facts = f"Check: [{rule.check}](README.md#{rule.check}). Severity: {rule.standing}."
    return f"{NOTICE}\n# {rule.name}\n\n{facts}\n\n{manual}\n"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for old in FOLDER.glob("*.md"):
        old.unlink()
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
