"""Importing a DAG file as Airflow's DAG processor does."""

import functools
import hashlib
import importlib
import importlib.util
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from dagqa.facts.parsing import Failure
from dagqa.findings import Place, Trace
from dagqa.frames import project_paths, project_trace
from dagqa.project import Project
from dagqa.worker.host import definitions
from dagqa.worker.parsing.surroundings import surroundings


@dataclass
class Parsed:
    dags: list[Any] = field(default_factory=list)
    """Those that Airflow accepts."""
    failures: list[Failure] = field(default_factory=list)
    rejected: list[Any] = field(default_factory=list)
    """Those that were built, but are not valid."""
    errors: list[BaseException] = field(default_factory=list)
    """What importing raised."""


@contextmanager
def parsed(project: Project, path: str) -> Iterator[Parsed]:
    """The file's DAGs, ready to run. Its modules, import paths and environment last as long as the block."""
    with surroundings(project, project.deployment_of(path)):
        result = load(project, path)
        for dag in result.dags:
            dag.resolve_template_files()
        yield result


def load(project: Project, path: str) -> Parsed:
    """Import and validate, within `surroundings`. Template files are left as names."""
    result = Parsed()
    file = project.root / path
    try:
        modules = list(_members(file)) if file.suffix.lower() == ".zip" else [_plain(file)]
    except (OSError, zipfile.BadZipFile) as error:
        return Parsed(failures=[failure_of(project, error, (Place(path, 1),))])
    for name, run in modules:
        try:
            with definitions.registering(name) as registered:
                module = run()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            result.failures.append(failure_of(project, error, (Place(path, 1),)))
            result.errors.append(error)
            continue
        found = [*(value for value in vars(module).values() if isinstance(value, definitions.DAG)), *registered]
        for dag in sorted({id(dag): dag for dag in found}.values(), key=lambda dag: dag.dag_id):
            definitions.place(dag, Path(module.__file__ or file), project.deployment_of(path))
            _validate(project, path, dag, result)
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


def _validate(project: Project, path: str, dag: Any, result: Parsed) -> None:
    try:
        definitions.validate(dag, project.deployment_of(path))
    except Exception as error:
        result.rejected.append(dag)
        result.failures.append(
            Failure("invalid", type(error).__name__, str(error), (Place(path, 1),), dag_id=dag.dag_id)
        )
    else:
        result.dags.append(dag)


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
