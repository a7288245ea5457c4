"""Tasks that use a Variable in place of an XCom."""

from collections.abc import Iterator

from dagqa.checks.shared.arguments import strings_in
from dagqa.checks.shared.tasks import Order, dags_with_sources
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts
from dagqa.facts.source import HOLE, TaskSource, VariableUse, with_gaps
from dagqa.findings import Fault
from dagqa.rules import rule
from dagqa.templates import references


@rule("variables", "warning")
def variable_passes_data(facts: Facts) -> Iterator[Fault]:
    """A task sets a Variable that a later or parallel task of the same run reads.

    A Variable is one value for all runs. Two runs at once, or a cleared old run, read what another run wrote. An XCom
    belongs to its run. A cursor that is read first and set last is fine.

    Bad:
    ```python
    from airflow.sdk import DAG, Variable, task

    with DAG("orders"):

        @task
        def open_batch(ds=None):
            Variable.set("batch", ds)

        @task
        def submit():
            print(Variable.get("batch"))

        open_batch() >> submit()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def open_batch(ds=None):
            return ds

        @task
        def submit(batch):
            print(batch)

        submit(open_batch())
    ```
    """
    for dag, sources in dags_with_sources(facts):
        writes = [(name, use) for name, source in sources.items() for use in source.variables if use.writes]
        if not writes:
            continue
        order = Order(dag)
        for writer, write in writes:
            if write.key != HOLE and (reader := _first_reader(dag, order, sources, writer, write.key)):
                yield Fault(
                    write.trace,
                    f"The Variable {with_gaps(write.key)} hands a value from {writer} to {reader}. "
                    "A Variable does not belong to a run, so runs can overwrite it and nothing clears it.",
                    "return the value from the task, and take it from the XCom.",
                    related=tuple(use.trace[-1] for use in _uses(sources, reader, write.key) if not use.writes)[:1],
                    dag_id=dag.dag_id,
                    task_id=writer,
                )


def _first_reader(dag: DagFacts, order: Order, sources: dict[str, TaskSource], writer: str, key: str) -> str | None:
    earlier, later = order.before(writer), order.after(writer)
    for task in dag.tasks:
        writing = {use.writes for use in _uses(sources, task.task_id, key)}
        if task.task_id in later and (False in writing or _in_template(task, key)):
            return task.task_id
        # A parallel task that also writes keeps a value of its own, as does one whose key has a hole.
        if task.task_id not in earlier and writing == {False} and HOLE not in key:
            return task.task_id
    return None


def _uses(sources: dict[str, TaskSource], task_id: str, key: str) -> list[VariableUse]:
    return [use for use in sources[task_id].variables if use.key == key] if task_id in sources else []


def _in_template(task: TaskFacts, key: str) -> bool:
    texts = (text for argument in task.arguments.values() for text in strings_in(argument.value) if key in text)
    used = (found for text in texts for found in references(text) if found.path[0] == "var")
    return any(found.path[2:3] == (key,) or key in (found.arguments() or {}).values() for found in used)
