"""Reports DAGs and tasks that Airflow never sees, and never complains of."""

from collections.abc import Iterator

from dagqa.facts import Facts
from dagqa.facts.parsing import FileFacts
from dagqa.facts.source import UncalledDag
from dagqa.findings import Fault, Trace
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


@rule("load", "warning")
def task_without_dag(facts: Facts) -> Iterator[Fault]:
    """A task is made, but belongs to no DAG.

    A task joins a DAG in its `with` block, through `dag=`, or by an edge to a task that has one. Any other is dropped
    without a word, and never runs.

    Bad:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("sales"):
        EmptyOperator(task_id="load")
    EmptyOperator(task_id="report")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("sales"):
        EmptyOperator(task_id="load")
        EmptyOperator(task_id="report")
    ```
    """
    for file in facts.files.values():
        placed = {task.task_id for dag in file.dags for task in dag.tasks} if file.homeless else set()
        for task_id, trace in file.homeless:
            # An operator that a helper or another operator makes may be run by hand, and one with a twin was copied.
            if len({place.path for place in trace}) == 1 and task_id not in placed and not _is_held(file, trace):
                message = f"The task {task_id} belongs to no DAG, so it never runs."
                yield Fault(trace, message, "make it inside the DAG's `with` block, or pass dag=.")


def _is_held(file: FileFacts, trace: Trace) -> bool:
    return len(trace) > 1 and any(trace[: len(task.trace)] == task.trace for dag in file.dags for task in dag.tasks)


@rule("load")
def uncalled_dag(facts: Facts) -> Iterator[Fault]:
    """A `@dag` function is never called.

    The decorator only makes a factory. Until that is called at the top level there is no DAG, and Airflow reports
    nothing: the DAG is simply absent. So it is when a file builds its only DAG in a plain function that nothing calls,
    or under `if __name__ == "__main__":`.

    Bad:
    ```python
    from datetime import datetime

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            print("exporting")

        export()
    ```

    Good:
    ```python
    from datetime import datetime

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            print("exporting")

        export()


    orders()
    ```
    """
    needed = {path for source in facts.source.values() for path in source.depends_on}
    for path, source in facts.source.items():
        file = facts.files.get(path)
        # A file that another imports may be offering the function to it.
        if path in needed or file is None or file.failures:
            continue
        built = [place for dag in (*file.dags, *file.left_out) for place in dag.trace]
        for found in source.uncalled:
            lines = range(found.first_line, found.place.line + 1)
            was_built = any(at.path == found.place.path and at.line in lines for at in built)
            # Only a `@dag` function is sure to be meant for Airflow when the file has other DAGs.
            if not was_built and (found.kind == "dag-function" or not built):
                what, fix = _wording(found)
                yield Fault(found.place, f"{what}, so Airflow sees no DAG and no error.", fix)


def _wording(found: UncalledDag) -> tuple[str, str]:
    name = found.function
    if found.kind == "dag-function":
        return f"{name} is decorated with @dag but never called", f"add `{name}()` at the top level of the file."
    if found.kind == "plain-function":
        return f"{name} builds a DAG but is never called", f"add `dag = {name}()` at the top level of the file."
    return "The DAG is built only when the file is run as a script", "move it out of the `__main__` block."
