"""Reports ids that are used twice."""

from collections import defaultdict
from collections.abc import Iterator

from dagqa.checks.shared.failures import failures_of
from dagqa.checks.shared.places import at_argument
from dagqa.checks.shared.tasks import dags_by_deployment
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.findings import Fault, Place
from dagqa.rules import rule

_DISTINCT = "give each task its own id; in a loop, build it from all that tells the passes apart."


@rule("load")
def duplicate_dag_id(facts: Facts) -> Iterator[Fault]:
    """Two DAGs have the same id.

    Airflow keeps whichever it parsed last, so the DAG flips between the two. Importing one DAG file from another
    defines its DAGs a second time.

    Bad:
    ```python
    from airflow.sdk import DAG

    north = DAG("orders")
    south = DAG("orders")
    ```

    Good:
    ```python
    from airflow.sdk import DAG

    north = DAG("orders_north")
    south = DAG("orders_south")
    ```
    """
    for file in facts.files.values():
        kept = {dag.dag_id: dag for dag in file.dags}
        for lost in file.unregistered:
            if (dag := kept.get(lost.dag_id)) and _content(dag) != _content(lost):
                message = f"This file makes different DAGs with the id {dag.dag_id}, and Airflow keeps only one."
                related = (_own_line(facts, lost),)
                yield Fault(_own_line(facts, dag), message, "give each its own id.", related, dag_id=dag.dag_id)
    for dags in dags_by_deployment(facts):
        by_id: defaultdict[str, list[DagFacts]] = defaultdict(list)
        for dag in dags:
            by_id[dag.dag_id].append(dag)
        for dag_id, same in by_id.items():
            made_alike = len({(dag.path, dag.trace[-1]) for dag in same}) == 1  # Airflow takes those for one.
            if made_alike and all(
                _content(dag) == _content(same[0]) and dag.arguments == same[0].arguments for dag in same
            ):
                continue
            first, *others = (_own_line(facts, dag) for dag in same)
            imported = len({dag.trace[-1] for dag in same}) == 1 and len({dag.path for dag in same}) > 1
            imported &= any(dag.trace[-1].path == dag.path for dag in same)
            fix = "move what the files share into a module that makes no DAG." if imported else "give each its own id."
            message = f"{len(same)} DAGs have the id {dag_id}, and Airflow keeps only one of them."
            yield Fault(first, message, fix, tuple(others), dag_id=dag_id)


@rule("load")
def duplicate_task_id(facts: Facts) -> Iterator[Fault]:
    """Two tasks or groups of one DAG have the same id.

    Airflow refuses the whole file. The same id in two task groups is fine, and so is calling one `@task` twice.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("counts"):
        for city, hall in [("lyon", "a"), ("lyon", "b")]:
            EmptyOperator(task_id=f"count_{city}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("counts"):
        for city, hall in [("lyon", "a"), ("lyon", "b")]:
            EmptyOperator(task_id=f"count_{city}_{hall}")
    ```
    """
    explained = set()
    for dag in facts.dags:
        first: dict[str, TaskFacts] = {}
        for task in dag.tasks:
            if (earlier := first.setdefault(task.task_id, task)) is not task:
                explained.add(dag.path)
                message = f"The task id {task.task_id} is used twice in one DAG."
                at = at_argument(facts, task, "task_id")
                related = () if earlier.trace == task.trace else earlier.trace[-1:]
                yield Fault(at, message, _DISTINCT, related, dag_id=dag.dag_id, task_id=task.task_id)
    for failure in failures_of(facts, "duplicate-task"):
        if failure.trace[0].path not in explained:
            yield Fault(failure.trace, f"{failure.message.rstrip('.')}.", _DISTINCT)


def _content(dag: DagFacts) -> dict[str, dict[str, object]]:
    return {task.task_id: {name: each.value for name, each in task.arguments.items()} for task in dag.tasks}


def _own_line(facts: Facts, dag: DagFacts) -> Place:
    """Return the DAG file's own line, which is the one to change when a factory makes the DAG."""
    trace = at_argument(facts, dag, "dag_id")
    return next((place for place in reversed(trace) if place.path == dag.path), trace[-1])
