"""DAGs that Airflow never sees, and never complains of."""

from collections.abc import Iterator

from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("load")
def skipped_by_safe_mode(facts: Facts) -> Iterator[Fault]:
    """The file builds a DAG, but Airflow never opens it.

    In safe mode, which is the default, Airflow only parses files that hold the words "airflow" and "dag". A file
    that calls a factory may have neither.

    Bad:
    ```python
    # dags/gift_cards.py
    from pipelines import build

    pipeline = build("gift_cards")
    ```
    ```python
    # dags/pipelines.py
    from airflow.sdk import DAG


    def build(name):
        return DAG(name)
    ```

    Good:
    ```python
    # dags/gift_cards.py
    from pipelines import build

    pipeline = build("gift_cards")  # An Airflow DAG.
    ```
    ```python
    # dags/pipelines.py
    from airflow.sdk import DAG


    def build(name):
        return DAG(name)
    ```
    """
    opened = [dag for dag in facts.dags if dag.path in facts.project.files]
    reached = {place.path for dag in opened for place in dag.trace}
    for path in facts.project.skipped.keys() - reached:
        for dag in facts.files[path].dags[:1] if path in facts.files else ():
            message = 'Airflow never opens this file: safe mode needs the words "airflow" and "dag" in it.'
            fix = "add a comment or docstring that holds both words."
            yield Fault(dag.trace[0], message, fix, dag_id=dag.dag_id if dag.id_known else None)


@rule("load", "warning")
def unregistered_dag(facts: Facts) -> Iterator[Fault]:
    """A DAG is built and given tasks, but Airflow does not pick it up.

    Airflow finds the DAGs that are made by `with` or `@dag`, or that a global name holds when the file ends. In a
    loop, one name holds only the last.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    for region in ["north", "south"]:
        dag = DAG(f"sales_{region}")
        EmptyOperator(task_id="load", dag=dag)
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    for region in ["north", "south"]:
        with DAG(f"sales_{region}"):
            EmptyOperator(task_id="load")
    ```
    """
    found = {dag.dag_id for dag in facts.dags}
    for file in facts.files.values():
        for dag in file.unregistered:
            # A SubDAG is held by its operator, and named after its parent.
            if dag.dag_id not in found and dag.dag_id.partition(".")[0] not in found:
                message = "A DAG made here is not held by a global name, so Airflow does not see it."
                fix = "make it in a `with DAG(...)` block, or keep it: globals()[dag.dag_id] = dag."
                yield Fault(dag.trace, message, fix, related=dag.trace[:1], dag_id=dag.dag_id)
