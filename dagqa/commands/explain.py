"""List the rules, or say why one matters and show a bad and a good example."""

import re
import sys
import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dagqa.config.loading import load_settings
from dagqa.findings import CHECKS
from dagqa.judging.selection import all_rules, require_names
from dagqa.reports.terminal import Style, wants_colour


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="RULE", help="a rule to explain, or a check whose rules to list")


def run(arguments: Namespace) -> int:
    root, settings, _ = load_settings(Path.cwd())
    rules = all_rules(root, settings)
    style = Style(wants_colour(sys.stdout))
    name = (arguments.name or "").lower().replace("_", "-")
    require_names([name] if name else [], rules, "The command")
    if rule := next((rule for rule in rules if rule.name == name), None):
        print(f"{style(rule.name, 'rule')}  ({rule.check}, {rule.standing})\n\n{_unfenced(rule.manual)}")
        return 0
    width = max(len(rule.name) for rule in rules)
    for check in [name] if name else CHECKS:
        print(f"{style(check, 'bold')}: {CHECKS[check].question}")
        for rule in rules:
            if rule.check == check:
                print(f"  {style(rule.name.ljust(width), 'rule')}  {rule.standing:7}  {rule.summary}")
        print()
    print("`dagqa explain RULE` says why a rule matters, with a bad and a good example.")
    return 0


def _unfenced(manual: str) -> str:
    return re.sub(r"^```\w*\n(.*?)^```$", lambda block: textwrap.indent(block[1], "    "), manual, flags=re.M | re.S)
