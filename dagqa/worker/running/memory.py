"""Puts the project's memory back after each try, since in production every try has a process of its own."""

import contextlib
import operator
import os
import sys
from abc import ABC, ABCMeta
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import _lru_cache_wrapper, partial
from types import CellType, FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Generic, NamedTuple

from dagqa.facts.runs import Memory, MemoryKind
from dagqa.frames import project_paths
from dagqa.patching import Patch, patched
from dagqa.project import Project
from dagqa.worker.running.lacks import package_of

# Every try is compared with all of it, so only what is nearest to a name is kept.
_MOST_OBJECTS = 3000
_MOST_ITEMS_FOLLOWED = 100
_MOST_CELLS = 1_000_000
_ABSENT = object()

Change = tuple[Memory, Callable[[], object]]
"""What a try changed, and how to undo that."""


class _Container(NamedTuple):
    """A list, set, dict or deque, with what it held after parsing."""

    memory: Memory
    value: Any
    items: list[Any]
    values: list[Any]

    def changes(self) -> Iterator[Change]:
        if not (_are_same(self.value, self.items) and (not self.values or _are_same(self.value.values(), self.values))):
            yield self.memory, self._undo

    def _undo(self) -> None:
        self.value.clear()
        if isinstance(self.value, dict):
            for key, value in zip(self.items, self.values, strict=True):
                self.value[key] = value
        else:
            (self.value.update if isinstance(self.value, set) else self.value.extend)(self.items)


class _Namespace(NamedTuple):
    """A module, a class or an object, with the attributes that it had after parsing."""

    kind: MemoryKind
    prefix: str
    owner: Any
    names: dict[str, Any]

    def changes(self) -> Iterator[Change]:
        now = vars(self.owner)
        if not _are_same(now.values(), self.names.values()):
            for name in sorted(now.keys() | self.names.keys()):
                if now.get(name, _ABSENT) is not self.names.get(name, _ABSENT) and not _is_special(name):
                    yield Memory(self.kind, self.prefix + name), partial(self._undo, name)

    def _undo(self, name: str) -> None:
        plain: Any = type if isinstance(self.owner, type) else ModuleType if self.kind == "global" else None
        if plain is None:
            _put(vars(self.owner), name, self.names.get(name, _ABSENT))
        elif name in self.names:
            plain.__setattr__(self.owner, name, self.names[name])
        else:
            plain.__delattr__(self.owner, name)


class _Cell(NamedTuple):
    """A variable of an enclosing function, such as one with `@dag`."""

    memory: Memory
    cell: CellType
    value: Any

    def changes(self) -> Iterator[Change]:
        if _content_of(self.cell) is not self.value:
            yield self.memory, partial(setattr, self.cell, "cell_contents", self.value)


class _Cache(NamedTuple):
    memory: Memory
    function: Any

    def changes(self) -> Iterator[Change]:
        if self.function.cache_info().currsize:
            yield self.memory, self.function.cache_clear


class _Frame(NamedTuple):
    """A pandas DataFrame, with a copy from after parsing."""

    memory: Memory
    value: Any
    before: Any

    def changes(self) -> Iterator[Change]:
        if not self.value.equals(self.before):
            yield self.memory, partial(type(self.value).__init__, self.value, self.before.copy())


_Kept = _Container | _Namespace | _Cell | _Cache | _Frame
_Follow = Callable[[tuple[Memory, Any]], object]


class ProcessMemory:
    """Covers the project's modules, the environment, and the containers, frames and own objects that they hold."""

    def __init__(self, project: Project, modules: Callable[[], list[ModuleType]]) -> None:
        """`modules` gives those of the project that are imported."""
        self._modules = modules
        self._paths = project_paths(project)
        self._kept: list[_Kept] = []
        self._environment: dict[str, object] = {}
        self._parsed: set[str] = set()
        self._module_count = 0
        self.shared: Collection[Memory] = ()
        """What is not put back, to see whether that makes a difference."""

    @contextlib.contextmanager
    def after_parsing(self, dag: Any) -> Iterator[None]:
        """Keep what a new process would hold, for the length of a run."""
        roots: list[tuple[Memory, Any]] = [(Memory("global", ""), each) for each in self._modules()]
        for task in dag.tasks:
            given = vars(task) | getattr(task, "partial_kwargs", {})
            roots.append((Memory("variable", ""), given.get("python_callable")))
            roots += [(Memory("variable", name), each) for name, each in _arguments(given) if self._is_plain(each)]
        self._kept = list(self._keep(roots))
        self._module_count = len(sys.modules)
        self._parsed = {module.__name__ for _, module in roots if type(module) is ModuleType}
        try:
            with patched(self._patches()):
                yield
        finally:
            with patched([(self, "shared", ())]):
                self.put_back()
            self._kept = []

    def put_back(self) -> list[Memory]:
        """Undo what has changed since parsing, and return what that was."""
        changes = [*self._imports(), *(change for kept in self._kept for change in kept.changes())]
        for name, value in self._environment.items():
            if os.environ.get(name, _ABSENT) != value:
                changes.append((Memory("environment", name), partial(_put, os.environ, name, value)))
        for memory, undo in changes:
            if memory not in self.shared:
                undo()
        self._module_count = len(sys.modules)
        return list(dict.fromkeys(memory for memory, _ in changes))

    def _imports(self) -> Iterator[Change]:
        """A module of the project that a task imports is imported anew by the next."""
        if len(sys.modules) != self._module_count or self.shared:
            for name in sorted({module.__name__ for module in self._modules()} - self._parsed):
                yield Memory("module", name), partial(sys.modules.pop, name, None)

    def _keep(self, roots: list[tuple[Memory, Any]]) -> Iterator[_Kept]:
        queue, seen, count = deque(roots), set(), 0
        while queue and count < _MOST_OBJECTS:
            memory, value = queue.popleft()
            if isinstance(value, str | int | float) or value is None or id(value) in seen:
                continue
            seen.add(id(value))
            for kept in self._parts(memory, value, queue.append, is_root=not memory.name):
                count += 1
                yield kept

    def _parts(self, memory: Memory, value: Any, follow: _Follow, *, is_root: bool) -> Iterator[_Kept]:
        kind = type(value)  # Not `isinstance`, which would wake a lazy proxy.
        if issubclass(kind, list | set | dict | deque | tuple) and kind.__module__ in ("builtins", "collections"):
            items, values = list(value), list(value.values()) if issubclass(kind, dict) else []
            if kind is not tuple:
                yield _Container(memory, value, items, values)
            for each in (values or items)[:_MOST_ITEMS_FOLLOWED]:
                follow((memory, each))
        elif kind is getattr(sys.modules.get("pandas"), "DataFrame", None) and value.size <= _MOST_CELLS:
            yield _Frame(memory, value, value.copy())
        elif kind in (staticmethod, classmethod, MethodType):
            follow((memory, value.__func__))
            follow((Memory("variable", "self"), getattr(value, "__self__", None)))
        elif kind is _lru_cache_wrapper and self._is_own(value.__wrapped__):
            value.cache_clear()
            yield _Cache(Memory("cache", value.__name__), value)
        elif kind is FunctionType and self._is_own(value):
            yield from _variables_of(value, follow)
        elif namespace := self._namespace(memory, value, is_root=is_root):
            yield namespace
            for name, each in namespace.names.items():
                if not _is_special(name):
                    follow((Memory(namespace.kind, namespace.prefix + name), each))

    def _namespace(self, memory: Memory, value: Any, *, is_root: bool) -> _Namespace | None:
        kind = type(value)
        if kind is ModuleType and is_root:
            return _Namespace("global", "", value, dict(vars(value)))
        # A library's metaclass, as of a data model, keeps state of its own there. That of operators does not.
        if issubclass(kind, type) and (kind in (type, ABCMeta) or kind.__module__.startswith("airflow.")):
            is_own = self._is_own(value)
            return _Namespace("attribute", f"{value.__name__}.", value, dict(vars(value))) if is_own else None
        return _Namespace("attribute", f"{memory.name}.", value, dict(vars(value))) if self._is_plain(value) else None

    def _is_plain(self, value: object) -> bool:
        """Tell whether it is an object whose attributes only the project's code sets."""
        lineage = type(value).__mro__[:-1]
        is_own = all(kind in (SimpleNamespace, ABC, Generic) or self._is_own(kind) for kind in lineage)
        return bool(lineage) and is_own and hasattr(value, "__dict__")

    def _is_own(self, definition: Any) -> bool:
        file = getattr(sys.modules.get(getattr(definition, "__module__", "")), "__dict__", {}).get("__file__")
        return isinstance(file, str) and bool(self._paths[file])

    def _patches(self) -> Iterator[Patch]:
        def noting(change: Callable[..., None]) -> Callable[..., None]:
            def note_and_change(environment: Any, name: Any, *value: Any) -> None:
                if environment is os.environ and name not in self._environment and self._asked(sys._getframe(1)):
                    self._environment[name] = environment.get(name, _ABSENT)
                change(environment, name, *value)

            return note_and_change

        yield self, "_environment", {}
        yield from ((os._Environ, name, noting(getattr(os._Environ, name))) for name in ("__setitem__", "__delitem__"))

    def _asked(self, frame: FrameType | None) -> bool:
        """Tell whether the project's code is behind a call. A library that is imported is imported only once."""
        while frame and not self._paths[frame.f_code.co_filename]:
            if package_of(frame) in ("dagqa", "airflow", "importlib"):
                return False
            frame = frame.f_back
        return frame is not None


def _variables_of(function: FunctionType, follow: _Follow) -> Iterator[_Cell]:
    """Those of enclosing functions, and the defaults of its parameters."""
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if (content := _content_of(cell)) is not _ABSENT:
            yield _Cell(Memory("variable", name), cell, content)
            follow((Memory("variable", name), content))
    parameters = reversed(code.co_varnames[: code.co_argcount])
    for name, default in zip(parameters, reversed(function.__defaults__ or ()), strict=False):
        follow((Memory("variable", name), default))


def _arguments(given: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Airflow copies the lists and dicts that a callable is given, but no other object."""
    positional, named = given.get("op_args"), given.get("op_kwargs")
    yield from ((type(each).__name__, each) for each in positional) if isinstance(positional, list | tuple) else ()
    yield from named.items() if type(named) is dict else ()


def _are_same(now: Collection[Any], before: Collection[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _is_special(name: str) -> bool:
    return name.startswith(("__", "_abc_"))


def _content_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _put(mapping: Any, name: str, value: object) -> None:
    if value is _ABSENT:
        del mapping[name]
    else:
        mapping[name] = value
