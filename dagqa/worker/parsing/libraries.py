"""Which libraries a file imports, and how much code each brings.

A library is imported once a process, so a stopwatch would only catch the first file. Instead the import graph is kept,
and a library weighs as much as the code that it needs beyond what Airflow has loaded already.
"""

import builtins
import contextlib
import importlib
import importlib.util
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from types import FrameType, ModuleType
from typing import Any

from dagqa.facts.parsing import Effect
from dagqa.findings import Trace
from dagqa.frames import project_paths, project_trace
from dagqa.patching import Patch, patched
from dagqa.project import Project
from dagqa.worker.parsing import drivers
from dagqa.worker.parsing.importing import is_project_module

HEAVY_BYTES = 2_500_000
"""numpy is a little over this, and requests well under."""
_NATIVE_DISCOUNT = 8  # Machine code is mapped, not executed.
_BUILD_DAGS = ("airflow", "kubernetes")  # What operators and their arguments come from cannot be imported later.
# They bring machine code, but open the project's files only through Python.
_OPEN_IN_PYTHON = ("aiohttp", "boto3", "botocore", "google", "httpx", "numpy", "psycopg2", "requests")

_import, _import_module = builtins.__import__, importlib.import_module
_needs: defaultdict[str, set[str]] = defaultdict(set)
_preloaded: set[str] = set()


def note_preloaded() -> None:
    _preloaded.update(sys.modules)
    drivers.watch_new_drivers()


@dataclass
class ImportLog:
    """What one parse has imported."""

    project: Project
    imported: dict[str, Trace] = field(default_factory=dict)
    """The installed modules that the project's own code imports."""
    _missed: set[str] = field(default_factory=set)
    _snapshots: dict[int, tuple[Any, dict[str, Any]]] = field(default_factory=dict)

    def patches(self) -> list[Patch]:
        paths = project_paths(self.project)

        def watched_import(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            loaded = len(sys.modules)
            try:
                module = _import(name, globals, locals, fromlist, level)
            except ImportError as error:
                if paths[sys._getframe(1).f_code.co_filename]:
                    self._missed.add(error.name or name)
                raise
            if len(sys.modules) != loaded:
                drivers.watch_new_drivers()
            if locals is None and globals and paths.is_library(globals):
                return module  # Within a library's function. Airflow does that hundreds of times for each DAG.
            caller = sys._getframe(1)
            by_project = bool(paths[caller.f_code.co_filename])
            if by_project or caller.f_code.co_name == "<module>":
                self._note(caller, by_project, module.__name__ if level else name, fromlist or ())
            return module

        def watched_import_module(name: str, package: str | None = None) -> ModuleType:
            caller, module = sys._getframe(1), _import_module(name, package)
            drivers.watch_new_drivers()
            self._note(caller, bool(paths[caller.f_code.co_filename]), importlib.util.resolve_name(name, package), ())
            return module

        return [(builtins, "__import__", watched_import), (importlib, "import_module", watched_import_module)]

    def heavy(self) -> Iterator[Effect]:
        avoidable = self._avoidable()
        paid = _closure(self.imported.keys() - avoidable)
        for name in avoidable:
            if sum(map(_weight, _closure([name]) - paid)) >= HEAVY_BYTES:
                yield Effect("heavy-import", name.partition(".")[0], self.imported[name])

    def may_read_in_c(self) -> bool:
        """Whether a library such as PyArrow could have opened a file where no audit hook sees it."""
        suspects = [name for name in self._avoidable() if name.partition(".")[0] not in _OPEN_IN_PYTHON]
        return any(_file_of(name).endswith(tuple(EXTENSION_SUFFIXES)) for name in _closure(suspects))

    def folders_of_failed_imports(self) -> Iterator[str]:
        """The folders in which a new file could make a failed import succeed."""
        for name in self._missed:
            for package in (name, name.rpartition(".")[0]):
                yield from getattr(sys.modules.get(package), "__path__", ()) if package else map(str, sys.path)

    def patched_a_library(self) -> bool:
        """Whether the project changed a library, so that the next file would not get the real one."""
        return any(self._changed(vars(owner), before) for owner, before in self._snapshots.values()) or not all(
            getattr(sys.modules.get(name), "__spec__", None) for name in self.imported
        )

    def _avoidable(self) -> list[str]:
        """What the project imports beyond Airflow and the libraries that DAGs are built from."""
        added = (name for name in self.imported if name not in _preloaded)
        return [name for name in added if name.partition(".")[0] not in _BUILD_DAGS and not _extends_airflow(name)]

    def _changed(self, now: Any, before: dict[str, Any]) -> bool:
        if any(now.get(name) is not value for name, value in before.items()):
            return True
        added = (getattr(now[name], "__module__", None) for name in now.keys() - before.keys())
        return any(is_project_module(self.project, sys.modules.get(name)) for name in added if isinstance(name, str))

    def _note(self, caller: FrameType, by_project: bool, name: str, members: Iterable[str]) -> None:
        if by_project:
            module = sys.modules.get(name)
            if module is not None and not is_project_module(self.project, module):
                self._note_own(caller, name, module, members)
        elif getattr(caller.f_globals.get("__spec__"), "_initializing", False):
            _needs[caller.f_globals["__name__"]].update(_with_submodules(name, members))

    def _note_own(self, caller: FrameType, name: str, module: ModuleType, members: Iterable[str]) -> None:
        names = _with_submodules(name, members)
        for each in names:
            if each not in self.imported:
                self.imported[each] = project_trace(self.project, caller)
        classes = (value for member in members if isinstance(value := vars(module).get(member), type))
        for owner in (*(sys.modules[each] for each in names), *classes):
            if id(owner) not in self._snapshots and owner is not sys:
                self._snapshots[id(owner)] = owner, dict(vars(owner))


def import_ahead(project: Project, providers: Iterable[str]) -> None:
    """Import providers' modules before any fork, with the import graph that a worker would have noted."""
    with patched(ImportLog(project).patches()):
        for name in filter(may_import_ahead, providers):
            with contextlib.suppress(Exception):  # The file that needs it will say what is wrong.
                importlib.import_module(name)


def may_import_ahead(name: str) -> bool:
    """False for a provider that is installed as editable: it is checked code, and the cache must see it being read."""
    if not name.startswith("airflow.providers."):
        return True
    folders = (folder for folder in _import_module("airflow.providers").__path__ if "-packages" in folder)
    return any(os.path.isdir(f"{folder}/{name.split('.')[2]}") for folder in folders)


def _with_submodules(name: str, members: Iterable[str]) -> list[str]:
    return [name, *(child for member in members if sys.modules.get(child := f"{name}.{member}"))]


def _closure(names: Iterable[str]) -> set[str]:
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name and name not in found and name not in _preloaded:
            found.add(name)
            waiting += [name.rpartition(".")[0], *_needs.get(name, ())]
    return found


def _extends_airflow(name: str) -> bool:
    return any(need.partition(".")[0] == "airflow" for each in _closure([name]) for need in _needs.get(each, ()))


@cache
def _weight(name: str) -> int:
    file = _file_of(name)
    return os.path.getsize(file) // (1 if file.endswith(".py") else _NATIVE_DISCOUNT) if os.path.isfile(file) else 0


def _file_of(name: str) -> str:
    """Return a module's file, or an empty text if it has none or is of the standard library."""
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and name.partition(".")[0] not in sys.stdlib_module_names else ""
