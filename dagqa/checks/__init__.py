"""Holds the rules, which turn facts into faults: one module or folder for each check."""

import importlib
import pkgutil
from functools import cache
from types import ModuleType

from dagqa.findings import CHECKS
from dagqa.rules import Rule


def rules_in(module: ModuleType) -> list[Rule]:
    return [value for value in vars(module).values() if isinstance(value, Rule)]


@cache
def builtin_rules() -> tuple[Rule, ...]:
    names = (found.name for found in pkgutil.walk_packages(__path__, f"{__name__}."))
    rules = {rule.name: rule for name in names for rule in rules_in(importlib.import_module(name))}
    return tuple(sorted(rules.values(), key=lambda rule: (list(CHECKS).index(rule.check), rule.name)))
