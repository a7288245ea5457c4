"""Reads one DAG file."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from dagqa.facts.parsing import DagFacts, Effect, Failure, FileFacts, Reshaping
from dagqa.facts.source import SourceFacts
from dagqa.findings import Place
from dagqa.secrets import literal_secrets
from dagqa.source.authoring.describing import describe, uncalled_dags
from dagqa.source.authoring.graph import Dag
from dagqa.source.calls import AirflowMachine
from dagqa.source.codebase import Codebase, Location
from dagqa.source.dependencies import dependencies, find_named, has_extension
from dagqa.source.files import read_text
from dagqa.source.python.classes import unwrapped
from dagqa.source.python.machine import Machine, Module, OutOfSteps
from dagqa.source.python.modules import run_module
from dagqa.source.python.values import parts
from dagqa.source.ruff import is_newer_python
from dagqa.source.tasks.running import TaskReader

# Each takes a noticeable part of a second to import, and Airflow does not import it itself.
_HEAVY = {
    *("pandas", "polars", "geopandas", "dask", "scipy", "sklearn", "statsmodels", "matplotlib", "seaborn"),
    *("torch", "tensorflow", "keras", "jax", "transformers", "sentence_transformers", "spacy", "nltk", "prophet"),
    *("xgboost", "lightgbm", "catboost", "mlflow", "pyspark", "awswrangler", "great_expectations", "cv2"),
}
_SCRIPTS = (".sql", ".sh", ".bash", ".hql")


def read_module(codebase: Codebase, file: str, facts: FileFacts, source: SourceFacts, search: list[str]) -> None:
    """Add what the module in `file` does to the facts."""
    machine, module = _parse(codebase, file, search)
    if machine.gave_up_at:
        source.stopped = Place(module.path, machine.gave_up_at)
    notes, dags = machine.notes, _found_dags(machine, module)
    for dag in dags:
        dag.facts.complete &= module.finished
    described = [describe(dag, facts.path) for dag in dags]
    facts.dags += described
    facts.effects += notes.effects
    facts.failures += [_explained(codebase, failure) for failure in notes.failures[:1]]
    facts.reshaping, facts.chance = facts.reshaping or notes.reshaping, notes.chance
    if module.finished:
        facts.effects += _heavy_imports(machine)
        source.uncalled += uncalled_dags(notes.built, module, codebase.source(file).tree)
        if notes.set_walk and _follows_set_order(codebase, file, search, described):
            facts.reshaping = Reshaping("set-order", notes.set_walk)
    reader = TaskReader(machine, module)
    source.tasks += [task for dag in dags for task in reader.read(dag)]
    _add_needed_files(machine, file, dags, source)
    source.imports += machine.imports.listed.values()
    source.text_operations += notes.text_operations
    for path in (module.path, *(path for path in source.depends_on if path.endswith(".py"))):
        source.secrets += codebase.once(_secrets, codebase.root, path)


def _secrets(root: str, path: str) -> list[tuple[Place, str]]:
    return [(Place(path, line), name) for line, name in literal_secrets(read_text(os.path.join(root, path)))]


def _parse(codebase: Codebase, file: str, search: list[str], sets_backwards: bool = False) -> tuple[Machine, Module]:
    """Run the file as Airflow's parser would, which also gives it a name that no import can mean."""
    machine = AirflowMachine(codebase, search, sets_backwards)
    module = Module("unusual_prefix", Location(file), codebase.relative(file))
    try:
        run_module(machine, module)
    except (OutOfSteps, RecursionError):
        machine.gave_up_at = machine.frame.line
    return machine, module


def _add_needed_files(machine: Machine, file: str, dags: list[Dag], source: SourceFacts) -> None:
    codebase = machine.codebase
    folders = [os.path.dirname(file), str(codebase.deployment.dags), *_template_folders(dags)]
    texts = {text for dag in dags for task in dag.tasks for text in _texts(task.given.kwargs) if has_extension(text)}
    for text in sorted(text for text in texts if text.endswith(_SCRIPTS)):
        if script := find_named(codebase, text, folders):
            source.scripts[text] = (codebase.relative(script), codebase.once(read_text, script))
    needed = map(codebase.relative, dependencies(codebase, machine.imports, file, texts, folders))
    source.depends_on = tuple(sorted({*source.depends_on, *needed}))


def _follows_set_order(codebase: Codebase, file: str, search: list[str], dags: list[DagFacts]) -> bool:
    """Tell whether the DAGs depend on the order of a set, by reading the file again with sets walked backwards."""
    if "PYTHONHASHSEED" in codebase.deployment.env:
        return False
    machine, module = _parse(codebase, file, search, sets_backwards=True)
    again = {dag.facts.dag_id: describe(dag, module.path) for dag in _found_dags(machine, module)}
    sure = (dag for dag in dags if dag.id_known and dag.complete and dag.dag_id in again)
    return module.finished and any(_content(dag) != _content(again[dag.dag_id]) for dag in sure)


def _content(dag: DagFacts) -> object:
    tasks = {
        task.task_id: {name: each.value for name, each in task.arguments.items() if each.known} for task in dag.tasks
    }
    return tasks, {(edge.upstream, edge.downstream) for edge in dag.edges}


def _explained(codebase: Codebase, failure: Failure) -> Failure:
    path = failure.trace[-1].path
    if failure.kind == "syntax" and ".zip/" not in path and is_newer_python(Path(codebase.root), path):
        here = f"Python 3.{sys.version_info.minor}"
        return replace(failure, message=f"{failure.message} (dagqa runs on {here}, and this needs a later one)")
    return failure


def _found_dags(machine: Machine, module: Module) -> list[Dag]:
    """Return the DAGs that Airflow finds: those used in a `with` block, and those that the module's names hold."""
    held = {id(unwrapped(value)) for value in module.scope.names.values()}
    dags = (dag for dag in machine.notes.built if isinstance(dag, Dag))
    return [dag for dag in dags if not dag.nested and (dag.registered or id(dag) in held or dag.region)]


def _heavy_imports(machine: Machine) -> Iterator[Effect]:
    used = {name.partition(".")[0] for name in machine.notes.used_names}
    for name, trace in machine.imports.foreign.items():
        if name in _HEAVY and name not in used:
            yield Effect("heavy-import", name, trace)


def _texts(value: object) -> Iterator[str]:
    return (str(part) for part in parts(value) if isinstance(part, str | PurePosixPath))


def _template_folders(dags: list[Dag]) -> list[str]:
    given = [dag.given.kwargs.get("template_searchpath") for dag in dags]
    return list(dict.fromkeys(_texts(given)))
