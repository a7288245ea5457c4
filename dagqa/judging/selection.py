"""Lists dagqa's rules and the team's own, and selects those that a run uses."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from dagqa.checks import builtin_rules, rules_in
from dagqa.config.settings import Settings, module_file
from dagqa.errors import UsageError
from dagqa.findings import CHECKS
from dagqa.judging.ignore_rules import IGNORE_RULES
from dagqa.options import Options
from dagqa.phrases import did_you_mean
from dagqa.project import Project
from dagqa.rules import Rule

DEFAULT = "default"
"""In `select`, the rules that run when nothing is selected."""


def all_rules(root: Path, settings: Settings) -> list[Rule]:
    """dagqa's rules and the team's own, in the order of their checks."""
    rules = {rule.name: rule for rule in (*builtin_rules(), *IGNORE_RULES)}
    for module in settings.rules:
        for rule in _team_rules(root, module):
            if rule.name in CHECKS or rules.setdefault(rule.name, rule) is not rule:
                raise UsageError(f"The name of the rule `{rule.name}` in {module} is taken. Rename the function.")
    return sorted(rules.values(), key=lambda rule: (list(CHECKS).index(rule.check), rule.name))


def selected_rules(project: Project, options: Options) -> list[Rule]:
    """Return the rules that a run uses.

    A rule's name outranks its check's, `ignore` outranks `select`, and the command line outranks the settings.
    """
    settings = project.settings
    rules = all_rules(project.root, settings)
    file = project.settings_file
    require_names(options.select, rules, "--select", also=(DEFAULT,))
    require_names(options.ignore, rules, "--ignore")
    require_names(settings.select, rules, f"{file}: `select`", also=(DEFAULT,))
    require_names(settings.ignore, rules, f"{file}: `ignore`")
    for names in settings.per_file_ignores.values():
        require_names(names, rules, f"{file}: `per-file-ignores`")

    select = set(options.select or settings.select or (DEFAULT,))
    ignore = (set(settings.ignore) - set(options.select)) | set(options.ignore)

    def is_on(rule: Rule) -> bool:
        if rule.name in ignore or (rule.check in options.ignore and rule.name not in options.select):
            return False
        by_check = rule.default and rule.check not in ignore and not select.isdisjoint((rule.check, DEFAULT))
        return by_check or rule.name in select

    if chosen := [rule for rule in rules if is_on(rule)]:
        return chosen
    raise UsageError("`select` and `ignore` leave no rule to run, so nothing would be checked.")


def selected_checks(rules: Iterable[Rule]) -> list[str]:
    used = {rule.check for rule in rules}
    return [check for check in CHECKS if check in used]


def require_names(names: Iterable[str], rules: Sequence[Rule], where: str, also: Sequence[str] = ()) -> None:
    """Raise `UsageError` for a name that is no check or rule."""
    known = {*CHECKS, *(rule.name for rule in rules), *also}
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known, "`") or " `dagqa explain` lists them."
            raise UsageError(f"{where} names `{name}`, which is no check or rule.{hint}")


@cache
def _team_rules(root: Path, name: str) -> list[Rule]:
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(root))
    try:
        module = _import(root, name)
    except (Exception, SystemExit) as error:
        raise UsageError(f"`rules` names {name}, which cannot be imported: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(str(root))
        sys.dont_write_bytecode = wrote_bytecode
    if rules := rules_in(module):
        return rules
    raise UsageError(f"`rules` names {name}, which has no function decorated with `@rule(...)` from dagqa.rules.")


def _import(root: Path, name: str) -> ModuleType:
    # By path where there is one: another project's module of the same name may be imported already.
    path = root / module_file(name)
    spec = importlib.util.spec_from_file_location(name.removesuffix(".py").replace("/", "."), path)
    if spec is None or spec.loader is None or not (name.endswith(".py") or path.is_file()):
        return importlib.import_module(name)
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return module
