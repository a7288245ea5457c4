"""Reports data that tasks pass through the memory of a process."""

from collections.abc import Iterator

from dagqa.checks.shared.places import in_task
from dagqa.facts import Facts
from dagqa.facts.runs import MemoryKind
from dagqa.findings import Fault
from dagqa.rules import rule

_NOUNS: dict[MemoryKind, str] = {
    "global": "the global",
    "attribute": "the attribute",
    "variable": "the variable",
    "environment": "the environment variable",
    "module": "a global of the module",
    "cache": "the cached result of",
}


@rule("run")
def data_passed_in_memory(facts: Facts) -> Iterator[Fault]:
    """A task leaves data in a global, a class attribute or `os.environ` for a later task.

    In production each try of each task has a process of its own, often on another machine, so the later task sees the
    value that the file starts with. dagqa reports it only when sharing that memory changes what the DAG does, so a
    cache, or a client that is made when first needed, is left alone.

    Bad:
    ```python
    from airflow.sdk import DAG, task

    ROWS = []

    with DAG("orders"):

        @task
        def extract():
            ROWS.extend([1, 2])

        @task
        def count():
            return len(ROWS)

        extract() >> count()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("orders"):

        @task
        def extract():
            return [1, 2]

        @task
        def count(rows):
            return len(rows)

        count(extract())
    ```
    """
    for proof in facts.proofs:
        for found in proof.evidence.handoffs:
            reader = "its next try or instance" if found.reader == found.writer else found.reader
            yield Fault(
                in_task(facts, proof, found.writer, found.trace),
                f"{found.writer} changes {_NOUNS[found.memory.kind]} `{found.memory.name}`, but {reader} runs in "
                "another process and never sees that.",
                "return the value and pass it on as an XCom, or write it to a store and pass its name.",
                dag_id=proof.dag_id,
                task_id=found.reader,
                tasks=(found.writer,),
            )
