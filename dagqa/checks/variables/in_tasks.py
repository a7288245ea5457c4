"""Tasks that read a Variable in a way that fails, or that use one in place of an XCom."""

import re
from collections.abc import Iterator

from dagqa.checks.reading import nearest
from dagqa.checks.tasks import Order, dags_with_sources
from dagqa.checks.variables.in_tasks_secrets import task_sources
from dagqa.facts import Facts
from dagqa.facts.parsing import TaskFacts
from dagqa.facts.source import HOLE, VARYING, TaskSource
from dagqa.findings import Fault
from dagqa.rules import rule


@rule("variables")
def variable_wrong_keyword(facts: Facts) -> Iterator[Fault]:
    """`Variable.get` or `Variable.set` is given a keyword that it does not have.

    `airflow.sdk.Variable.get` takes `default`, and `airflow.models.Variable.get` takes `default_var`. Changing only the
    import leaves a DAG that loads and a task that fails.

    Bad:

    ```python
    from datetime import datetime

    from airflow.sdk import Variable, dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            print(Variable.get("cap", default_var="500"))

        export()


    orders()
    ```

    Good:

    ```python
    from datetime import datetime

    from airflow.sdk import Variable, dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            print(Variable.get("cap", default="500"))

        export()


    orders()
    ```
    """
    for path, task in task_sources(facts):
        version = facts.airflow_version(path) or (3,)
        for use in task.variables:
            from_sdk = use.module.startswith("airflow.sdk") and version[0] >= 3
            taken: tuple[str, ...] = ("key", "default" if from_sdk else "default_var", "deserialize_json")
            taken = ("key", "value", "serialize_json", "description", "session") if use.writes else taken
            wrong = next((keyword for keyword in use.keywords if keyword not in taken), None)
            if wrong and (from_sdk or use.module.startswith("airflow.models")):
                right = taken[2] if re.search("json|serial", wrong) else nearest(wrong, taken) or taken[1]
                yield Fault(
                    use.trace,
                    f"Variable.{'set' if use.writes else 'get'} from {use.module} has no argument {wrong}, "
                    "so the task fails with a TypeError.",
                    f"write {right}= in place of {wrong}=.",
                    dag_id=task.dag_id,
                    task_id=task.task_id,
                )


@rule("variables")
def task_reads_unknown_variable(facts: Facts) -> Iterator[Fault]:
    """A task reads a Variable that is not among the project's.

    Checked when the `variables` setting names a file, which is taken to list them all. A read with a default, in a
    `try` or in a branch, and a key that some task sets, are left alone.

    Bad:

    ```python
    from datetime import datetime

    from airflow.sdk import Variable, dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            print(Variable.get("exprot_bucket"))

        export()


    orders()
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
    from datetime import datetime

    from airflow.sdk import Variable, dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def export():
            print(Variable.get("export_bucket"))

        export()


    orders()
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
        for use in task.variables if deployment.variables_file else ():
            supplied = use.key in deployment.variables or f"AIRFLOW_VAR_{use.key.upper()}" in deployment.env
            if not (supplied or use.optional or use.key in written or HOLE in use.key or VARYING in use.key):
                guess = nearest(use.key, deployment.variables)
                yield Fault(
                    use.trace,
                    f"The Variable {use.key} is not in {deployment.variables_file}, and has no default.",
                    f"did you mean {guess}?" if guess else f"add it to {deployment.variables_file}.",
                    dag_id=task.dag_id,
                    task_id=task.task_id,
                )


@rule("variables", "warning")
def variable_passes_data(facts: Facts) -> Iterator[Fault]:
    """A task sets a Variable that a later or parallel task of the same run reads.

    A Variable is one value for all runs. Two runs at once, or a cleared old run, read what another run wrote. An XCom
    belongs to its run. A cursor that is read first and set last is fine.

    Bad:

    ```python
    from datetime import datetime

    from airflow.sdk import Variable, dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def open_batch(ds=None):
            Variable.set("batch", ds)

        @task
        def submit():
            print(Variable.get("batch"))

        open_batch() >> submit()


    orders()
    ```

    Good:

    ```python
    from datetime import datetime

    from airflow.sdk import dag, task


    @dag(schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False)
    def orders():
        @task
        def open_batch(ds=None):
            return ds

        @task
        def submit(batch):
            print(batch)

        submit(open_batch())


    orders()
    ```
    """
    for dag, sources in dags_with_sources(facts):
        writes = [(name, use) for name, source in sources.items() for use in source.variables if use.writes]
        order = Order(dag) if writes else None
        for writer, write in writes:
            later = order.after(writer) if order and write.key != HOLE else set()
            readers = {name for name, source in sources.items() if _only_reads(source, write.key)}
            racing = {name for name in readers if order and writer not in order.after(name)}
            for task in (task for task in dag.tasks if task.task_id in later or task.task_id in racing):
                uses = sources[task.task_id].variables if task.task_id in sources else []
                if any(use.key == write.key and not use.writes for use in uses) or _in_template(task, write.key):
                    reads = (use.trace[-1] for use in uses if use.key == write.key and not use.writes)
                    yield Fault(
                        write.trace,
                        f"The Variable {write.key.replace(HOLE, '…')} hands a value from {writer} to {task.task_id}. "
                        "A Variable does not belong to a run, so runs can overwrite it and nothing clears it.",
                        "return the value from the task, and take it from the XCom.",
                        related=tuple(reads)[:1],
                        dag_id=dag.dag_id,
                        task_id=writer,
                    )
                    break


def _only_reads(source: TaskSource, key: str) -> bool:
    return HOLE not in key and {use.writes for use in source.variables if use.key == key} == {False}


def _in_template(task: TaskFacts, key: str) -> bool:
    read = re.compile(rf"""var\.(?:value|json)\.(?:get\(\\?["'])?{re.escape(key)}\b""")
    return any(read.search(str(argument.value)) for argument in task.arguments.values())
