"""Variables read or written while a file is parsed."""

from collections.abc import Iterator

from dagqa.checks.shared.effects import effect_faults
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("variables")
def variable_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """A Variable is read while the file is parsed.

    Each read asks the secrets backend or the metadata database, on every parse of every file that reaches the line.
    A default does not spare the request.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, Variable

    SEGMENT = Variable.get("segment", default="all")

    with DAG("newsletter"):
        BashOperator(task_id="send", bash_command=f"echo {SEGMENT}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("newsletter"):
        BashOperator(task_id="send", bash_command="echo {{ var.value.get('segment', 'all') }}")
    ```
    """
    return effect_faults(
        facts,
        "variable-read",
        lambda subjects, _: f"This reads a Variable ({subjects}) each time Airflow parses the file.",
        "read it inside the task, or use a template: {{ var.value.KEY }}. What shapes the DAG belongs in a file.",
    )


@rule("variables")
def variable_written_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """A Variable is written while the file is parsed.

    The write happens on every parse, and undoes any change that a person or a task has made since.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("directory"):
        Variable.set("directory_version", "3")
        task(lambda: None, task_id="refresh")()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("directory"):

        @task
        def refresh():
            Variable.set("directory_version", "3")

        refresh()
    ```
    """
    return effect_faults(
        facts,
        "variable-write",
        lambda subjects, _: f"This writes a Variable ({subjects}) each time Airflow parses the file.",
        "write it inside a task, or set it once when you deploy.",
    )
