"""Runs imports: the project's modules are read, and every other one is only a name."""

import ast
import os
from typing import Any

from dagqa.facts.parsing import Failure
from dagqa.facts.source import Import
from dagqa.findings import Place
from dagqa.source.python.machine import MAX_DEPTH, Frame, Machine, Module, Raised, handles
from dagqa.source.python.values import MISSING, Unknown
from dagqa.source.versions import is_removed


def _load(machine: Machine, name: str) -> Module | None:
    modules = machine.imports.modules
    if name in modules:
        return modules[name]
    parent_name, _, last = name.rpartition(".")
    parent = _load(machine, parent_name) if parent_name else None
    if name in modules:  # The package has imported it.
        return modules[name]
    if parent_name:
        location = machine.codebase.locate(last, parent.location.folders) if parent else None
    else:
        location = machine.codebase.locate_top(name, tuple(machine.imports.search))
    if location is None:
        return None
    module = modules[name] = Module(name, location, machine.codebase.relative(location.file or location.folders[0]))
    if not parent_name and not machine.imports.path_changed:
        hidden = machine.codebase.hidden_by(location, name)
        # An import under a test, as of an environment variable, may be there for another place than the container.
        if hidden or machine.task or not machine.in_branch:
            _list(machine, name, module.path, hidden and machine.codebase.relative(hidden))
    if location.file:
        run_module(machine, module)
    if parent:
        parent.scope.names[last] = module
    return module


def _list(machine: Machine, name: str, file: str | None = None, hides: str | None = None) -> None:
    if not (machine.guards or machine.muted):
        machine.imports.listed.setdefault(name, Import(name, machine.trace, file, hides))


def run_module(machine: Machine, module: Module) -> None:
    source = machine.codebase.source(module.location.file or "")
    if source.error and machine.would_fail:
        place = Place(module.path, source.error.lineno or 1)
        machine.notes.failures.append(
            Failure("syntax", type(source.error).__name__, source.error.msg, (*machine.trace, place))
        )
    if source.error or len(machine.frames) >= MAX_DEPTH:
        return
    module.scope.names.region, module.generators = machine.region, source.generators
    try:
        with machine.inside(Frame(module.scope)):
            machine.run(source.tree.body)
    except Raised:
        if not machine.frames:
            return
        raise
    module.finished = True


def import_module(machine: Machine, name: str) -> Any:
    module = _load(machine, name)
    if module:
        return module
    if machine.task is None and not machine.muted:
        machine.imports.foreign.setdefault(name.partition(".")[0], machine.trace)
    if is_removed(name):
        _list(machine, name)
    if missing := machine.codebase.airflow.lacks(name):
        machine.fail("ModuleNotFoundError", f"No module named '{missing}'", missing)
    return Unknown(name)


def _bind(machine: Machine, name: str, value: Any) -> None:
    names = machine.frame.scope.names
    # The fallback of a failed import stands for the same thing, or for nothing.
    if not (machine.muted and name in names):
        names[name] = value


@handles(ast.Import)
def _import(machine: Machine, node: ast.Import) -> None:
    for alias in node.names:
        module = import_module(machine, alias.name)
        top = alias.name.partition(".")[0]
        if not alias.asname:
            module = machine.imports.modules.get(top) if isinstance(module, Module) else Unknown(top)
        _bind(machine, alias.asname or top, module)


def absolute_name(package: str, node: ast.ImportFrom) -> str | None:
    if not node.level:
        return node.module
    steps = package.split(".") if package else []
    if node.level > len(steps):
        return None
    return ".".join([*steps[: len(steps) - node.level + 1], *filter(None, [node.module])])


@handles(ast.ImportFrom)
def _import_from(machine: Machine, node: ast.ImportFrom) -> None:
    current = machine.frame.scope.module
    name = absolute_name(current.package, node)
    if name is None and len(machine.frames) == 1 and not _is_in_package(current):
        machine.fail("ImportError", "attempted relative import with no known parent package")
    module = import_module(machine, name) if name else Unknown()
    for alias in node.names:
        if alias.name == "*":
            _import_all(machine, module)
        else:
            _bind(machine, alias.asname or alias.name, _member(machine, module, alias.name))


def _is_in_package(module: Module) -> bool:
    """Tell whether it is a package's `__init__`, whose relative imports are for when it is imported."""
    return os.path.basename(module.path) == "__init__.py"


def _import_all(machine: Machine, module: Any) -> None:
    names = machine.frame.scope.names
    if not isinstance(module, Module):
        names.incomplete = True
        if module.name.startswith(("airflow", "datetime")):
            names["*"] = module.name
        return
    exported = module.scope.names
    listed = exported.get("__all__")
    public = listed if isinstance(listed, list | tuple) else [key for key in exported if str(key)[:1] != "_"]
    names.update({key: exported.get(key, Unknown()) for key in public if isinstance(key, str)})
    names.incomplete |= exported.incomplete or not module.finished or isinstance(listed, Unknown)


def _member(machine: Machine, module: Any, name: str) -> Any:
    if not isinstance(module, Module):
        full = f"{module.name}.{name}" if module.name else ""
        if is_removed(full) and not is_removed(module.name):
            _list(machine, full)
        if machine.codebase.airflow.lacks(full):
            machine.fail("ImportError", f"cannot import name '{name}' from '{module.name}'")
        return machine.foreign_value(full)
    names = module.scope.names
    value = names.get(name, MISSING)
    if value is MISSING:
        value = _load(machine, f"{module.name}.{name}")
        if value is None:
            # A package may get further modules when it is deployed.
            if module.finished and not (names.incomplete or module.location.folders or "__getattr__" in names):
                machine.fail("ImportError", f"cannot import name '{name}' from '{module.name}' ({module.path})")
            return Unknown(f"{module.name}.{name}")
    return value
