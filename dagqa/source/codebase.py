"""Finds and parses each file of one deployment, once for all of its DAG files."""

import ast
import os
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from dagqa.project import Deployment, host_path
from dagqa.source.files import MAX_BYTES, list_folder, parse, read_bytes
from dagqa.source.versions import traits_of

Result = TypeVar("Result")

# A folder of one of these names is the project's settings or data, and the import means the installed package.
_INSTALLED = {"airflow", "docker", "dbt", "kubernetes", "google", "redis", "spark", "great_expectations", "mlflow"}


class Location(Struct, frozen=True):
    file: str | None
    folders: tuple[str, ...] = ()
    """Where the modules of a package are."""


class Source(Struct):
    content: bytes
    tree: ast.Module
    error: SyntaxError | None = None
    generators: frozenset[ast.AST] = frozenset()
    """The functions that yield."""


class Codebase:
    """The files that one deployment can import or open, with what has been worked out from them."""

    def __init__(self, root: Path, deployment: Deployment) -> None:
        self.root = str(root)
        self.deployment = deployment
        self.airflow = traits_of(deployment.airflow_version)
        self.search = [str(path) for path in deployment.import_paths]
        self._readable = tuple(f"{folder}{os.sep}" for folder in (root, deployment.dags, *deployment.mounts.values()))
        self._sources: dict[str, Source] = {}
        self._remembered: dict[Any, Any] = {}

    def once(self, compute: Callable[..., Result], *arguments: Hashable) -> Result:
        """Call a function, or give what it gave for the same arguments before."""
        key = (compute, arguments)
        if key not in self._remembered:
            self._remembered[key] = compute(*arguments)
        result: Result = self._remembered[key]
        return result

    def relative(self, file: str) -> str:
        inside = file.startswith(self._readable[0])
        return (file[len(self._readable[0]) :] if inside else os.path.relpath(file, self.root)).replace(os.sep, "/")

    def source(self, file: str) -> Source:
        if file not in self._sources:
            self._sources[file] = _load(file)
        return self._sources[file]

    def forget(self, file: str) -> None:
        self._sources.pop(file, None)

    def listing(self, folder: str) -> dict[str, bool]:
        """Return the names in a folder, and whether each is a folder."""
        return self.once(list_folder, folder)

    def locate(self, name: str, folders: tuple[str, ...]) -> Location | None:
        portions = []
        for folder in folders:
            entries = self.listing(folder)
            inner = os.path.join(folder, name)
            if entries.get(name) and "__init__.py" in self.listing(inner):
                return Location(os.path.join(inner, "__init__.py"), (inner,))
            if f"{name}.py" in entries:
                return Location(f"{inner}.py")
            if entries.get(name):
                portions.append(inner)
        return Location(None, tuple(portions)) if portions else None

    def locate_top(self, name: str, search: tuple[str, ...]) -> Location | None:
        """Find a top-level module in the project. What is installed comes first, as it does on Airflow's `sys.path`."""
        if name in sys.stdlib_module_names or name == "airflow":
            return None
        location = self.locate(name, search)
        return None if location and not location.file and name in _INSTALLED else location

    def hidden_by(self, location: Location, name: str) -> str | None:
        """Return the module in the DAG folder that an import of `name` misses, since it finds `location` first."""
        own = self.locate(name, (str(self.deployment.dags),))
        if not own or not location.file or own.file == location.file:
            return None
        path = own.folders[0] if own.folders else own.file or ""
        holds_code = own.file or any(each.endswith(".py") for each in self.listing(path))
        is_the_same = os.path.realpath(path) == os.path.realpath((*location.folders, location.file)[0])
        return path if holds_code and not is_the_same else None

    def on_disk(self, path: str) -> str | None:
        """Return the project's file or folder that a path in the code stands for. Nothing else is ever read."""
        mapped = None if f"{path}{os.sep}".startswith(self._readable) else host_path(path, self.deployment.mounts)
        full = os.path.normpath(mapped or os.path.join(self.deployment.home, path))
        return full if f"{full}{os.sep}".startswith(self._readable) and "\0" not in full else None


def _load(file: str) -> Source:
    content = read_bytes(file)
    try:
        if content is None:
            raise SyntaxError(f"the file cannot be read, or is larger than {MAX_BYTES // 2**20} MB")
        tree = parse(content)
        _check_scopes(content)
    except SyntaxError as error:
        return Source(content or b"", ast.Module([], []), error)
    return Source(content, tree, generators=frozenset(_generators(tree) if b"yield" in content else ()))


def _generators(tree: ast.Module) -> Iterator[ast.AST]:
    pending: list[tuple[ast.AST, ast.AST]] = [(tree, tree)]
    while pending:
        node, function = pending.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            yield function
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            function = node
        pending += [(child, function) for child in ast.iter_child_nodes(node)]


def _check_scopes(content: bytes) -> None:
    """Compile the code without running it, since only that finds a repeated keyword or a stray `return`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(content, "<dag>", "exec", dont_inherit=True)
    except (RecursionError, MemoryError) as error:
        raise SyntaxError("too deeply nested") from error
