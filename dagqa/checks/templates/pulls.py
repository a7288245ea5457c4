"""Reports pulls of an XCom that will not be there."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from dagqa.checks.shared.tasks import TaskOrder, may_have_task, strings_in, task_sources, value_of
from dagqa.checks.shared.templates import TaskTemplate, templates_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.facts.source import TaskSource, has_unknown_parts
from dagqa.findings import Fault, Severity
from dagqa.phrases import listed, nearest
from dagqa.rules import rule

_PLAIN_PYTHON = ("PythonOperator", "_PythonDecoratedOperator")
_ON_NONE = ("TypeError", "AttributeError")


@rule("templates")
def xcom_from_unknown_task(facts: Facts) -> Iterator[Fault]:
    """A template, or a task's code, pulls the XCom of a task that the DAG does not have.

    The pull gives None, and the task goes on with that. A task in a group has the group's id in front of its own.
    In code it is a warning, since the code may expect None.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, TaskGroup

    with DAG("reviews"):
        with TaskGroup("ingest") as ingest:
            BashOperator(task_id="count", bash_command="echo 42")
        ingest >> BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='count') }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, TaskGroup

    with DAG("reviews"):
        with TaskGroup("ingest") as ingest:
            BashOperator(task_id="count", bash_command="echo 42")
        ingest >> BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='ingest.count') }}")
    ```
    """
    for dag, templates in _pulling(facts):
        ids = {task.task_id for task in dag.tasks}
        for each in templates if dag.complete else ():
            for name in _pulled(each):
                if name not in ids and not may_have_task(facts, dag, name):
                    yield each.fault("xcom_pull", *_no_such_task(name, ids))
    read = _sources_by_dag(facts)
    # Code may be ready for None. It is not if the task then failed on a value of the wrong type.
    ran = (
        (proof.dag_id, task) for proof in facts.proofs if proof.evidence.first for task in proof.evidence.first.tasks
    )
    tripped = {(dag_id, task.task_id) for dag_id, task in ran if task.error and task.error.name in _ON_NONE}
    for dag in facts.dags:
        sources = read[dag.path, dag.dag_id] if dag.complete and dag.id_known else []
        ids = {task.task_id for task in dag.tasks}
        for source in sources:
            for pull in source.pulls:
                if pull.task_id not in ids and not may_have_task(facts, dag, pull.task_id):
                    message, fix = _no_such_task(pull.task_id, ids)
                    severity: Severity = "error" if (dag.dag_id, source.task_id) in tripped else "warning"
                    yield Fault(pull.trace, message, fix, dag_id=dag.dag_id, task_id=source.task_id, severity=severity)


@rule("templates", "warning")
def xcom_from_task_not_upstream(facts: Facts) -> Iterator[Fault]:
    """A template pulls the XCom of a task that need not have run yet.

    A pull in a template makes no dependency. When the pulling task starts first, it goes on with None.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("reviews"):
        count = BashOperator(task_id="count", bash_command="echo 42")
        tell = BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='count') }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("reviews"):
        count = BashOperator(task_id="count", bash_command="echo 42")
        count >> BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='count') }}")
    ```
    """
    for dag, templates in _pulling(facts):
        order, ids = TaskOrder(dag), {task.task_id for task in dag.tasks}
        for each in templates if dag.complete else ():
            own = each.task.task_id
            other_run = any({"include_prior_dates", "run_id"} & given.keys() for given in _pulls(each))
            for name in () if other_run else _pulled(each):
                if name in ids and name != own and not order.is_before(name, own):
                    message = f"{name} is not upstream of {own}, so this pull may give None."
                    yield each.fault("xcom_pull", message, f"make it wait for {name}.")


@rule("templates", "warning")
def xcom_never_pushed(facts: Facts) -> Iterator[Fault]:
    """A template pulls an XCom under a key that the task does not push.

    The pull gives None. What a task returns has the key `return_value`, which is also what a pull asks for by default.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, task

    with DAG("reviews"):

        @task
        def count():
            return 42

        count() >> BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='count', key='rows') }}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, task

    with DAG("reviews"):

        @task
        def count():
            return 42

        count() >> BashOperator(task_id="tell", bash_command="echo {{ ti.xcom_pull(task_ids='count') }}")
    ```
    """
    read = _sources_by_dag(facts)
    for dag, templates in _pulling(facts):
        sources = {source.task_id: source for source in read[dag.path, dag.dag_id]}
        pushed = {task.task_id: _pushed_keys(dag, task, sources.get(task.task_id)) for task in dag.tasks}
        for each in templates:
            for given in (given for given in _pulls(each) if given.keys() <= {0, "task_ids", "key"}):
                name, key = given.get("task_ids", given.get(0)), given.get("key", "return_value")
                if isinstance(name, str) and key and (keys := pushed.get(name)) is not None and key not in keys:
                    message = f"{name} pushes nothing under the key {key}, so this pull gives None."
                    fix = f"pull a key that it has: {listed(sorted(keys))}." if keys else f"make {name} push the value."
                    yield each.fault("xcom_pull", message, fix)


def _pulling(facts: Facts) -> Iterator[tuple[DagFacts, list[TaskTemplate]]]:
    """Yield the templates that pull, by their DAG."""
    for _, group in groupby(
        (each for each in templates_of(facts) if each.uses("xcom_pull")), lambda each: id(each.dag)
    ):
        templates = list(group)
        yield templates[0].dag, templates


def _sources_by_dag(facts: Facts) -> defaultdict[tuple[str, str], list[TaskSource]]:
    """Group the tasks' sources by file and DAG id. Callbacks are left out, since many DAGs share them."""
    found = defaultdict(list)
    for path, source in task_sources(facts):
        if source.task_id:
            found[path, source.dag_id].append(source)
    return found


def _pulls(each: TaskTemplate) -> list[dict[int | str, Any]]:
    """Return the arguments of each pull from the same DAG."""
    calls = (found.arguments() for found in each.uses("xcom_pull"))
    return [given for given in calls if given and not {1, "dag_id"} & given.keys()]


def _pulled(each: TaskTemplate) -> Iterator[str]:
    return strings_in([given.get("task_ids", given.get(0)) for given in _pulls(each)])


def _no_such_task(name: str, ids: set[str]) -> tuple[str, str]:
    guess = nearest(name, ids)
    fix = f"pull from '{guess}'." if guess else "name the task that pushes the value, or pass its `.output`."
    return f"The DAG has no task {name}, so this pull gives None.", fix


def _pushed_keys(dag: DagFacts, task: TaskFacts, source: TaskSource | None) -> set[str] | None:
    """Return the keys that the task pushes, or None unless all of them are known."""
    given = dag.default_args | task.arguments
    if any(name.endswith(("_execute", "_callback", "**")) or name == "output_processor" for name in given):
        return None
    if task.operator == "BashOperator":
        keys = {"return_value"}
    elif (
        task.operator in _PLAIN_PYTHON and source and source.complete and not any(map(has_unknown_parts, source.pushed))
    ):
        keys = set(source.pushed)
    else:
        return None
    return keys - {"return_value"} if value_of(given, "do_xcom_push") is False else keys
