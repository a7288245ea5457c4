"""Reports DAGs that the project's own deployment refuses, or cannot import."""

import re
from collections.abc import Iterator

from dagqa.checks.shared.failures import failures_of
from dagqa.checks.shared.places import at_setting
from dagqa.checks.shared.tasks import tasks_of
from dagqa.facts import Facts
from dagqa.facts.source import Import
from dagqa.findings import Fault
from dagqa.phrases import listed, one_line
from dagqa.project import EXECUTORS, Deployment
from dagqa.rules import rule

_STOCK_EXECUTORS = (
    *("LocalExecutor", "CeleryExecutor", "KubernetesExecutor", "SequentialExecutor", "DebugExecutor", "EdgeExecutor"),
    *("CeleryKubernetesExecutor", "LocalKubernetesExecutor", "AwsEcsExecutor", "AwsBatchExecutor", "AwsLambdaExecutor"),
)


@rule("load")
def refused_by_policy(facts: Facts) -> Iterator[Fault]:
    """One of the project's cluster policies refuses the DAG, or raises an error on it.

    Airflow runs `dag_policy` and `task_policy` from `config/airflow_local_settings.py` on every DAG, and shows an
    import error in place of one that they refuse. A DAG that a policy skips on purpose is left out without a finding.

    Bad:
    ```python
    from airflow.sdk import DAG

    dag = DAG("orders")
    ```
    ```python
    # config/airflow_local_settings.py
    from airflow.exceptions import AirflowClusterPolicyViolation


    def dag_policy(dag):
        if not dag.tags:
            raise AirflowClusterPolicyViolation("Every DAG needs a tag.")
    ```

    Good:
    ```python
    from airflow.sdk import DAG

    dag = DAG("orders", tags=["sales"])
    ```
    ```python
    # config/airflow_local_settings.py
    from airflow.exceptions import AirflowClusterPolicyViolation


    def dag_policy(dag):
        if not dag.tags:
            raise AirflowClusterPolicyViolation("Every DAG needs a tag.")
    ```
    """
    for failure in failures_of(facts, "policy"):
        first, *rest = failure.message.strip().splitlines() or [""]
        if failure.error.endswith("Violation"):
            lead, fix = "A cluster policy refuses the DAG", "change the DAG as the policy asks."
        else:
            lead, fix = "A cluster policy raises an error, so Airflow refuses the DAG", "mend the policy, or the DAG."
        message = f"{lead}: {one_line(first).rstrip('.:')}."
        yield Fault(failure.trace, message, fix, detail=tuple(rest[:5]), dag_id=failure.dag_id)


@rule("load")
def unknown_executor(facts: Facts) -> Iterator[Fault]:
    """A task names an executor that the project does not configure.

    Airflow refuses the whole DAG. The executors are those of `[core] executor` in the project's `airflow.cfg`, `.env`,
    Dockerfile or Compose file. When it names none, only a misspelling of one of Airflow's own is reported.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="load", bash_command="true", executor="KubernetesExecutor")
    ```
    ```toml
    env = { AIRFLOW__CORE__EXECUTOR = "LocalExecutor" }
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="load", bash_command="true", executor="KubernetesExecutor")
    ```
    ```toml
    env = { AIRFLOW__CORE__EXECUTOR = "LocalExecutor,KubernetesExecutor" }
    ```
    """
    from difflib import get_close_matches

    for dag, task in tasks_of(facts):
        name, deployment = task.applied.get("executor"), facts.project.deployment_of(dag.path)
        if not name or not isinstance(name, str) or (deployment.policies and not task.observed):
            continue
        # Each may have an alias and a team, and is known by its path or by its class.
        stated = [each.rpartition(".")[2] for each in re.findall(r"[\w.-]+", deployment.env.get(EXECUTORS, ""))]
        short = name.rpartition(".")[2]
        if stated and short not in stated:
            fix = f"use one that it does ({listed(stated)}), or add this one to [core] executor."
            message = f"The project does not configure the executor {name}, so Airflow refuses the DAG."
        elif (
            not stated and name not in _STOCK_EXECUTORS and (close := get_close_matches(name, _STOCK_EXECUTORS, 1, 0.9))
        ):
            message, fix = f"Airflow has no executor {name}, so it refuses the DAG.", f"use {close[0]}."
        else:
            continue
        yield Fault(at_setting(facts, dag, task, "executor"), message, fix, dag_id=dag.dag_id, task_id=task.task_id)


@rule("load", "warning")
def import_fails_in_container(facts: Facts) -> Iterator[Fault]:
    """An import works from the repository's root, but not in the container that the project runs Airflow in.

    Airflow imports from `config/`, `plugins/`, the DAG folder and `PYTHONPATH`, and only what is mounted or copied
    into the container is there. This is reported for Airflow's official image, when the Compose file or the Dockerfile
    shows all that goes into it, and unless `python-path` is set.

    Bad:
    ```python
    from airflow.sdk import DAG
    from dags.names import ORDERS

    dag = DAG(ORDERS)
    ```
    ```python
    # dags/names.py
    ORDERS = "orders"
    ```
    ```yaml
    # compose.yaml
    services:
      scheduler: { image: apache/airflow, volumes: ["./dags:/opt/airflow/dags"] }
    ```

    Good:
    ```python
    from airflow.sdk import DAG
    from names import ORDERS

    dag = DAG(ORDERS)
    ```
    ```python
    # dags/names.py
    ORDERS = "orders"
    ```
    ```yaml
    # compose.yaml
    services:
      scheduler: { image: apache/airflow, volumes: ["./dags:/opt/airflow/dags"] }
    ```
    """
    for deployment, found in _own_imports(facts):
        container = deployment.container
        if container and not container.can_import(found.name):
            shown_by = facts.project.name_of(container.shown_by)
            if found.name == deployment.dags.name:
                fix = f"leave `{found.name}.` out of the import: the DAG folder itself is on the import path."
            else:
                fix = "move it into the DAG folder or plugins/, or mount it and add its parent folder to PYTHONPATH."
            message = f"In the container of {shown_by}, Airflow cannot import `{found.name}`: it is not on its path."
            yield Fault(found.trace, message, fix)


@rule("load", "warning")
def shadowed_module(facts: Facts) -> Iterator[Fault]:
    """A module in the DAG folder is hidden by another of the same name.

    Airflow looks in `config/` and `plugins/` before the DAG folder, so the import gets the module that is there.

    Bad:
    ```python
    from airflow.sdk import DAG
    from names import ORDERS

    dag = DAG(ORDERS)
    ```
    ```python
    # dags/names.py
    ORDERS = "orders"
    ```
    ```python
    # plugins/names.py
    ORDERS = "old_orders"
    ```

    Good:
    ```python
    from airflow.sdk import DAG
    from names import ORDERS

    dag = DAG(ORDERS)
    ```
    ```python
    # dags/names.py
    ORDERS = "orders"
    ```
    """
    for _, found in _own_imports(facts):
        if found.hides and found.hides != found.trace[0].path:
            message = f"`{found.name}` is {found.file} here, which Airflow finds before {found.hides}."
            yield Fault(found.trace, message, "rename one of them.")


def _own_imports(facts: Facts) -> Iterator[tuple[Deployment, Import]]:
    """Yield the imports of the project's modules. What keeps a file from loading here is reported once, as that."""
    for path, source in facts.source.items():
        if (
            path in facts.project.files
            and path in facts.files
            and not facts.files[path].failures
            and ".zip" not in path
        ):
            yield from ((facts.project.deployment_of(path), found) for found in source.imports if found.file)
