"""Imports a DAG file as Airflow's DAG processor does, with the project's import paths and environment."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from itertools import takewhile
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Literal

from msgspec.structs import replace

from dagqa.facts.parsing import Failure
from dagqa.findings import Place, Trace
from dagqa.frames import is_project_file, project_paths, project_trace
from dagqa.patching import patched
from dagqa.project import Deployment, Project, is_safe_airflow_setting
from dagqa.worker.hashing import with_set_order
from dagqa.worker.host import definitions, policies

_compiled: dict[str, tuple[bytes, CodeType]] = {}
_last_before_parse: list[str] = []
"""The newest module as each open parse began, so that thousands of older ones need no look."""
_get_code = SourceFileLoader.get_code


@dataclass
class Parsed:
    """What importing a file gave."""

    dags: list[Any] = field(default_factory=list)
    """Those that Airflow accepts."""
    failures: list[Failure] = field(default_factory=list)
    rejected: list[Any] = field(default_factory=list)
    """Those that were built, but are not valid."""
    left_out: list[Any] = field(default_factory=list)
    """Those that a cluster policy skips."""
    refused_tasks: dict[str, Any] = field(default_factory=dict)
    """By DAG id, the task at which a cluster policy raised."""
    errors: list[BaseException] = field(default_factory=list)
    """What importing raised."""


@contextmanager
def parsed(project: Project, path: str) -> Iterator[Parsed]:
    """Give the file's DAGs, ready to run. Its modules, import paths and environment last as long as the block."""
    with parse_environment(project, project.deployment_of(path)):
        result = load(project, path)
        for dag in result.dags:
            dag.resolve_template_files()
        yield result


def load(project: Project, path: str) -> Parsed:
    """Import and validate, within `parse_environment`. Template files are left as names."""
    file = project.deployment_of(path).policies
    try:
        local_settings = policies.import_local_settings(file) if file else None
    except (Exception, SystemExit) as error:  # Airflow itself would not start.
        failure = failure_of(project, error, ())
        return Parsed(failures=[replace(failure, trace=(Place(path, 1), *failure.trace))], errors=[error])
    with policies.registered(local_settings):
        return _load(project, path)


def _load(project: Project, path: str) -> Parsed:
    result = Parsed()
    file = project.root / path
    try:
        modules = list(_members(file)) if file.suffix.lower() == ".zip" else [_plain(file)]
    except (OSError, zipfile.BadZipFile) as error:
        return Parsed(failures=[failure_of(project, error, (Place(path, 1),))])
    for name, run in modules:
        try:
            with definitions.autoregistered_dags(name) as registered:
                module = run()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            result.failures.append(failure_of(project, error, (Place(path, 1),)))
            result.errors.append(error)
            continue
        found = [*(value for value in vars(module).values() if isinstance(value, definitions.DAG)), *registered]
        for dag in sorted({id(dag): dag for dag in found}.values(), key=lambda dag: dag.dag_id):
            definitions.set_location(dag, Path(module.__file__ or file), project.deployment_of(path))
            _validate(path, dag, result)
    return result


def failure_of(project: Project, error: BaseException, fallback: Trace) -> Failure:
    trace = project_trace(project, error.__traceback__)
    kind: Literal["syntax", "import", "exit", "exception"] = "exception"
    message, subject = str(error), None
    if isinstance(error, SyntaxError) and (path := project_paths(project)[error.filename or "<unknown>"]):
        kind, message, trace = "syntax", error.msg, (*trace, Place(path, error.lineno or 1))
    elif isinstance(error, ImportError):
        kind, subject = "import", error.name if isinstance(error, ModuleNotFoundError) else None
    elif isinstance(error, SystemExit):
        kind = "exit"
    elif error.__cause__ and str(error.__cause__) not in message:
        message = f"{message} ({error.__cause__})"
    return Failure(kind, type(error).__name__, message, trace or fallback, subject)


def _validate(path: str, dag: Any, result: Parsed) -> None:
    try:
        definitions.validate(dag)
        kept = policies.apply(dag)
    except Exception as error:
        name, trace = type(error).__name__, (Place(path, 1),)
        if isinstance(error, policies.Refused):
            name, result.refused_tasks[dag.dag_id] = error.name, error.task
        result.rejected.append(dag)
        result.failures.append(Failure("invalid", name, str(error), trace, dag_id=dag.dag_id))
    else:
        (result.dags if kept else result.left_out).append(dag)


def _plain(file: Path) -> tuple[str, Callable[[], ModuleType]]:
    digest = hashlib.sha1(str(file).encode(), usedforsecurity=False).hexdigest()
    name = f"unusual_prefix_{digest}_{re.sub(r'[.-]', '_', file.stem)}"  # Airflow's own name for it.

    def run() -> ModuleType:
        loader = SourceFileLoader(name, str(file))
        spec = importlib.util.spec_from_loader(name, loader)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module

    return name, run


def _members(file: Path) -> Iterator[tuple[str, Callable[[], ModuleType]]]:
    """The modules at the top of an archive that safe mode lets through."""
    with zipfile.ZipFile(file) as archive:
        sources = {name: archive.read(name).lower() for name in archive.namelist() if re.fullmatch(r"[^/]+\.py", name)}
    sys.path.insert(0, str(file))
    for member, source in sources.items():
        if b"airflow" in source and (b"dag" in source or b"asset" in source):
            name = member.removesuffix(".py")
            yield name, functools.partial(importlib.import_module, name)


@contextlib.contextmanager
def parse_environment(project: Project, deployment: Deployment, env: dict[str, str] | None = None) -> Iterator[None]:
    """Set the import paths, environment and working folder of a parse, and undo all three afterwards."""

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        return _compile(loader) if is_project_file(project, loader.path) else _get_code(loader, name)

    # Airflow appends its folders, so a DAG file named `email.py` hides nothing.
    paths = [*sys.path, *(str(path) for path in deployment.import_paths)]
    patches = [(sys, "path", paths), (SourceFileLoader, "get_code", get_code), *definitions.folder_patches(deployment)]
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
        _compiled[loader.path] = (
            source,
            compile(with_set_order(source, loader.path), loader.path, "exec", dont_inherit=True),
        )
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
    """Forget the project's modules afterwards: Airflow parses each file in a new process."""
    before = sys.modules.copy()
    _last_before_parse.append(next(reversed(before)))
    try:
        yield
    finally:
        _last_before_parse.pop()
        added = sys.modules.keys() - before.keys()
        for name in [name for name in added if is_project_module(project, sys.modules[name])]:
            del sys.modules[name]


def project_modules(project: Project) -> list[ModuleType]:
    """Return those that the current parse and its tasks have imported."""
    newest = takewhile(lambda entry: entry[0] != _last_before_parse[-1], reversed(sys.modules.copy().items()))
    return [module for _, module in newest if is_project_module(project, module)]


def is_project_module(project: Project, module: Any) -> bool:
    attributes = getattr(module, "__dict__", {})  # A lazy module would load on any other access.
    if file := attributes.get("__file__"):
        return is_project_file(project, str(file))
    folders = getattr(attributes.get("__path__"), "_path", ())
    return bool(folders) and all(is_project_file(project, folder) for folder in folders)
