"""Reports loops inside one DAG."""

from collections.abc import Iterator

from dagqa.checks.cycles import Link, loop_fault
from dagqa.checks.shared.airflow import traits
from dagqa.checks.shared.failures import error_line, failures_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, Edge
from dagqa.findings import Fault, Severity
from dagqa.graphs import cyclic_components, loops
from dagqa.rules import rule


@rule("cycles")
def task_cycle(facts: Facts) -> Iterator[Fault]:
    """Tasks depend on each other in a loop.

    Airflow refuses the DAG, and names one task only. dagqa gives the whole loop and the line of each edge. Passing one
    task's result to another makes an edge too.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("returns"):
        receive, inspect, refund = (EmptyOperator(task_id=name) for name in ("receive", "inspect", "refund"))
        receive >> inspect >> refund
        receive << refund
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("returns"):
        receive, inspect, refund = (EmptyOperator(task_id=name) for name in ("receive", "inspect", "refund"))
        receive >> inspect >> refund
    ```
    """
    for failure in failures_of(facts, "cycle"):
        message = f"The DAG cannot be built, since its dependencies form a loop: {error_line(failure)}."
        yield Fault(failure.trace, message, "remove one dependency of the loop.", dag_id=failure.dag_id)
    for dag in facts.dags:
        edges = _certain_edges(dag)
        for loop in loops(edges):
            links = [Link(up, f"{up} → {down}", edges[up, down].trace) for up, down in loop]
            fix = "remove one of these edges. If a step must happen twice, make it two tasks."
            yield loop_fault(links, "These tasks form a loop", fix, dag.dag_id, [up for up, _ in loop])


@rule("cycles", "warning")
def task_group_cycle(facts: Facts) -> Iterator[Fault]:
    """Task groups depend on each other in a loop, although their tasks do not.

    The groups cannot be put in order. Airflow 3.4 warns of it, and says that 3.5 will refuse the DAG; from 3.4 on, a
    task that stands outside a group and between two of its tasks counts too.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, TaskGroup

    with DAG("profiles"):
        with TaskGroup("web"):
            web_ids, web_merge = EmptyOperator(task_id="ids"), EmptyOperator(task_id="merge")
        with TaskGroup("shop"):
            shop_ids, shop_merge = EmptyOperator(task_id="ids"), EmptyOperator(task_id="merge")
        web_ids >> shop_merge
        shop_ids >> web_merge
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, TaskGroup

    with DAG("profiles"):
        with TaskGroup("ids"):
            web_ids, shop_ids = EmptyOperator(task_id="web"), EmptyOperator(task_id="shop")
        with TaskGroup("merge"):
            web_merge, shop_merge = EmptyOperator(task_id="web"), EmptyOperator(task_id="shop")
        web_ids >> shop_merge
        shop_ids >> web_merge
    ```
    """
    for dag in facts.dags:
        groups = {group for task in dag.tasks for group in task.groups}
        airflow = traits(facts, dag.path)
        edges = _between_siblings(dag) if groups else {}
        found = list(loops(edges))
        # A loop of tasks is the graver fault, and has its own rule.
        for loop in found if found and not any(cyclic_components(_certain_edges(dag))) else ():
            if airflow.warns_of_group_loops or sum(up in groups for up, _ in loop) > 1:
                real = [(up, edges[up, down]) for up, down in loop]
                links = [Link(up, f"{edge.upstream} → {edge.downstream}", edge.trace) for up, edge in real]
                tasks = [task for _, edge in real for task in (edge.upstream, edge.downstream)]
                fix = "regroup the tasks so that the edges between groups all run one way."
                severity: Severity = "error" if airflow.refuses_group_loops else "warning"
                yield loop_fault(links, "These groups form a loop", fix, dag.dag_id, tasks, severity)


def _certain_edges(dag: DagFacts) -> dict[tuple[str, str], Edge]:
    edges: dict[tuple[str, str], Edge] = {}
    for edge in dag.edges:
        if edge.certain:
            edges.setdefault((edge.upstream, edge.downstream), edge)
    return edges


def _between_siblings(dag: DagFacts) -> dict[tuple[str, str], Edge]:
    """Lift each edge to the two children of the innermost group that holds both its ends."""
    paths = {task.task_id: (*task.groups, task.task_id) for task in dag.tasks}
    lifted: dict[tuple[str, str], Edge] = {}
    for (up, down), edge in _certain_edges(dag).items():
        pairs = zip(paths.get(up, ()), paths.get(down, ()), strict=False)
        if pair := next((pair for pair in pairs if pair[0] != pair[1]), None):
            lifted.setdefault(pair, edge)
    return lifted
