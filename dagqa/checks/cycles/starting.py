"""DAGs that start each other for ever."""

import re
from collections import defaultdict
from collections.abc import Iterator

from dagqa.checks.cycles.graph import loops, reachable, successors
from dagqa.checks.cycles.wording import Link, loop_fault
from dagqa.checks.reading import at_argument, dags_by_deployment, is_a, value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.findings import Fault
from dagqa.rules import rule

_DECIDING = ("Branch", "ShortCircuit", "LatestOnly", "Sensor", "SkipMixin", "HITL", "Approval")
_ALWAYS_RUN = (None, "all_success", "all_done", "none_failed", "none_failed_min_one_success", "always", "one_success")
_WITHOUT_OWN_CODE = ("BashOperator", "DummyOperator", "EmptyOperator", "TriggerDagRunOperator")
_OWN_ID = re.compile(r"\{\{\s*(dag|dag_run|task|ti)\.dag_id\s*\}\}")

Starts = dict[tuple[str, str], tuple[TaskFacts, str, str]]
"""For a DAG and one that it starts: the task, its argument, and what it does in words."""


@rule("cycles")
def trigger_loop(facts: Facts) -> Iterator[Fault]:
    """DAGs start each other in a loop, through triggers or Assets, and nothing can end it.

    Airflow loads them without complaint, and one run leads to endless runs. A loop that passes a branch, a short
    circuit, a sensor or a task that can skip itself is taken to be meant.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, Asset

    LEVELS, ORDERS = Asset("levels"), Asset("orders")

    with DAG("reorder", schedule=[LEVELS]):
        EmptyOperator(task_id="propose", outlets=[ORDERS])

    with DAG("project", schedule=[ORDERS]):
        EmptyOperator(task_id="project", outlets=[LEVELS])
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, Asset

    LEVELS, ORDERS = Asset("levels"), Asset("orders")

    with DAG("reorder", schedule=[LEVELS]):
        EmptyOperator(task_id="propose", outlets=[ORDERS])

    with DAG("project", schedule=[ORDERS]):
        EmptyOperator(task_id="project", outlets=[Asset("projected_levels")])
    ```
    """
    for dags in dags_by_deployment(facts):
        starters = {dag.dag_id: tasks for dag in dags if dag.complete and (tasks := _sure_starters(dag))}
        alive = [dag for dag in dags if dag.dag_id in starters]
        # A DAG that needs several Assets goes on only while all of them keep coming.
        while True:
            starts = _starts(alive, starters)
            started = {down for _, down in starts}
            if all(dag.dag_id in started for dag in alive):
                break
            alive = [dag for dag in alive if dag.dag_id in started]
        for loop in loops(starts):
            links = []
            for up, down in loop:
                task, argument, words = starts[up, down]
                links.append(Link(up, f"{up} › {task.task_id} {words} {down}", at_argument(facts, task, argument)))
            fix = "remove one of these links, or put a condition in front of it that ends the loop."
            yield loop_fault(links, "Each run starts the next, for ever", fix, loop[0][0])


def _sure_starters(dag: DagFacts) -> list[TaskFacts]:
    """The tasks that start other DAGs in every run that goes well."""
    starters = [task for task in dag.tasks if task.outlets or is_a(task, "TriggerDagRunOperator")]
    if not starters:
        return []
    graph = successors((edge.upstream, edge.downstream) for edge in dag.edges)
    deciding = (task for task in dag.tasks if any(word in name for name in _kinds(task) for word in _DECIDING))
    after_a_decision = [down for task in deciding for down in graph.get(task.task_id, ())]
    unsure = reachable(graph, [*after_a_decision, *(task.task_id for task in dag.tasks if _may_not_run(dag, task))])
    return [task for task in starters if task.task_id not in unsure]


def _kinds(task: TaskFacts) -> tuple[str, ...]:
    return (task.operator, *task.bases)


def _may_not_run(dag: DagFacts, task: TaskFacts) -> bool:
    given = dag.default_args | task.arguments
    rule_unknown = "trigger_rule" in given and not given["trigger_rule"].known
    skips = any(value_of(given, name) for name in ("skip_on_exit_code", "skip_when_already_exists", "soft_fail"))
    exits_99 = "exit 99" in str(value_of(given, "bash_command"))
    odd_rule = rule_unknown or value_of(given, "trigger_rule") not in _ALWAYS_RUN
    runs_unseen_code = not task.observed and task.operator not in _WITHOUT_OWN_CODE
    return task.may_skip or runs_unseen_code or task.mapped or skips or exits_99 or odd_rule


def _starts(dags: list[DagFacts], starters: dict[str, list[TaskFacts]]) -> Starts:
    starts: Starts = {}
    producers: defaultdict[str, list[tuple[str, TaskFacts]]] = defaultdict(list)
    for dag in dags:
        for task in starters[dag.dag_id]:
            for asset in task.outlets:
                producers[asset].append((dag.dag_id, task))
            if isinstance(target := value_of(task.arguments, "trigger_dag_id"), str):
                target = _OWN_ID.sub(dag.dag_id, target)
                starts.setdefault((dag.dag_id, target), (task, "trigger_dag_id", "triggers"))
    for dag in dags:
        for asset in (asset for needed in dag.assets if all(each in producers for each in needed) for asset in needed):
            for producer, task in producers[asset]:
                starts.setdefault((producer, dag.dag_id), (task, "outlets", f"updates {asset}, which starts"))
    return starts
