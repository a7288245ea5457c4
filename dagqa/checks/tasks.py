"""Which tasks of a DAG run before which, and the source that belongs to each."""

from collections.abc import Iterator

from dagqa.checks.cycles.graph import reachable, successors
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.facts.source import TaskSource


class Order:
    def __init__(self, dag: DagFacts) -> None:
        self._next = successors((edge.upstream, edge.downstream) for edge in dag.edges)
        self._previous = successors((edge.downstream, edge.upstream) for edge in dag.edges)

    def after(self, task_id: str) -> set[str]:
        return reachable(self._next, [task_id]) - {task_id}

    def before(self, task_id: str) -> set[str]:
        return reachable(self._previous, [task_id]) - {task_id}


def dags_with_sources(facts: Facts) -> Iterator[tuple[DagFacts, dict[str, TaskSource]]]:
    """Each DAG, and the source of its tasks by their ids. An id that only a real parse knew is matched by its line."""
    for path, file in facts.files.items():
        sources = [task for task in facts.source[path].tasks if task.task_id] if path in facts.source else []
        by_id = {(source.dag_id, source.task_id): source for source in sources}
        by_line = {source.place: source for source in sources if "…" in f"{source.dag_id}{source.task_id}"}
        for dag in file.dags:
            pairs = ((task, by_id.get((dag.dag_id, task.task_id)) or by_line.get(task.trace[-1])) for task in dag.tasks)
            yield dag, {task.task_id: source for task, source in pairs if source}
