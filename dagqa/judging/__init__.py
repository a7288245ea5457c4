"""Runs the rules on the facts and decides what passes."""

from dagqa.judging.gate import judge
from dagqa.judging.selection import all_rules, selected_checks, selected_rules

__all__ = ["all_rules", "judge", "selected_checks", "selected_rules"]
