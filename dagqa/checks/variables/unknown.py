"""Reports Variables that the project does not list."""

from collections.abc import Iterator

from dagqa.checks.shared.tasks import task_sources
from dagqa.checks.shared.templates import templates_of
from dagqa.facts import Facts
from dagqa.facts.source import has_unknown_parts
from dagqa.findings import Fault
from dagqa.phrases import nearest
from dagqa.project import Deployment
from dagqa.rules import rule


@rule("variables")
def unknown_variable_in_definition(facts: Facts) -> Iterator[Fault]:
    """A template, or code that runs at parse time, asks for a Variable that the project does not list.

    The rule applies when the `variables` setting names a file of all the project's Variables. A lookup with a default
    is left alone.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("upload"):
        BashOperator(task_id="upload", bash_command="echo {{ var.value.cover_buckt }}")
    ```
    ```toml
    variables = "variables.json"
    ```
    ```json
    # variables.json
    {"cover_bucket": "covers"}
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("upload"):
        BashOperator(task_id="upload", bash_command="echo {{ var.value.cover_bucket }}")
    ```
    ```toml
    variables = "variables.json"
    ```
    ```json
    # variables.json
    {"cover_bucket": "covers"}
    ```
    """
    for each in templates_of(facts):
        deployment = facts.project.deployment_of(each.dag.path)
        for found in each.variables():
            if _is_unlisted(deployment, found.path[2]):
                yield each.fault(found.spellings[2], *_wording(deployment, found.path[2]))
    for file in facts.files.values():
        deployment = facts.project.deployment_of(file.path)
        for effect in file.effects:
            missing = effect.kind == "variable-read" and effect.subject in file.missing_variables
            if missing and _is_unlisted(deployment, effect.subject):
                yield Fault(effect.trace, *_wording(deployment, effect.subject))


@rule("variables")
def task_reads_unknown_variable(facts: Facts) -> Iterator[Fault]:
    """A task reads a Variable that is not among the project's.

    Checked when the `variables` setting names a file, which is taken to list them all. A read with a default, in a
    `try` or in a branch, and a key that some task sets, are left alone.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            print(Variable.get("exprot_bucket"))

        export()
    ```
    ```toml
    variables = "variables.json"
    ```
    ```json
    # variables.json
    {"export_bucket": "exports"}
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def export():
            print(Variable.get("export_bucket"))

        export()
    ```
    ```toml
    variables = "variables.json"
    ```
    ```json
    # variables.json
    {"export_bucket": "exports"}
    ```
    """
    written = {use.key for _, task in task_sources(facts) for use in task.variables if use.writes}
    for path, task in task_sources(facts):
        deployment = facts.project.deployment_of(path)
        for use in task.variables:
            if _is_unlisted(deployment, use.key) and not (
                use.optional or use.key in written or has_unknown_parts(use.key)
            ):
                message = f"The Variable {use.key} is not in {deployment.variables_file}, and has no default."
                yield Fault(use.trace, message, _fix(deployment, use.key), dag_id=task.dag_id, task_id=task.task_id)


def _is_unlisted(deployment: Deployment, key: str) -> bool:
    supplied = key in deployment.variables or f"AIRFLOW_VAR_{key.upper()}" in deployment.env
    return bool(deployment.variables_file) and not supplied


def _wording(deployment: Deployment, key: str) -> tuple[str, str]:
    return f"There is no Variable {key} in {deployment.variables_file}.", _fix(deployment, key)


def _fix(deployment: Deployment, key: str) -> str:
    add = f"add it to {deployment.variables_file}."
    return f"use {guess}, or {add}" if (guess := nearest(key, deployment.variables)) else add
