"""Follows a function or class to all of the project's functions and constants that it uses."""

import ast
import contextlib
import copy
import dis
import importlib
import importlib.util
import inspect
import linecache
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from dagqa.frames import is_project_file, project_paths
from dagqa.project import Project
from dagqa.worker.showing.messages import Code
from dagqa.worker.showing.spelling import Speller, is_project_code


class _Step(NamedTuple):
    """What one function or class holds itself, and the code that it leads to."""

    found: list[tuple[str, Code]]
    leads_to: list[Any]


class CodeReader:
    """Reads each function and class of one parse once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.secrets: set[str] = set()
        self.tasks: set[Any] = set()
        """Functions whose first decorator makes a task, so that its arguments are compared as the task's."""
        self._steps: dict[Any, _Step] = {}
        self._definitions: dict[str, dict[int, list[Any]]] = {}

    def used_by(self, start: Iterable[Any]) -> dict[str, Code]:
        found: dict[str, Code] = {}
        waiting, seen = list(start), set()
        for each in waiting:
            if isinstance(each, FunctionType | type) and each not in seen:
                seen.add(each)
                if each not in self._steps:
                    self._steps[each] = self._of_class(each) if isinstance(each, type) else self._of_function(each)
                for name, code in self._steps[each].found:
                    first = found.setdefault(name, code)
                    if code.text not in first.text:  # Two of one name.
                        found[name] = Code(first.path, f"{first.text}\n{code.text}")
                waiting += self._steps[each].leads_to
        return found

    def _of_class(self, kind: type) -> _Step:
        if not is_project_code(self._project, kind):
            return _Step([], [])
        path = self._path_of(getattr(inspect.getmodule(kind), "__file__", ""))
        head = f"class {kind.__name__}({', '.join(base.__name__ for base in kind.__bases__)})"
        step = _Step([(kind.__name__, Code(path, head))], list(kind.__bases__))
        for name, member in vars(kind).items():
            if isinstance(member, property | cached_property | staticmethod | classmethod):
                step.leads_to.extend(getattr(member, part, None) for part in ("fget", "fset", "func", "__func__"))
            elif isinstance(member, FunctionType) or not (name.startswith("_") and "__" in name):
                self._note(step, f"{kind.__name__}.{name}", member)
        return step

    def _of_function(self, function: FunctionType) -> _Step:
        step = _Step([], [getattr(function, "__wrapped__", None)])
        if not is_project_code(self._project, function):
            return step
        path = self._path_of(function.__code__.co_filename)
        step.found.append((function.__qualname__.rpartition("<locals>.")[2], Code(path, self._source(function))))
        instructions = list(_instructions(function.__code__))
        attributes = {each.argval for each in instructions if each.opcode in dis.hasname}
        for name, value in self._values(function, instructions):
            self._note(step, name, value, attributes)
        return step

    def _values(self, function: FunctionType, instructions: list[dis.Instruction]) -> Iterator[tuple[str, Any]]:
        """The function's globals, the variables around it, its defaults, and the project's modules that it imports."""
        scope = function.__globals__
        for position, each in enumerate(instructions):
            if each.opname in ("LOAD_GLOBAL", "LOAD_NAME") and each.argval in scope:
                yield each.argval, scope[each.argval]
            elif each.opname == "IMPORT_NAME":
                level, members = (earlier.argval for earlier in instructions[position - 2 : position])
                with contextlib.suppress(Exception, SystemExit):  # The task would fail here, as a run shows.
                    name = importlib.util.resolve_name("." * level + each.argval, scope.get("__package__"))
                    if self._is_own_package(name.partition(".")[0]):
                        yield name, __import__(name, fromlist=members)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It was never assigned.
                yield name, cell.cell_contents
        positional = function.__code__.co_varnames[: function.__code__.co_argcount]
        defaults = [*zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)]
        yield from (pair for pair in (*defaults, *(function.__kwdefaults__ or {}).items()) if pair[1] is not None)

    def _note(self, step: _Step, name: str, value: Any, attributes: Iterable[str] = ()) -> None:
        if isinstance(value, ModuleType):
            if is_project_code(self._project, value):
                for member in sorted(vars(value).keys() & attributes):
                    self._note(step, member, vars(value)[member], set(attributes) - {member})
        elif isinstance(value, FunctionType | type):
            step.leads_to.append(value)
        elif name != "__name__":
            speller = Speller(self._project)
            step.found.append((name, Code("", speller.spell(value, name))))
            step.leads_to.extend(speller.code)
            self.secrets |= speller.secrets

    def _is_own_package(self, name: str) -> bool:
        spec = importlib.util.find_spec(name)
        places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        return any(os.path.isabs(place) and is_project_file(self._project, place) for place in places)

    def _source(self, function: FunctionType) -> str:
        code = function.__code__
        if code.co_filename not in self._definitions:
            self._definitions[code.co_filename] = _definitions_in(
                linecache.getlines(code.co_filename, function.__globals__)
            )
        texts = []
        for node in self._definitions[code.co_filename].get(code.co_firstlineno, ()):
            if getattr(node, "name", "<lambda>") == code.co_name:
                shown = copy.copy(node)
                if not isinstance(node, ast.Lambda):
                    shown.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
                    shown.decorator_list = node.decorator_list[function in self.tasks :]
                texts.append(ast.unparse(shown))
        return "\n".join(texts)

    def _path_of(self, filename: str) -> str:
        return (filename and project_paths(self._project)[filename]) or ""


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _definitions_in(lines: list[str]) -> dict[int, list[Any]]:
    """The functions of a file, by the line that Python gives as their first."""
    found: dict[int, list[Any]] = {}
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            found.setdefault(next(iter(getattr(node, "decorator_list", ())), node).lineno, []).append(node)
    return found
