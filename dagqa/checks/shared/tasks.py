"""Walks a project's DAGs and tasks, with their order, their arguments and their source."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from dagqa.checks.shared.places import at_argument, at_default, extended
from dagqa.facts import Facts
from dagqa.facts.parsing import Argument, DagFacts, TaskFacts
from dagqa.facts.source import ELLIPSIS, TaskSource, may_be
from dagqa.findings import Place, Trace
from dagqa.graphs import reachable, successors


class TaskOrder:
    """Which tasks of a DAG run before which."""

    def __init__(self, dag: DagFacts) -> None:
        self._next = successors((edge.upstream, edge.downstream) for edge in dag.edges)
        self._previous = successors((edge.downstream, edge.upstream) for edge in dag.edges)

    def is_before(self, first: str, second: str) -> bool:
        return first in self._previous.get(second, ()) or first in self.before(second)

    def after(self, task_id: str) -> set[str]:
        return reachable(self._next, [task_id]) - {task_id}

    def before(self, task_id: str) -> set[str]:
        return reachable(self._previous, [task_id]) - {task_id}


def dags_with_sources(facts: Facts) -> Iterator[tuple[DagFacts, dict[str, TaskSource]]]:
    """Yield each DAG with its tasks' sources by id. An id that only a real parse knew is matched by its line."""
    for path, file in facts.files.items():
        sources = [task for task in facts.source[path].tasks if task.task_id] if path in facts.source else []
        by_id = {(source.dag_id, source.task_id): source for source in sources}
        by_line = {source.place: source for source in sources if ELLIPSIS in f"{source.dag_id}{source.task_id}"}
        for dag in file.dags:
            pairs = ((task, by_id.get((dag.dag_id, task.task_id)) or by_line.get(task.trace[-1])) for task in dag.tasks)
            yield dag, {task.task_id: source for task, source in pairs if source}


def may_have_task(facts: Facts, dag: DagFacts, name: str) -> bool:
    """Tell whether a task or a group that this parse did not make may exist where the DAG is deployed.

    The source has it under a test that this parse did not pass, or its id may come from a Variable that dagqa lacked.
    """
    made = {each for task in dag.tasks for each in (task.task_id, *task.groups)}
    sources = facts.source[dag.path].tasks if dag.path in facts.source else []
    written = {each.task_id for each in sources if each.task_id and may_be(each.dag_id, dag.dag_id)} - made
    ids = {each for task_id in written for each in accumulate(task_id.partition("#")[0].split("."), "{}.{}".format)}
    guessed = facts.files[dag.path].missing_variables and any(may_be(each, name) for each in ids)
    return name not in made and (name in ids or bool(guessed))


def task_sources(facts: Facts) -> Iterator[tuple[str, TaskSource]]:
    """Return every task and callback whose code was read, with its DAG file."""
    return ((path, task) for path, source in facts.source.items() for task in source.tasks)


def dags_by_deployment(facts: Facts) -> Iterable[list[DagFacts]]:
    """Return the DAGs that Airflow would hold together, and that can therefore refer to each other."""
    groups: defaultdict[int, list[DagFacts]] = defaultdict(list)
    for dag in facts.dags:
        if dag.id_known and dag.path in facts.project.files:
            groups[id(facts.project.files[dag.path])].append(dag)
    return groups.values()


def tasks_of(facts: Facts) -> Iterator[tuple[DagFacts, TaskFacts]]:
    return ((dag, task) for dag in facts.dags for task in dag.tasks)


def value_of(arguments: dict[str, Argument], name: str) -> Any:
    """Return an argument's value, or None when it is absent or not known."""
    return arguments[name].value if name in arguments and arguments[name].known else None


def is_a(task: TaskFacts, *classes: str) -> bool:
    return task.operator in classes or not set(classes).isdisjoint(task.bases)


class Varying(NamedTuple):
    """An argument that gets another value at each parse."""

    name: str
    argument: Argument
    passed_at: Trace
    task_id: str | None

    @property
    def caused_at(self) -> Trace:
        return extended(self.passed_at, self.argument.origin) if self.argument.origin else self.passed_at


def varying_arguments(facts: Facts, dag: DagFacts, wanted: Callable[[str], bool]) -> list[Varying]:
    """List the arguments of the DAG, its `default_args` and its tasks that vary: the first for each causing line."""

    def among(arguments: dict[str, Argument]) -> Iterator[tuple[str, Argument]]:
        return ((name, each) for name, each in arguments.items() if each.varies and wanted(name))

    found = [Varying(name, each, at_argument(facts, dag, name), None) for name, each in among(dag.arguments)]
    found += [Varying(name, each, at_default(facts, dag, name), None) for name, each in among(dag.default_args)]
    for task in dag.tasks:
        found += [
            Varying(name, each, at_argument(facts, task, name), task.task_id) for name, each in among(task.arguments)
        ]
    first: dict[Place, Varying] = {}
    for varying in found:
        first.setdefault(varying.caused_at[-1], varying)
    return list(first.values())


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
