"""Reports names of other DAGs, their tasks and Assets that lead nowhere."""

import re
from collections.abc import Iterable, Iterator

from dagqa.checks.shared.places import at_argument, at_text
from dagqa.checks.shared.tasks import dags_by_deployment, is_a, may_have_task, strings_in, value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.facts.source import ELLIPSIS, may_be
from dagqa.findings import Fault
from dagqa.phrases import listed, nearest
from dagqa.rules import rule
from dagqa.templates import has_tags

_NAMES_A_DAG = {"ExternalTaskSensor": "external_dag_id", "TriggerDagRunOperator": "trigger_dag_id"}
_SHORTEST_WORD = 4


@rule("wiring")
def sensor_target_missing(facts: Facts) -> Iterator[Fault]:
    """An `ExternalTaskSensor` waits for a task or a group that the other DAG does not have.

    Nothing checks the name, so the sensor waits until it times out. A task in a group has the group's id in front of
    its own.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DAG

    with DAG("orders"):
        EmptyOperator(task_id="load")

    with DAG("revenue"):
        ExternalTaskSensor(task_id="wait", external_dag_id="orders", external_task_id="load_orders")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DAG

    with DAG("orders"):
        EmptyOperator(task_id="load")

    with DAG("revenue"):
        ExternalTaskSensor(task_id="wait", external_dag_id="orders", external_task_id="load")
    ```
    """
    for dag, task, other in sensors_with_targets(facts):
        tasks = {each.task_id for each in other.tasks}
        groups = {group for each in other.tasks for group in each.groups}
        for argument in ("external_task_id", "external_task_ids", "external_task_group_id") if other.complete else ():
            kind, known = ("task group", groups) if "group" in argument else ("task", tasks)
            for name in strings_in(value_of(task.arguments, argument)):
                if name in known or has_tags(name) or may_have_task(facts, other, name):
                    continue
                if name in tasks | groups:
                    fix = f"pass it as `external_task{'' if name in tasks else '_group'}_id`."
                elif guess := nearest(name, known):
                    fix = f"wait for {guess}, if that is the one."
                else:
                    fix = f"name one that it has: {listed(sorted(known), most=6)}." if known else "name a task."
                message = f"{other.dag_id} has no {kind} {name}, so the sensor never succeeds."
                at = (
                    at_text(facts, task, argument, name)
                    if argument.endswith("s")
                    else at_argument(facts, task, argument)
                )
                yield Fault(at, message, fix, dag_id=dag.dag_id, task_id=task.task_id)


def sensors_with_targets(facts: Facts) -> Iterator[tuple[DagFacts, TaskFacts, DagFacts]]:
    """Yield each sensor with the DAG that it waits for, if the project has exactly one of that id and it loads."""
    for dags in dags_by_deployment(facts):
        by_id: dict[str, list[DagFacts]] = {}
        for dag in dags:
            by_id.setdefault(dag.dag_id, []).append(dag)
        for dag, task in ((one, each) for one in dags for each in one.tasks if is_a(each, "ExternalTaskSensor")):
            found = by_id.get(str(value_of(task.arguments, "external_dag_id")), [])
            if len(found) == 1 and not facts.files[found[0].path].failures:
                yield dag, task, found[0]


@rule("wiring", "warning")
def misspelt_reference(facts: Facts) -> Iterator[Fault]:
    """A sensor, a trigger or a schedule names a DAG or an Asset that is one slip away from one in the project.

    The sensor waits in vain, the trigger fails, or the DAG never starts. A slip is one letter added, dropped, changed
    or swapped, another case, or another separator. Other unknown names are left alone, since they may belong to another
    repository. So are names that differ in a digit or in a short code, such as `sales_uk` and `sales_us`.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, Asset

    with DAG("orders"):
        EmptyOperator(task_id="load", outlets=[Asset("daily_orders")])

    with DAG("revenue", schedule=[Asset("daily_ordres")]):
        EmptyOperator(task_id="sum")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG, Asset

    with DAG("orders"):
        EmptyOperator(task_id="load", outlets=[Asset("daily_orders")])

    with DAG("revenue", schedule=[Asset("daily_orders")]):
        EmptyOperator(task_id="sum")
    ```
    """
    unsure = [dag for dag in facts.dags if not dag.id_known and dag.dag_id.strip(ELLIPSIS)]
    left_out = {dag.dag_id for file in facts.files.values() for dag in file.left_out}
    for dags in dags_by_deployment(facts):
        ids = {dag.dag_id for dag in dags} | left_out
        outlets = {name.rstrip("/") for dag in dags for task in dag.tasks for name in task.outlets}
        for dag in dags:
            for task, argument, name in _named_dags(dag):
                if name in ids or any(may_be(other.dag_id, name) for other in unsure):
                    continue
                if meant := _meant_by(name, ids - {dag.dag_id}):
                    message = f"No DAG of the project is called {name}, but one is called {meant}."
                    at = at_argument(facts, task, argument)
                    yield Fault(at, message, f"use {meant}.", dag_id=dag.dag_id, task_id=task.task_id)
            needed = {name.rstrip("/") for alternative in dag.assets for name in alternative}
            own = {name.rstrip("/") for task in dag.tasks for name in task.outlets}
            for name in sorted(needed - outlets):
                if meant := _meant_by(name, outlets - needed - own):
                    message = f"No task of the project updates the Asset {name}, but one updates {meant}."
                    fix = "spell both alike, or define the Asset once and import it."
                    yield Fault(at_argument(facts, dag, "schedule"), message, fix, dag_id=dag.dag_id)


def _named_dags(dag: DagFacts) -> Iterator[tuple[TaskFacts, str, str]]:
    for task in dag.tasks:
        for operator, argument in _NAMES_A_DAG.items():
            if isinstance(name := value_of(task.arguments, argument), str) and is_a(task, operator):
                yield task, argument, name


def _meant_by(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that is one slip away."""
    return next((other for other in sorted(known) if is_slip(name, other)), None)


def is_slip(first: str, second: str) -> bool:
    """Tell whether two names differ only by case, by separators, or by one letter of a word."""
    mine, theirs = (re.findall(r"[^\W\d_]+|\d+", name.casefold()) for name in (first, second))
    if "".join(mine) == "".join(theirs):
        return first != second and [*filter(str.isdigit, mine)] == [*filter(str.isdigit, theirs)]
    differing = [pair for pair in zip(mine, theirs, strict=False) if pair[0] != pair[1]]
    if len(mine) != len(theirs) or len(differing) != 1:
        return False
    short, long = sorted(differing[0], key=len)
    is_code = len(long) < _SHORTEST_WORD and not (len(long) == _SHORTEST_WORD - 1 and sorted(short) == sorted(long))
    if is_code or not (short + long).isalpha():
        return False
    at = next((index for index, letter in enumerate(short) if letter != long[index]), len(short))
    swapped = long[:at] + long[at + 1 : at + 2] + long[at] + long[at + 2 :]
    return short in (long[:at] + long[at + 1 :], swapped, long[:at] + short[at : at + 1] + long[at + 1 :])
