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
from dagqa.rules import Rule

QUESTIONS = {
    "load": "Will Airflow find, import, serialize and schedule this DAG?",
    "cycles": "Is there a loop among tasks, task groups or DAGs?",
    "top-level": "Does parsing do work, or give another DAG each time?",
    "catchup": "Will the schedule start the runs that the author means?",
    "variables": "Are Variables read at the right time, cheaply and safely?",
    "templates": "Does every template render to what was meant?",
    "rerun": "Does running it again leave the same result?",
    "data": "Is the JSON that it produced free of nulls and in range?",
    "practices": "Does it keep to Airflow's good practice and to the team's policy?",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="RULE", help="a rule to explain, or a check whose rules to list")


def run(arguments: Namespace) -> int:
    root, settings, _ = load_settings(Path.cwd())
    rules = all_rules(root, settings)
    style = Style(wants_colour(sys.stdout))
    name = (arguments.name or "").lower().replace("_", "-")
    require_names([name] if name else [], rules, "`dagqa explain`")
    if rule := next((rule for rule in rules if rule.name == name), None):
        print(f"{style(rule.name, 'rule')}  ({rule.check}, {standing(rule)})\n\n{_unfenced(rule.manual)}")
        return 0
    width = max(len(rule.name) for rule in rules)
    for check in [name] if name else CHECKS:
        print(f"{style(check, 'bold')}: {QUESTIONS[check]}")
        for rule in rules:
            if rule.check == check:
                print(f"  {style(rule.name.ljust(width), 'rule')}  {standing(rule):7}  {rule.summary}")
        print()
    print("`dagqa explain RULE` says why a rule matters, with a bad and a good example.")
    return 0


def standing(rule: Rule) -> str:
    return rule.severity if rule.default else f"{rule.severity}, opt-in"


def _unfenced(manual: str) -> str:
    return re.sub(r"^```\w*\n(.*?)^```$", lambda block: textwrap.indent(block[1], "    "), manual, flags=re.M | re.S)
