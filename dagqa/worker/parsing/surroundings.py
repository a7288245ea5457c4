"""The import paths, environment and working folder of a parse, and a clean slate after it."""

import contextlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from dagqa.frames import is_project_file
from dagqa.patching import patched
from dagqa.project import Deployment, Project, is_safe_airflow_setting
from dagqa.worker.host import definitions

_compiled: dict[str, tuple[bytes, CodeType]] = {}
_get_code = SourceFileLoader.get_code


@contextlib.contextmanager
def surroundings(project: Project, deployment: Deployment, env: dict[str, str] | None = None) -> Iterator[None]:
    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        return _compile(loader) if is_project_file(project, loader.path) else _get_code(loader, name)

    # Airflow appends its folders, so a DAG file named `email.py` hides nothing.
    paths = [*sys.path, *(str(path) for path in deployment.import_paths)]
    patches = [(sys, "path", paths), (SourceFileLoader, "get_code", get_code), *definitions.folders(deployment)]
    patches += definitions.without_database()
    with (
        patched(patches),
        _environment(deployment, env or {}),
        contextlib.chdir(deployment.home),
        _fresh_modules(project),
    ):
        yield


def _compile(loader: SourceFileLoader) -> CodeType:
    """Compile once a process, and neither read nor write a .pyc file."""
    source = loader.get_data(loader.path)
    if loader.path not in _compiled or _compiled[loader.path][0] != source:
        _compiled[loader.path] = source, compile(source, loader.path, "exec", dont_inherit=True)
    return _compiled[loader.path][1]


@contextlib.contextmanager
def _environment(deployment: Deployment, extra: dict[str, str]) -> Iterator[None]:
    # Comparing the encoded table costs a hundredth of copying `os.environ`.
    raw: dict[Any, Any] = os.environ._data  # type: ignore[attr-defined]
    before = raw.copy()
    os.environ.update({name: value for name, value in deployment.env.items() if is_safe_airflow_setting(name)})
    os.environ.update(extra, AIRFLOW_HOME=str(deployment.home), AIRFLOW__CORE__DAGS_FOLDER=str(deployment.dags))
    try:
        yield
    finally:
        for name in raw.keys() - before.keys():
            del os.environ[os.fsdecode(name)]
        for name, value in before.items() - raw.items():
            os.environ[os.fsdecode(name)] = os.fsdecode(value)


@contextlib.contextmanager
def _fresh_modules(project: Project) -> Iterator[None]:
    """Airflow parses each file in a new process, so a shared helper runs again for each."""
    before = sys.modules.copy()
    try:
        yield
    finally:
        added = sys.modules.keys() - before.keys()
        for name in [name for name in added if is_project_module(project, sys.modules[name])]:
            del sys.modules[name]


def is_project_module(project: Project, module: Any) -> bool:
    attributes = getattr(module, "__dict__", {})  # A lazy module would load on any other access.
    if file := attributes.get("__file__"):
        return is_project_file(project, str(file))
    folders = getattr(attributes.get("__path__"), "_path", ())
    return bool(folders) and all(is_project_file(project, folder) for folder in folders)
