"""Reports secrets that are written into the code."""

from collections.abc import Iterator

from dagqa.facts import Facts
from dagqa.findings import Fault, Place
from dagqa.rules import rule


@rule("practices", "warning")
def secret_in_source(facts: Facts) -> Iterator[Fault]:
    """A DAG file or one of its helpers spells out a password or a token.

    Everyone who can read the repository has it, and Airflow's UI shows a DAG's code. The finding masks it.
    Placeholders, stock values such as `airflow`, and names of secrets that are kept elsewhere are left alone.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="dump", bash_command="true", env={"PGPASSWORD": "plum-7-Kettle!"})
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("orders"):
        BashOperator(task_id="dump", bash_command="true", env={"PGPASSWORD": "{{ conn.warehouse.password }}"})
    ```
    """
    for path, source in facts.source.items():
        for place, name in source.secrets:
            message = f"The secret `{name}` is written into the code." if name else "A secret is written into the code."
            fix = "keep it in a Connection or a Variable, and change it: the repository's history still has it."
            yield Fault(place if place.path == path else (Place(path, 1), place), message, fix)
