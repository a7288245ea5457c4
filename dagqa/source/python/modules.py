"""Imports: the project's modules are read, and every other one is only a name."""

import ast
import os
from typing import Any

from dagqa.facts.parsing import Failure
from dagqa.findings import Place, Trace
from dagqa.source.codebase import Codebase, Location
from dagqa.source.library.constants import foreign_value
from dagqa.source.python.machine import MAX_DEPTH, Frame, Machine, Raised, Scope, handles
from dagqa.source.python.values import MISSING, Modelled, Unknown


class Module(Modelled):
    def __init__(self, name: str, location: Location, path: str) -> None:
        self.name = name
        self.location = location
        self.path = path
        self.package = name if location.folders else name.rpartition(".")[0]
        self.scope = Scope(self, None, 0)
        self.scope.names.update(__name__=name, __file__=location.file, __doc__=Unknown(), __package__=self.package)
        self.generators: frozenset[ast.AST] = frozenset()
        self.finished = False
        """Read to its end, so that a name which it lacks is really absent."""

    def attribute(self, machine: Machine, name: str) -> Any:
        return self.scope.names.get(name, Unknown())

    def assign(self, machine: Machine, name: str, value: Any) -> None:
        machine.store(self.scope.names, name, value)


class Importer:
    """One DAG file's `sys.path` and `sys.modules`. Airflow parses each file afresh, and so does this."""

    def __init__(self, codebase: Codebase, search: list[str]) -> None:
        self.codebase = codebase
        self.search = search
        self.modules: dict[str, Module] = {}
        self.foreign: dict[str, Trace] = {}
        """Where each module from outside the project is first imported while parsing."""
        self.named: set[str] = set()
        """Other files that the code names."""

    def load(self, machine: Machine, name: str) -> Module | None:
        if name in self.modules:
            return self.modules[name]
        parent_name, _, last = name.rpartition(".")
        parent = self.load(machine, parent_name) if parent_name else None
        if name in self.modules:  # The package has imported it.
            return self.modules[name]
        if parent_name:
            location = self.codebase.locate(last, parent.location.folders) if parent else None
        else:
            location = self.codebase.locate_top(name, tuple(self.search))
        if location is None:
            return None
        module = self.modules[name] = Module(
            name, location, self.codebase.relative(location.file or location.folders[0])
        )
        if location.file:
            self.execute(machine, module)
        if parent:
            parent.scope.names[last] = module
        return module

    def execute(self, machine: Machine, module: Module) -> None:
        source = self.codebase.source(module.location.file or "")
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
    module = machine.importer.load(machine, name)
    if module:
        return module
    if machine.task is None and not machine.muted:
        machine.importer.foreign.setdefault(name.partition(".")[0], machine.trace)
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
            module = machine.importer.modules.get(top) if isinstance(module, Module) else Unknown(top)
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
    """A helper is opened as a DAG file too, but its relative imports are for when it is imported."""
    return os.path.basename(module.path) == "__init__.py"


def _import_all(machine: Machine, module: Any) -> None:
    names = machine.frame.scope.names
    if not isinstance(module, Module):
        names.vague = True
        if module.name.startswith(("airflow", "datetime")):
            names["*"] = module.name
        return
    exported = module.scope.names
    listed = exported.get("__all__")
    public = listed if isinstance(listed, list | tuple) else [key for key in exported if str(key)[:1] != "_"]
    names.update({key: exported.get(key, Unknown()) for key in public if isinstance(key, str)})
    names.vague |= exported.vague or not module.finished or isinstance(listed, Unknown)


def _member(machine: Machine, module: Any, name: str) -> Any:
    if not isinstance(module, Module):
        full = f"{module.name}.{name}" if module.name else ""
        if machine.codebase.airflow.lacks(full):
            machine.fail("ImportError", f"cannot import name '{name}' from '{module.name}'")
        return foreign_value(machine, full)
    names = module.scope.names
    value = names.get(name, MISSING)
    if value is MISSING:
        value = machine.importer.load(machine, f"{module.name}.{name}")
        if value is None:
            # A package may get further modules when it is deployed.
            if module.finished and not (names.vague or module.location.folders or "__getattr__" in names):
                machine.fail("ImportError", f"cannot import name '{name}' from '{module.name}' ({module.path})")
            return Unknown(f"{module.name}.{name}")
    return value
