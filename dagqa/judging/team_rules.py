"""Imports a module that the `rules` setting names."""

import importlib
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from dagqa.checks import rules_in
from dagqa.errors import UsageError
from dagqa.rules import Rule


@cache
def team_rules(root: Path, name: str) -> list[Rule]:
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
    path = root / (name if name.endswith(".py") else f"{name.replace('.', '/')}.py")
    spec = importlib.util.spec_from_file_location(name.removesuffix(".py").replace("/", "."), path)
    if spec is None or spec.loader is None or not (name.endswith(".py") or path.is_file()):
        return importlib.import_module(name)
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return module
