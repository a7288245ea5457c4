"""Reports DAGs that start each other for ever."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from dagqa.checks.cycles import Link, loop_fault
from dagqa.checks.shared.places import at_argument
from dagqa.checks.shared.schedules import repeats
from dagqa.checks.shared.tasks import dags_by_deployment, is_a, value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.findings import Fault, Severity
from dagqa.graphs import loops, reachable, successors
from dagqa.rules import rule
from dagqa.templates import split

_DECIDING = ("Branch", "ShortCircuit", "LatestOnly", "SkipMixin", "HITL", "Approval")
_ALWAYS_RUN = (None, "all_success", "all_done", "none_failed", "none_failed_min_one_success", "always", "one_success")
_WITHOUT_OWN_CODE = (
    "BashOperator",
    "DummyOperator",
    "EmptyOperator",
    "TriggerDagRunOperator",
    "ExternalTaskSensor",
    "FileSensor",
)
_SKIPPING = ("skip_on_exit_code", "skip_when_already_exists", "soft_fail", "never_fail", "skipped_states")
_OWN_ID = {(owner, ".", "dag_id") for owner in ("dag", "dag_run", "task", "ti")}


class Start(NamedTuple):
    task: TaskFacts
    argument: str
    words: str


Starts = dict[tuple[str, str], Start]
"""For a DAG and one that it starts."""


@rule("cycles")
def trigger_loop(facts: Facts) -> Iterator[Fault]:
    """DAGs start each other in a loop, through triggers or Assets, and nothing can end it.

    Airflow loads them without complaint, and one run leads to endless runs. A loop that passes a branch, a short
    circuit or a task that can skip itself is taken to be meant. So is one that a sensor paces, as when a DAG waits for
    a file and then starts itself again. But a paced loop of several DAGs is a warning when its runs pile up: the clock
    starts one of them as well, or each waits for the next to finish.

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
        racing = _starts_without_end(dags, past_sensors=False)
        in_a_loop = set()
        for loop in loops(racing):
            in_a_loop |= {up for up, _ in loop}
            yield _fault(facts, racing, loop, "error")
        paced = _starts_without_end([dag for dag in dags if dag.dag_id not in in_a_loop], past_sensors=True)
        timed = {dag.dag_id for dag in dags if repeats(facts, dag)}
        for loop in loops((up, down) for up, down in paced if up != down):
            all_wait = all(value_of(paced[link].task.arguments, "wait_for_completion") for link in loop)
            if all_wait or any(up in timed for up, _ in loop):
                yield _fault(facts, paced, loop, "warning")


def _fault(facts: Facts, starts: Starts, loop: list[tuple[str, str]], severity: Severity) -> Fault:
    links = []
    for up, down in loop:
        task, argument, words = starts[up, down]
        links.append(Link(up, f"{up} › {task.task_id} {words} {down}", at_argument(facts, task, argument)))
    fix = "remove one of these links, or put a condition in front of it that ends the loop."
    return loop_fault(
        links, "Each run starts the next, for ever", fix, loop[0][0], severity=severity, dags=[up for up, _ in loop]
    )


def _starts_without_end(dags: list[DagFacts], past_sensors: bool) -> Starts:
    starters = {dag.dag_id: tasks for dag in dags if dag.complete and (tasks := _sure_starters(dag, past_sensors))}
    alive = [dag for dag in dags if dag.dag_id in starters]
    # A DAG that needs several Assets goes on only while all of them keep coming.
    while True:
        starts = _starts(alive, starters)
        started = {down for _, down in starts}
        if all(dag.dag_id in started for dag in alive):
            return starts
        alive = [dag for dag in alive if dag.dag_id in started]


def _sure_starters(dag: DagFacts, past_sensors: bool) -> list[TaskFacts]:
    """Return the tasks that start other DAGs in every run that goes well."""
    starters = [task for task in dag.tasks if task.outlets or is_a(task, "TriggerDagRunOperator")]
    if not starters:
        return []
    graph = successors((edge.upstream, edge.downstream) for edge in dag.edges)
    deciding = (task for task in dag.tasks if _decides(task, past_sensors))
    after_a_decision = [down for task in deciding for down in graph.get(task.task_id, ())]
    unsure = reachable(graph, [*after_a_decision, *(task.task_id for task in dag.tasks if _may_not_run(dag, task))])
    return [task for task in starters if task.task_id not in unsure]


def _decides(task: TaskFacts, past_sensors: bool) -> bool:
    """Tell whether it may hold back the tasks after it. Sensors come first: on Airflow 2 each is a SkipMixin."""
    classes = " ".join((task.operator, *task.bases))
    return not past_sensors if "Sensor" in classes else any(word in classes for word in _DECIDING)


def _may_not_run(dag: DagFacts, task: TaskFacts) -> bool:
    given = dag.default_args | task.arguments
    rule_unknown = "trigger_rule" in given and not given["trigger_rule"].known
    skips = any(value_of(given, name) for name in _SKIPPING)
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
                target = "".join(dag.dag_id if part.words in _OWN_ID else part.text for part in split(target))
                starts.setdefault((dag.dag_id, target), Start(task, "trigger_dag_id", "triggers"))
    for dag in dags:
        for asset in (asset for needed in dag.assets if all(each in producers for each in needed) for asset in needed):
            for producer, task in producers[asset]:
                starts.setdefault((producer, dag.dag_id), Start(task, "outlets", f"updates {asset}, which starts"))
    return starts
