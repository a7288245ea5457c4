"""Reports XComs that are too large for the metadata database."""

from collections.abc import Iterator

from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("practices", "warning")
def oversized_xcom(facts: Facts) -> Iterator[Fault]:
    """A task passes on more data than belongs in an XCom.

    XComs live in the metadata database, and large ones slow it for every DAG. The size is measured in a real run,
    against `limits.xcom-kb`, which is 1024 unless set.

    Bad:
    ```python
    from airflow.sdk import DAG, task

    with DAG("events"):

        @task
        def extract():
            return list(range(300_000))

        extract()
    ```

    Good:
    ```python
    from pathlib import Path

    from airflow.sdk import DAG, task

    with DAG("events"):

        @task
        def extract():
            Path("events.txt").write_text(str(list(range(300_000))))
            return "events.txt"

        extract()
    ```
    """
    limit = facts.project.settings.limits.xcom_kb
    dags = {(dag.path, dag.dag_id): dag for dag in facts.dags}
    for proof in facts.proofs:
        dag = dags.get((proof.path, proof.dag_id))
        for task in dag.tasks if dag else ():
            if (size := proof.xcom_bytes.get(task.task_id, 0)) > limit * 1024:
                yield Fault(
                    task.trace,
                    f"{task.task_id} pushes an XCom of more than {limit:,} KB.",
                    "write the data to a file, a table or object storage, and pass on where it is.",
                    detail=(f"Its largest was {size // 1024:,} KB.",),
                    dag_id=proof.dag_id,
                    task_id=task.task_id,
                )
