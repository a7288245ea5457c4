"""Reports DAGs that wait for each other for ever."""

from collections import defaultdict, deque
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from dagqa.checks.cycles import Link, loop_fault
from dagqa.checks.shared.places import at_argument
from dagqa.checks.shared.schedules import is_timed
from dagqa.checks.shared.sensors import looks_back
from dagqa.checks.shared.tasks import dags_by_deployment, is_a, value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.findings import Fault
from dagqa.graphs import cyclic_components, successors
from dagqa.rules import rule
from dagqa.templates import split

Node = tuple[str, str]
_SAME_DATE = [[(name,)] for name in ("logical_date", "execution_date", "ts")]
_UNFINISHED = {"running", "queued", "scheduled", "deferred", "up_for_reschedule", None}
_MOST_STATES = 100_000


class Wait(NamedTuple):
    task: TaskFacts
    argument: str
    back: timedelta
    """How much earlier the awaited run's logical date is."""


@rule("cycles")
def sensor_deadlock(facts: Facts) -> Iterator[Fault]:
    """DAGs wait for each other's run of the same date.

    Each sensor waits for a task that cannot start until the other sensor is done, so both wait until they time out.
    Waiting for an earlier run, or for a task that does not depend on the other sensor, is no loop. Waiting for a DAG
    that only a later task triggers is one.

    Bad:
    ```python
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DAG

    with DAG("ledger"):
        ExternalTaskSensor(task_id="wait", external_dag_id="revenue")

    with DAG("revenue"):
        ExternalTaskSensor(task_id="wait", external_dag_id="ledger")
    ```

    Good:
    ```python
    from datetime import timedelta

    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DAG

    with DAG("ledger"):
        ExternalTaskSensor(task_id="wait", external_dag_id="revenue")

    with DAG("revenue"):
        ExternalTaskSensor(task_id="wait", external_dag_id="ledger", execution_delta=timedelta(days=1))
    ```
    """
    for dags in dags_by_deployment(facts):
        waits = dict(_waits(dags))
        if not waits:
            continue
        edges = ((dag.dag_id, edge) for dag in dags for edge in dag.edges if edge.certain)
        needs = [*waits, *(((dag_id, edge.downstream), (dag_id, edge.upstream)) for dag_id, edge in edges)]
        needs += _needs_trigger(facts, dags)
        graph = successors(needs)
        for component in cyclic_components(needs):
            starts = sorted({start for start, end in waits if start in component and end in component})
            if loop := next(filter(None, (_same_date_loop(graph, waits, component, start) for start in starts)), None):
                links = [_link(facts, start, end, waits[start, end]) for start, end in loop]
                fix = (
                    "wait for an earlier run with `execution_delta`, or for a task that does not depend on the sensor."
                )
                yield loop_fault(
                    links, "These runs wait for each other", fix, loop[0][0][0], dags=[up[0] for up, _ in loop]
                )


def _needs_trigger(facts: Facts, dags: list[DagFacts]) -> Iterator[tuple[Node, Node]]:
    """Yield the dependencies of each DAG that only one task starts: it cannot run before that task does."""
    triggers: defaultdict[str, list[tuple[DagFacts, TaskFacts]]] = defaultdict(list)
    for dag in dags:
        for task in (task for task in dag.tasks if is_a(task, "TriggerDagRunOperator")):
            triggers[str(value_of(task.arguments, "trigger_dag_id"))].append((dag, task))
    for dag in dags:
        if len(triggers[dag.dag_id]) == 1 and is_timed(facts, dag) is False and not dag.assets:
            [(owner, trigger)] = triggers[dag.dag_id]
            if not _wait(trigger):
                yield from (((dag.dag_id, task.task_id), (owner.dag_id, trigger.task_id)) for task in dag.tasks)


def _link(facts: Facts, start: Node, end: Node, wait: Wait) -> Link:
    words = f"{' › '.join(start)} waits for {' › '.join(end)}"
    return Link(start[0], words, at_argument(facts, wait.task, wait.argument))


def _waits(dags: list[DagFacts]) -> Iterator[tuple[tuple[Node, Node], Wait]]:
    by_id = {dag.dag_id: dag for dag in dags}
    for dag in dags:
        for task in dag.tasks:
            if wait := _wait(task):
                name = value_of(task.arguments, wait.argument)
                other = by_id.get(name) if isinstance(name, str) else None
                for awaited in _awaited(task, other) if other else ():
                    yield ((dag.dag_id, task.task_id), (name, awaited)), wait


def _wait(task: TaskFacts) -> Wait | None:
    given = task.arguments
    if is_a(task, "TriggerDagRunOperator") and value_of(given, "wait_for_completion"):
        date = value_of(given, "logical_date") or value_of(given, "execution_date")
        same_date = [part.words for part in split(str(date))] in _SAME_DATE
        return Wait(task, "trigger_dag_id", timedelta(0)) if same_date else None
    if not is_a(task, "ExternalTaskSensor") or "**" in given:
        return None
    deciding = (name for name in given if name.startswith(("external_", "allowed_states")))
    if not all(given[name].known for name in deciding) or _UNFINISHED & {*(value_of(given, "allowed_states") or ())}:
        return None
    offsets = looks_back(task)
    return Wait(task, "external_dag_id", min(offsets, key=abs)) if offsets else None


def _awaited(task: TaskFacts, other: DagFacts) -> list[str]:
    one, several, group = (value_of(task.arguments, f"external_task_{name}") for name in ("id", "ids", "group_id"))
    if one or several:
        return [str(name) for name in several or [one]]
    return [each.task_id for each in other.tasks if not group or group in each.groups]


def _same_date_loop(
    graph: dict[Node, list[Node]], waits: dict[tuple[Node, Node], Wait], within: set[Node], start: Node
) -> list[tuple[Node, Node]]:
    """Return the waits that lead from a sensor back to itself in the same run: their deltas add up to nothing."""
    origin = start, timedelta(0)
    deltas = [wait.back for (sensor, _), wait in waits.items() if sensor in within]
    # No loop strays further than the deltas of the other sign can bring it back.
    total, size = sum(deltas, timedelta(0)), sum(map(abs, deltas), timedelta(0))
    farthest = (size - abs(total)) / 2
    came_from: dict[tuple[Node, timedelta], tuple[Node, timedelta]] = {}
    waiting = deque([origin])
    while waiting and origin not in came_from and len(came_from) < _MOST_STATES:
        node, back = state = waiting.popleft()
        for needed in graph[node]:
            following = needed, back + (waits[node, needed].back if (node, needed) in waits else timedelta(0))
            if needed in within and abs(following[1]) <= farthest and following not in came_from:
                came_from[following] = state
                waiting.append(following)
    steps, state = [], origin
    while state in came_from:
        steps.append((came_from[state][0], state[0]))
        if (state := came_from[state]) == origin:
            break
    return [step for step in reversed(steps) if step in waits]
