"""Finds the DAGs whose runs leave another DAG its input."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta

from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.graphs import reachable, successors
from dagqa.project import Project
from dagqa.worker.job import Link


class Links:
    """How the DAGs of each deployment start and wait for each other, as far as their arguments tell."""

    def __init__(self, project: Project, dags: Iterable[DagFacts]) -> None:
        self._project = project
        self._dags = {self._key(dag, dag.dag_id): dag for dag in dags}
        self._triggers: dict[tuple[int, str], list[tuple[DagFacts, TaskFacts]]] = defaultdict(list)
        self._producers: dict[tuple[int, str], list[DagFacts]] = defaultdict(list)
        for dag in self._dags.values():
            for task in dag.tasks:
                for target in _named(task, "TriggerDagRunOperator", "trigger_dag_id"):
                    self._triggers[self._key(dag, target)].append((dag, task))
                for asset in task.outlets:
                    self._producers[self._key(dag, asset)].append(dag)

    def leading_to(self, dag: DagFacts) -> tuple[Link, ...]:
        """Return the links into a DAG, and those into the DAGs at their other ends."""
        links: list[Link] = []
        waiting, seen = [dag], {dag.dag_id}
        while waiting:
            for link in dict.fromkeys(self._into(waiting.pop())):
                links.append(link)
                if link.dag_id not in seen:
                    seen.add(link.dag_id)
                    waiting.append(self._dags[self._key(dag, link.dag_id)])
        return tuple(link for link in links if link.dag_id != link.downstream)

    def _into(self, dag: DagFacts) -> Iterator[Link]:
        for owner, task in self._triggers.get(self._key(dag, dag.dag_id), ()):
            yield Link(dag.dag_id, "trigger", owner.path, owner.dag_id, task.task_id)
            before = upstream_of(owner, [task.task_id])
            for earlier in (other for other in owner.tasks if other.task_id in before):
                for other in self._known(dag, _named(earlier, "TriggerDagRunOperator", "trigger_dag_id")):
                    yield Link(dag.dag_id, "started-before", other.path, other.dag_id, earlier.task_id)
        producers = [[self._producers.get(self._key(dag, asset), [])[:1] for asset in needed] for needed in dag.assets]
        for found in next((each for each in producers if all(each)), max(producers, key=len, default=[])):
            yield from (Link(dag.dag_id, "asset", owner.path, owner.dag_id) for owner in found)
        for task in dag.tasks:
            for other in self._known(dag, _named(task, "ExternalTaskSensor", "external_dag_id")):
                yield Link(dag.dag_id, "sensor", other.path, other.dag_id, task.task_id)

    def _known(self, beside: DagFacts, dag_ids: list[str]) -> Iterator[DagFacts]:
        return filter(None, (self._dags.get(self._key(beside, dag_id)) for dag_id in dag_ids))

    def _key(self, dag: DagFacts, name: str) -> tuple[int, str]:
        return id(self._project.deployment_of(dag.path)), name


def may_be_fed(dag: DagFacts, *, by_schedule: bool) -> bool:
    """False for a scheduled run of a DAG that runs by the clock and has no sensor on another. No link matters to it."""
    schedule = dag.arguments.get("schedule")
    waits = any("ExternalTaskSensor" in (task.operator, *task.bases) for task in dag.tasks)
    return waits or not (by_schedule and schedule and isinstance(schedule.value, str | timedelta))


def _named(task: TaskFacts, operator: str, argument: str) -> list[str]:
    """A mapped task may name several."""
    if operator not in (task.operator, *task.bases) or argument not in task.arguments:
        return []
    value = task.arguments[argument].value
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


def upstream_of(dag: DagFacts, task_ids: Iterable[str]) -> set[str]:
    """Return the tasks that any of these waits for, however indirectly."""
    parents = successors((edge.downstream, edge.upstream) for edge in dag.edges)
    return reachable(parents, (parent for task_id in task_ids for parent in parents.get(task_id, ())))
