"""Reports breaches of a team's own conventions. Each rule is silent until its key under `policy` is set."""

import re
from collections.abc import Iterator
from typing import Any

from dagqa.checks.shared.airflow import number_setting
from dagqa.checks.shared.places import at_argument
from dagqa.facts import Facts
from dagqa.facts.parsing import Argument, DagFacts, TaskFacts
from dagqa.findings import Fault
from dagqa.phrases import listed
from dagqa.rules import rule

_NOBODY = (None, "", "airflow")


@rule("practices")
def policy_owner(facts: Facts) -> Iterator[Fault]:
    """A task has no owner, or one that the team's policy does not list.

    Set `policy.owner` to true to ask for any owner but Airflow's default, or to a list of the allowed ones.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        EmptyOperator(task_id="load")
    ```
    ```toml
    policy = { owner = true }
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("orders", default_args={"owner": "sales"}):
        EmptyOperator(task_id="load")
    ```
    ```toml
    policy = { owner = true }
    ```
    """
    policy = facts.project.settings.policy.owner
    allowed = policy if isinstance(policy, list) else None
    for dag in facts.dags if policy else ():
        owners = _values(dag, "owner")
        if wrong := [name for name, owner in owners if (owner not in allowed if allowed else owner in _NOBODY)]:
            message = f"{_subject(dag, wrong)} no {'allowed ' if allowed else ''}owner."
            fix = f"set `owner` in default_args{f' to one of: {listed(allowed)}' if allowed else ''}."
            yield Fault(at_argument(facts, dag, "default_args"), message, fix, dag_id=dag.dag_id)


@rule("practices")
def policy_tags(facts: Facts) -> Iterator[Fault]:
    """A DAG has no tags, or one that the team's policy does not list.

    Set `policy.tags` to true to ask for at least one tag, or to a list of the allowed ones.

    Bad:
    ```python
    from airflow.sdk import DAG

    dag = DAG("orders", tags=["sails"])
    ```
    ```toml
    policy = { tags = ["sales", "finance"] }
    ```

    Good:
    ```python
    from airflow.sdk import DAG

    dag = DAG("orders", tags=["sales"])
    ```
    ```toml
    policy = { tags = ["sales", "finance"] }
    ```
    """
    policy = facts.project.settings.policy.tags
    for dag in facts.dags if policy else ():
        tags = dag.arguments.get("tags", Argument())
        unlisted = [str(tag) for tag in tags.value or () if isinstance(policy, list) and tag not in policy]
        if tags.known and (unlisted or not tags.value):
            message = (
                f"The team's policy does not list the tag {listed(unlisted)}." if unlisted else "The DAG has no tags."
            )
            fix = f"choose from: {listed(policy)}." if isinstance(policy, list) else "pass tags=[...] to the DAG."
            yield Fault(at_argument(facts, dag, "tags"), message, fix, dag_id=dag.dag_id)


@rule("practices")
def policy_retries(facts: Facts) -> Iterator[Fault]:
    """A task has fewer retries than the team's policy asks for.

    Set `policy.min-retries` to the least number. Empty operators, which cannot fail, are left out.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="load", bash_command="echo load")
    ```
    ```toml
    policy = { min-retries = 2 }
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders", default_args={"retries": 2}):
        BashOperator(task_id="load", bash_command="echo load")
    ```
    ```toml
    policy = { min-retries = 2 }
    ```
    """
    least = facts.project.settings.policy.min_retries or 0
    for dag in facts.dags if least else ():
        usual = number_setting(facts, dag.path, "CORE__DEFAULT_TASK_RETRIES", 0)
        empty = {task.task_id for task in dag.tasks if task.operator in ("EmptyOperator", "DummyOperator")}
        retries = [(name, count if isinstance(count, int) else usual) for name, count in _values(dag, "retries")]
        if wrong := [name for name, count in retries if count < least and name not in empty]:
            message = f"{_subject(dag, wrong)} fewer retries than the {least} that the team's policy asks for."
            fix = f"set `retries` to {least} or more in default_args."
            yield Fault(at_argument(facts, dag, "default_args"), message, fix, dag_id=dag.dag_id)


@rule("practices")
def policy_dag_id(facts: Facts) -> Iterator[Fault]:
    """A DAG's id does not follow the team's pattern.

    Set `policy.dag-id-pattern` to a regular expression that the whole id must match.

    Bad:
    ```python
    from airflow.sdk import DAG

    dag = DAG("Orders-Daily")
    ```
    ```toml
    policy = { dag-id-pattern = "[a-z_]+" }
    ```

    Good:
    ```python
    from airflow.sdk import DAG

    dag = DAG("orders_daily")
    ```
    ```toml
    policy = { dag-id-pattern = "[a-z_]+" }
    ```
    """
    pattern = facts.project.settings.policy.dag_id_pattern
    for dag in facts.dags:
        if pattern and dag.id_known and not re.fullmatch(pattern, dag.dag_id):
            message = f"The id {dag.dag_id} does not match the team's pattern, {pattern}."
            yield Fault(at_argument(facts, dag, "dag_id"), message, "rename the DAG.", dag_id=dag.dag_id)


def _values(dag: DagFacts, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each task's `owner` or `retries`, where it is known."""
    for task in dag.tasks:
        if task.observed:
            yield task.task_id, getattr(task, name)
        elif (given := _given(dag, task, name)).known:
            yield task.task_id, given.value


def _given(dag: DagFacts, task: TaskFacts, name: str) -> Argument:
    if name in task.arguments:
        return task.arguments[name]
    hidden = task.groups or "**" in task.arguments or "default_args" in task.arguments  # Either may set it.
    return Argument(known=False) if hidden else dag.default_args.get(name, Argument())


def _subject(dag: DagFacts, task_ids: list[str]) -> str:
    if len(task_ids) == len(dag.tasks) > 1:
        return "The DAG's tasks have"
    return f"{listed(task_ids)} {'has' if len(task_ids) == 1 else 'have'}"
