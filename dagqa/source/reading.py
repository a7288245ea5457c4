"""Reads one DAG file."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from dagqa.facts.parsing import DagFacts, Effect, Failure, FileFacts, Reshaping
from dagqa.facts.source import SourceFacts
from dagqa.findings import Place
from dagqa.source.authoring.describing import describe
from dagqa.source.authoring.graph import Dag
from dagqa.source.authoring.workshop import Workshop
from dagqa.source.dependencies import dependencies, find_named
from dagqa.source.files import read_text
from dagqa.source.python import expressions, statements
from dagqa.source.python.machine import Exhausted, Machine
from dagqa.source.python.modules import Importer, Module
from dagqa.source.python.objects import Instance
from dagqa.source.python.values import parts
from dagqa.source.ruff import is_newer_python
from dagqa.source.shelf import Location, Shelf
from dagqa.source.tasks.running import TaskReader
from dagqa.source.uncalled import uncalled

__all__ = ["expressions", "read_module", "statements"]  # Importing the two registers their handlers.

# Each takes a noticeable part of a second to import, and Airflow does not import it itself.
_HEAVY = {
    *("pandas", "polars", "geopandas", "dask", "scipy", "sklearn", "statsmodels", "matplotlib", "seaborn"),
    *("torch", "tensorflow", "keras", "jax", "transformers", "sentence_transformers", "spacy", "nltk", "prophet"),
    *("xgboost", "lightgbm", "catboost", "mlflow", "pyspark", "awswrangler", "great_expectations", "cv2"),
}
_SCRIPTS = (".sql", ".sh", ".bash", ".hql")


def read_module(shelf: Shelf, file: str, facts: FileFacts, source: SourceFacts, search: list[str]) -> None:
    """Add what the module in `file` does to the facts."""
    importer, workshop, given_search = Importer(shelf, search), Workshop(), list(search)
    machine = Machine(importer, workshop)
    module = Module("unusual_prefix", Location(file), shelf.relative(file))
    try:
        importer.execute(machine, module)
    except (Exhausted, RecursionError):
        source.stopped = Place(module.path, machine.first_frame.line if machine.first_frame else 1)
    dags = _found_dags(workshop, module)
    for dag in dags:
        dag.facts.complete &= module.finished
    described = [describe(dag, facts.path) for dag in dags]
    facts.dags += described
    facts.effects += [*machine.effects, *(_heavy_imports(machine) if module.finished else ())]
    facts.failures += [_explained(shelf, failure) for failure in machine.failures[:1]]
    source.uncalled += uncalled(workshop, module, shelf.source(file).tree) if module.finished else ()
    facts.reshaping, facts.chance = facts.reshaping or machine.reshaping, machine.chance
    walks_set = machine.set_walk and module.finished and "PYTHONHASHSEED" not in shelf.deployment.env
    if walks_set and _follows_set_order(Importer(shelf, given_search), module, described):
        facts.reshaping = Reshaping("set-order", machine.set_walk)

    reader = TaskReader(machine, module)
    source.tasks += [task for dag in dags for task in reader.read(dag)]
    folders = [os.path.dirname(file), str(shelf.deployment.dags), *_template_folders(dags)]
    texts = {text for dag in dags for task in dag.tasks for text in _texts(task.given.kwargs)}
    for text in sorted(text for text in texts if text.endswith(_SCRIPTS)):
        if script := find_named(shelf, text, folders):
            source.scripts[text] = (shelf.relative(script), shelf.once(read_text, script))
    needed = map(shelf.relative, dependencies(importer, file, texts, folders))
    source.depends_on = tuple(sorted({*source.depends_on, *needed}))


def _follows_set_order(importer: Importer, first: Module, dags: list[DagFacts]) -> bool:
    """Each process orders a set of texts differently. Read the file again, walking them backwards."""
    machine, module = Machine(importer, Workshop()), Module(first.name, first.location, first.path)
    machine.sets_backwards = True
    try:
        importer.execute(machine, module)
    except (Exhausted, RecursionError):
        return False
    again = {dag.facts.dag_id: describe(dag, module.path) for dag in _found_dags(machine.workshop, module)}
    sure = (dag for dag in dags if dag.id_known and dag.complete and dag.dag_id in again)
    return any(_content(dag) != _content(again[dag.dag_id]) for dag in sure)


def _content(dag: DagFacts) -> object:
    tasks = {
        task.task_id: {name: each.value for name, each in task.arguments.items() if each.known} for task in dag.tasks
    }
    return tasks, {(edge.upstream, edge.downstream) for edge in dag.edges}


def _explained(shelf: Shelf, failure: Failure) -> Failure:
    path = failure.trace[-1].path
    if failure.kind == "syntax" and ".zip/" not in path and is_newer_python(Path(shelf.root), path):
        here = f"Python 3.{sys.version_info.minor}"
        return replace(failure, message=f"{failure.message} (dagqa runs on {here}, and this needs a later one)")
    return failure


def _found_dags(workshop: Workshop, module: Module) -> list[Dag]:
    """Airflow takes the DAGs that were used in a `with` block, and those that the module's names hold."""
    held = {id(value.proxy if isinstance(value, Instance) else value) for value in module.scope.names.values()}
    return [dag for dag in workshop.dags if not dag.nested and (dag.registered or id(dag) in held or dag.region)]


def _heavy_imports(machine: Machine) -> Iterator[Effect]:
    used = {name.partition(".")[0] for name in machine.used}
    for name, trace in machine.importer.foreign.items():
        if name in _HEAVY and name not in used:
            yield Effect("heavy-import", name, trace)


def _texts(value: object) -> Iterator[str]:
    return (str(part) for part in parts(value) if isinstance(part, str | PurePosixPath) and "." in str(part)[-7:])


def _template_folders(dags: list[Dag]) -> list[str]:
    given = [dag.given.kwargs.get("template_searchpath") for dag in dags]
    return list(dict.fromkeys(str(part) for part in parts(given) if isinstance(part, str | PurePosixPath)))
