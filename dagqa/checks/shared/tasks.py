"""Ways through a project's DAGs and tasks, and the source that belongs to each task."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from dagqa.checks.shared.graphs import reachable, successors
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.facts.source import GAP, TaskSource


class Order:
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
    """Each DAG, and the source of its tasks by their ids. An id that only a real parse knew is matched by its line."""
    for path, file in facts.files.items():
        sources = [task for task in facts.source[path].tasks if task.task_id] if path in facts.source else []
        by_id = {(source.dag_id, source.task_id): source for source in sources}
        by_line = {source.place: source for source in sources if GAP in f"{source.dag_id}{source.task_id}"}
        for dag in file.dags:
            pairs = ((task, by_id.get((dag.dag_id, task.task_id)) or by_line.get(task.trace[-1])) for task in dag.tasks)
            yield dag, {task.task_id: source for task, source in pairs if source}


def task_sources(facts: Facts) -> Iterator[tuple[str, TaskSource]]:
    """Every task and callback whose code was read, with its DAG file."""
    return ((path, task) for path, source in facts.source.items() for task in source.tasks)


def dags_by_deployment(facts: Facts) -> Iterable[list[DagFacts]]:
    """The DAGs that Airflow would hold together, and that can therefore refer to each other."""
    groups: defaultdict[int, list[DagFacts]] = defaultdict(list)
    for dag in facts.dags:
        if dag.id_known and dag.path in facts.project.files:
            groups[id(facts.project.files[dag.path])].append(dag)
    return groups.values()


def tasks_of(facts: Facts) -> Iterator[tuple[DagFacts, TaskFacts]]:
    return ((dag, task) for dag in facts.dags for task in dag.tasks)
