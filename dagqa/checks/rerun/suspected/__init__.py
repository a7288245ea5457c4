"""Reports the rerun faults that the source suggests, where no real run has settled them."""

from collections.abc import Iterator

from dagqa.checks.rerun.suspected.dags import DagSteps, unsettled_steps
from dagqa.facts import Facts
from dagqa.facts.source import VARYING_PART, Step
from dagqa.findings import Fault
from dagqa.rules import rule


def _fault(dag_steps: DagSteps, step: Step, message: str, fix: str) -> Fault:
    return Fault(step.trace, message, fix, dag_id=dag_steps.dag.dag_id, task_id=step.task_id, suspected=True)


@rule("rerun", "warning")
def clock_selects_data(facts: Facts) -> Iterator[Fault]:
    """The wall clock or a random value seems to name or select a task's data.

    A retry after midnight, a cleared run and a backfill then read or write another day's data. A time that is only
    logged, or stored in a column, is fine. Like every suspicion, it is dropped once a real run settles it.

    Bad:

    ```python
    from datetime import datetime

    import requests
    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            requests.get("http://127.0.0.1:8000/orders", params={"day": str(datetime.now().date())}, timeout=9)

        export()


    orders()
    ```

    Good:

    ```python
    from datetime import datetime

    import requests
    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export(ds=None):
            requests.get("http://127.0.0.1:8000/orders", params={"day": ds}, timeout=9)

        export()


    orders()
    ```
    """
    for dag_steps, step in unsettled_steps(facts, DagSteps.varying):
        random = any(word in (step.cause or "") for word in ("uuid", "random", "secrets"))
        # One call in a helper may name the data of many tasks, and is the line to mend.
        at = (dag_steps.dag.trace[0], step.origin) if step.origin else step.trace
        yield Fault(
            (step.trace[0], at[-1]) if step.trace[0].path == dag_steps.dag.path else at,
            f"{step.cause} decides {step.decides}, so a rerun works on other data than the first run did.",
            "derive it from the run_id." if random else "use the run's own date: ds or data_interval_start.",
            detail=(f"{step.shown}, at {step.trace[-1]}",) if VARYING_PART in step.target else (),
            dag_id=dag_steps.dag.dag_id,
            task_id=step.task_id,
            suspected=True,
        )


@rule("rerun", "warning")
def append_without_delete(facts: Facts) -> Iterator[Fault]:
    """A task seems to add rows that no task removes first.

    Each retry or rerun then adds them again. It is not raised for an upsert, one row or line that records the time of
    the try, a load that first looks at what is there, or a DAG with a step that may be the missing delete.

    Bad:

    ```python
    from datetime import datetime

    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
    from airflow.sdk import dag


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        SQLExecuteQueryOperator(
            task_id="load",
            conn_id="warehouse",
            sql=[
                "INSERT INTO sales SELECT * FROM orders WHERE day = '{{ ds }}'",
            ],
        )


    orders()
    ```

    Good:

    ```python
    from datetime import datetime

    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
    from airflow.sdk import dag


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        SQLExecuteQueryOperator(
            task_id="load",
            conn_id="warehouse",
            sql=[
                "DELETE FROM sales WHERE day = '{{ ds }}'",
                "INSERT INTO sales SELECT * FROM orders WHERE day = '{{ ds }}'",
            ],
        )


    orders()
    ```
    """
    for dag_steps, step in unsettled_steps(facts, DagSteps.appends):
        if not dag_steps.may_be_safe(step):
            on_table = "delete the run's rows first, in the same task, or use a merge or an upsert."
            yield _fault(
                dag_steps,
                step,
                f"This appends to {step.shown}, and nothing in the DAG removes what an earlier try added.",
                on_table if step.on_table else "write a file for each run, and replace it.",
            )


@rule("rerun", "warning")
def append_races_truncate(facts: Facts) -> Iterator[Fault]:
    """One task appends to a table while another, in parallel, empties it.

    Which rows survive depends on the order in which the scheduler happens to start them.

    Bad:

    ```python
    from datetime import datetime

    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
    from airflow.sdk import dag


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        clear = SQLExecuteQueryOperator(task_id="clear", conn_id="warehouse", sql="TRUNCATE TABLE sales")
        load = SQLExecuteQueryOperator(task_id="load", conn_id="warehouse", sql="INSERT INTO sales SELECT * FROM raw")


    orders()
    ```

    Good:

    ```python
    from datetime import datetime

    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
    from airflow.sdk import dag


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        clear = SQLExecuteQueryOperator(task_id="clear", conn_id="warehouse", sql="TRUNCATE TABLE sales")
        load = SQLExecuteQueryOperator(task_id="load", conn_id="warehouse", sql="INSERT INTO sales SELECT * FROM raw")
        clear >> load


    orders()
    ```
    """
    for dag_steps, step in unsettled_steps(facts, DagSteps.appends):
        if rival := dag_steps.racing(step):
            yield _fault(
                dag_steps,
                step,
                f"This appends to {step.shown} while {rival.task_id} empties it, and neither waits for the other.",
                f"make {rival.task_id} upstream of every task that appends to the table.",
            )


@rule("rerun", "warning")
def create_fails_second_time(facts: Facts) -> Iterator[Fault]:
    """A task seems to create a table, folder or file that must not exist yet.

    The first run passes. Every retry and rerun then fails on what the first left behind.

    Bad:

    ```python
    from datetime import datetime

    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
    from airflow.sdk import dag


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        SQLExecuteQueryOperator(
            task_id="load",
            conn_id="warehouse",
            sql=[
                "CREATE TABLE sales (day DATE, cents INT)",
            ],
        )


    orders()
    ```

    Good:

    ```python
    from datetime import datetime

    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
    from airflow.sdk import dag


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        SQLExecuteQueryOperator(
            task_id="load",
            conn_id="warehouse",
            sql=[
                "CREATE TABLE IF NOT EXISTS sales (day DATE, cents INT)",
            ],
        )


    orders()
    ```
    """
    for dag_steps, step in unsettled_steps(facts, DagSteps.creates):
        if not dag_steps.may_be_safe(step):
            on_table = "allow for it with IF NOT EXISTS, OR REPLACE or if_exists, or drop the table first."
            yield _fault(
                dag_steps,
                step,
                f"Creating {step.shown} fails when it exists, as it does on a rerun.",
                on_table if step.on_table else 'allow for it, with exist_ok=True, mkdir -p or mode "w".',
            )
